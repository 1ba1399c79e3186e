"""The rig file, which describes a real arm's cameras, cubes, delays and calibration."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import charset_normalizer
import numpy as np
import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from common.errors import UserError
from common.storage.files import user_path
from stack_cube.assets.arm_model import JOINTS
from stack_cube.assets.object_model import COLOURS, ObjectModel, cube
from stack_cube.task.camera_views import View

STANDARD = "standard"
ATTEMPT_S = 30
"""An attempt counts if the policy says within this time that it is done, and a second later it still is."""

RECALIBRATE_ROLL = "run lerobot-calibrate again, with the wrist turned as the picture in docs/tutorials/arm.md shows"

_MODEL_TRAVEL_DEG = 110.0
_FARTHEST_ROLL_READING_DEG = 170
_LARGEST_FILE_BYTES = 100_000
_Coordinate = Annotated[float, Field(ge=-2, le=2)]
_Point = tuple[_Coordinate, _Coordinate, _Coordinate]
_Joint = Literal["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]


def _digits_as_number(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Webcam(_Table):
    key: Annotated[str, Field(min_length=1)]
    """Its name in LeRobot's observation."""
    eye_m: _Point
    target_m: _Point
    up: tuple[float, float, float]
    fov_deg: Annotated[float, Field(ge=15, le=130)]
    """Vertical. The policy sees the middle square of the image."""
    index_or_path: Annotated[int | str, BeforeValidator(_digits_as_number)]
    width: Annotated[int, Field(ge=96, le=4096)] = 640
    height: Annotated[int, Field(ge=96, le=4096)] = 480
    fps: Annotated[int, Field(ge=10, le=240)] = 30
    fourcc: Annotated[str, Field(pattern="^([ -~]{4})?$")] = "MJPG"
    """The video format, or "" for the camera's own. Two uncompressed streams do not fit through one USB 2 hub."""

    @model_validator(mode="after")
    def _has_a_direction(self) -> Self:
        if np.linalg.norm(np.cross(np.subtract(self.target_m, self.eye_m), self.up)) < 1e-6:
            raise ValueError("target_m must differ from eye_m, and up must not lie along the line between them")
        return self


class Cameras(_Table):
    base: Webcam = Webcam(
        key="front", eye_m=(0.43, 0.1, 0.2), target_m=(0.235, 0, 0.025), up=(0, 0, 1), fov_deg=48, index_or_path=0
    )
    """Fixed, in `base_link`."""
    wrist: Webcam = Webcam(
        key="wrist",
        eye_m=(0.0025, 0.065, -0.011),
        target_m=(0.0025, 0.0227, -0.1016),
        up=(0, 1, 0),
        fov_deg=70,
        index_or_path=1,
    )
    """In `gripper_link`. The default is the official mount for a 32 × 32 mm module."""

    @model_validator(mode="after")
    def _have_their_own_keys(self) -> Self:
        if self.base.key == self.wrist.key:
            raise ValueError("the two cameras need different keys")
        return self

    @property
    def both(self) -> tuple[Webcam, Webcam]:
        return self.base, self.wrist

    @property
    def views(self) -> list[View]:
        mounted = zip(self.both, ("base_link", "gripper_link"), strict=True)
        return [View(camera.eye_m, camera.target_m, camera.fov_deg, camera.up, link) for camera, link in mounted]


class Cubes(_Table):
    side_m: Annotated[float, Field(ge=0.02, le=0.04)] = 0.03
    mass_kg: Annotated[float, Field(ge=0.002, le=0.1)] = 0.02


class Delays(_Table):
    command_s: Annotated[float, Field(ge=0, le=0.3)] = 0.1
    """From a command to motion."""
    image_s: Annotated[float, Field(ge=0, le=0.3)] = 0.1
    """The age of an image when it is read."""


class Joints(_Table):
    offsets_deg: dict[_Joint, Annotated[float, Field(ge=-180, le=180)]] = Field(default_factory=dict)
    """What each joint reports at its true zero."""
    gain_nm_per_rad: Annotated[float, Field(ge=4, le=1000)] = 11.9
    """The servos' stiffness. The default's sag is midway between that of LeRobot's gain and that of the factory's."""
    gripper_travel_deg: Annotated[float, Field(ge=60, le=200)] | None = None
    """The jaw's turn from LeRobot's position 0 to 100. Unless it is known, it is taken to be the URDF's."""

    @property
    def travel_deg(self) -> float:
        return self.gripper_travel_deg or _MODEL_TRAVEL_DEG

    @property
    def roll_range_rad(self) -> tuple[float, float]:
        """The true angles that the wrist's roll can have. Its servo cannot cross the reading of 180°."""
        offset_deg = self.offsets_deg.get("wrist_roll", 0.0)
        lowest, highest = np.radians(np.array([-1, 1]) * _FARTHEST_ROLL_READING_DEG - offset_deg).tolist()
        return lowest, highest

    @property
    def offsets_rad(self) -> np.ndarray:
        offsets: dict[Any, float] = self.offsets_deg
        return np.radians([offsets.get(joint, 0.0) for joint in JOINTS])


class Limits(_Table):
    speed_deg_s: Annotated[float, Field(ge=10, le=300)] = 90
    """Of every joint's command."""
    lower_m: _Point = (0.12, -0.16, -0.01)
    upper_m: _Point = (0.35, 0.16, 0.2)
    """The corners of the box that the middle of the grasp stays in."""

    @model_validator(mode="after")
    def _are_a_box(self) -> Self:
        if not np.less(self.lower_m, self.upper_m).all():
            raise ValueError("lower_m must be below upper_m on every axis")
        return self


class Rig(_Table):
    """The defaults are the standard rig."""

    rehearsed: bool = False
    """Whether it was fitted to a simulated desk, and so describes no real arm."""
    cameras: Cameras = Cameras()
    cubes: Cubes = Cubes()
    delays: Delays = Delays()
    joints: Joints = Joints()
    limits: Limits = Limits()

    def changed(self, /, **entries: Any) -> "Rig":
        """A copy with these entries, which are nested as in a rig file."""
        return Rig.model_validate(_merged(self.model_dump(), entries))

    def as_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))


class RigObjects(NamedTuple):
    """All that a policy for a rig must know of its task."""

    object: ObjectModel = cube("red_cube", COLOURS["red"])
    target: ObjectModel = cube("green_cube", COLOURS["green"])
    needs_target: bool = True

    @property
    def both(self) -> tuple[ObjectModel, ObjectModel]:
        return self.object, self.target

    @property
    def tallest_m(self) -> float:
        return max(model.height_m for model in self.both)

    @property
    def rise_m(self) -> float:
        """How much higher the object's origin is than the target's, when it rests on that."""
        return (self.object.thickness_m + self.target.thickness_m) / 2

    def on(self, rig: Rig) -> "RigObjects":
        """With the size and the mass of the rig's cubes, and no more friction than real things have."""

        def real(model: ObjectModel) -> ObjectModel:
            if model.is_cube:
                side_m, kept = rig.cubes.side_m, {"description": model.description, "friction": model.friction}
                model = cube(model.name, model.colour, side_m, density_kg_m3=rig.cubes.mass_kg / side_m**3, **kept)
            return dataclasses.replace(model, friction=(min(model.friction[1], 1.0),) * 2)

        return self._replace(object=real(self.object), target=real(self.target))


def require_real(rig: Rig) -> None:
    if rig.rehearsed:
        raise UserError(
            "this rig was fitted by --rehearse --check, so its zeros and cameras are a simulated desk's; "
            "run --check on the real arm, from your own rig file"
        )


def require_similar(rig: Rig, trained: Rig, objects: RigObjects) -> None:
    """Refuse a rig whose images would be unlike those that a policy has learned from."""
    cure = "so train one for this rig with `python -m stack_cube.train --rig FILE`"
    pairs = zip(("base", "wrist"), (0.06, 0.02), rig.cameras.views, trained.cameras.views, strict=True)
    for name, farthest_m, new, old in pairs:
        change = np.linalg.inv(old.pose) @ new.pose
        shift_m, turn_deg = np.linalg.norm(change[:3, 3]), np.degrees(np.arccos(np.clip(change.trace() / 2 - 1, -1, 1)))
        wider_deg = abs(new.fov_deg - old.fov_deg)
        if shift_m > farthest_m or turn_deg > 15 or wider_deg > 15:
            raise UserError(
                f"the {name} camera is {100 * shift_m:.1f} cm, {turn_deg:.0f}° and {wider_deg:.0f}° of field of view "
                f"from the one that this policy knows, {cure}"
            )
    if any(model.is_cube for model in objects.both) and abs(rig.cubes.side_m / trained.cubes.side_m - 1) > 0.15:
        raise UserError(f"this policy knows cubes of about {100 * trained.cubes.side_m:g} cm, {cure}")


def load_rig(source: str | Path) -> Rig:
    """The standard rig, or a TOML file that gives what differs from it."""
    if source == STANDARD:
        return Rig()
    path = user_path(source)
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE_BYTES:
        raise UserError(f"there is no rig file at {path}; give --rig a TOML file under 100 kB, or `{STANDARD}`")
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1e9).best()
    try:
        return Rig().changed(**tomllib.loads(str(text)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not TOML: {error}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        unknown = problem["type"] == "extra_forbidden"
        rule = "a rig has no such entry" if unknown else problem["msg"].removeprefix("Value error, ")
        raise UserError(f"{path} has a mistake at {'.'.join(map(str, problem['loc']))}: {rule}") from None


def _merged(defaults: Any, given: Any) -> Any:
    if isinstance(defaults, dict) and isinstance(given, dict):
        return defaults | {name: _merged(defaults.get(name), value) for name, value in given.items()}
    return given
