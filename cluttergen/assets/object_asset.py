"""Objects made ready for the simulator and the policy."""

import colorsys
import dataclasses
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from cluttergen.assets.poses import Pose
from cluttergen.assets.sources import FRICTION_TAGS, Friction, box_inertia
from cluttergen.config import Physics
from common.geometry.convex_decomposition import convex_hull
from common.geometry.meshes import obj_bytes
from common.storage.files import cached_files, content_hash

MARGIN_M = 0.001
"""PyBullet pads every convex mesh by this."""

_URDF = """<robot name="item"><link name="body">{contact}
<inertial><mass value="{mass}"/><inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>
<collision><geometry><mesh filename="collision.obj"/></geometry></collision>
</link></robot>
"""


@dataclass(frozen=True, eq=False)
class ObjectAsset:
    """Lengths are in metres, in the body frame: at the centre of mass, with z up as the item is released."""

    name: str
    mass_kg: float
    centre_of_mass_m: np.ndarray
    """The centre of mass in the source's frame."""
    source_hulls: list[np.ndarray]
    """The vertices of each convex shape that PyBullet makes of the source."""
    prepared_hull: np.ndarray
    feet: np.ndarray
    """Points on which the source itself rests."""
    points: np.ndarray
    """[2048, 3] on the hulls, in an order such that the first few already cover the view from above."""
    visual_vertices: np.ndarray
    visual_faces: np.ndarray
    stated_colour: list[float] | None
    source_urdf: str | None = None
    """The user's file, if it is a URDF that PyBullet reads as we do: with `scale`, and its `joints` set."""
    scale: float = 1.0
    joints: dict[str, float] = dataclasses.field(default_factory=dict)
    resting_from_source: np.ndarray = dataclasses.field(default_factory=lambda: np.eye(3))
    """The tilt that the source takes when it is left on a table."""
    is_resting: bool = True
    """Whether the body frame has that tilt, or the source's own axes."""
    is_steady: bool = True
    """Whether the source then stays put."""
    frictions: list[Friction] = dataclasses.field(default_factory=list)
    """One for each of the source's hulls, or none."""
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)
    """How to read the user's file again, for its textures, which no checkpoint holds. See `ObjectFile.origin`."""
    up_axes: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 3)))
    """What points up, in the source's frame, on each stable face. Empty until it is prepared for piling."""
    stated_inertia: np.ndarray | None = None
    """See `Source.stated_inertia`."""
    unpadded: list[int] = dataclasses.field(default_factory=list)
    """See `Source.unpadded`."""
    is_distractor: bool = False

    @property
    def group(self) -> str:
        """Where job.json lists it."""
        return "supports" if self.mass_kg == 0 else "distractors" if self.is_distractor else "pool"

    @property
    def can_pile(self) -> bool:
        return len(self.up_axes) > 0

    def for_physics(self, physics: Physics) -> "ObjectAsset":
        """Prepared physics releases an item as it rests, and source physics as its file has it."""
        return self if self.is_resting == (physics == "prepared") else self._retilted

    @property
    def body_from_source(self) -> np.ndarray:
        return self.resting_from_source if self.is_resting else np.eye(3)

    @functools.cached_property
    def source_pose(self) -> Pose:
        """The source's frame in the body frame."""
        tilt = Rotation.from_matrix(self.body_from_source)
        return Pose(tuple(tilt.apply(-self.centre_of_mass_m)), tuple(tilt.as_quat()))

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """[2, 3]: the lowest and the highest corner of the bounding box."""
        vertices = np.vstack(self.source_hulls)
        return np.array([vertices.min(0), vertices.max(0)])

    @functools.cached_property
    def centre(self) -> np.ndarray:
        """The centre of the bounding box, which is the point that an action places."""
        return self.bounds.mean(0)

    @functools.cached_property
    def half_extents(self) -> np.ndarray:
        return (self.bounds[1] - self.bounds[0]) / 2

    @functools.cached_property
    def radius(self) -> float:
        """The radius about `centre`, as seen from above."""
        return float(np.linalg.norm((np.vstack(self.source_hulls) - self.centre)[:, :2], axis=1).max())

    @functools.cached_property
    def reach_m(self) -> float:
        """The distance from the centre of mass to the farthest corner of the bounding box."""
        return float(np.linalg.norm(np.abs(self.bounds).max(0)))

    @property
    def inertia(self) -> np.ndarray:
        """[3, 3] in the body frame: as the file states it, or else the filled bounding box's, as in PyBullet."""
        if self.stated_inertia is None:
            return box_inertia(self.mass_kg, 2 * self.half_extents)
        return self.body_from_source @ self.stated_inertia @ self.body_from_source.T

    @property
    def colour(self) -> tuple[float, ...]:
        return tuple(self.stated_colour or colour_from_name(self.name))

    @functools.cached_property
    def friction(self) -> Friction:
        return main_friction(self.source_hulls, self.frictions, is_support=self.mass_kg == 0)

    @property
    def visual(self) -> trimesh.Trimesh:
        return trimesh.Trimesh(self.visual_vertices, self.visual_faces, process=False)

    def hulls(self, physics: Physics) -> list[np.ndarray]:
        """One prepared hull would fill a support in, and an object of a pile too."""
        is_prepared = physics == "prepared" and len(self.prepared_hull) and not self.can_pile
        return [self.prepared_hull] if is_prepared else self.source_hulls

    def extremes_at(self, pose: Pose) -> np.ndarray:
        """A few far points, which show any shift or turn."""
        return pose.apply(self.points[:8])

    def fingerprint(self) -> str:
        """A hash of all that the scenes and their exports take from the item."""
        arrays = (
            self.centre_of_mass_m,
            self.body_from_source,
            *self.source_hulls,
            self.visual_vertices,
            self.visual_faces,
        )
        stated = [round(self.mass_kg, 9), self.stated_colour, self.frictions, self.scale, self.joints]
        return content_hash(json.dumps(stated).encode(), *((array.round(6) + 0).tobytes() for array in arrays))

    def hull_frictions(self, physics: Physics) -> list[Friction]:
        hulls = self.hulls(physics)
        return self.frictions if self.frictions and hulls is self.source_hulls else [self.friction] * len(hulls)

    def urdf(self, physics: Physics) -> Path:
        """A file that PyBullet loads as this one rigid body. It computes the inertia from the shapes."""
        return self._prepared_urdf if physics == "prepared" else self._unsimplified_urdf

    def to_state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """From `to_state`, as a checkpoint gives it back: with tensors for arrays."""
        fields = {name: value.numpy() if hasattr(value, "numpy") else value for name, value in state.items()}
        fields["source_hulls"] = [np.asarray(hull) for hull in state["source_hulls"]]
        return cls(**fields)

    @functools.cached_property
    def _retilted(self) -> "ObjectAsset":
        turn = self.resting_from_source if self.is_resting else self.resting_from_source.T
        return dataclasses.replace(
            self,
            is_resting=not self.is_resting,
            source_hulls=[hull @ turn for hull in self.source_hulls],
            prepared_hull=self.prepared_hull @ turn,
            feet=self.feet @ turn,
            points=(self.points @ turn).astype(np.float32),
            visual_vertices=(self.visual_vertices @ turn).astype(np.float32),
        )

    @functools.cached_property
    def _prepared_urdf(self) -> Path:
        return rigid_urdf(self.hulls("prepared"), self.mass_kg, self.friction)

    @functools.cached_property
    def _unsimplified_urdf(self) -> Path:
        return rigid_urdf(self.hulls("source"), self.mass_kg, self.friction)


def colour_from_name(name: str) -> tuple[float, ...]:
    hue = int(content_hash(name.encode(errors="replace"))[:4], 16) / 16**4
    return colorsys.hsv_to_rgb(hue, 0.55, 0.85)


def main_friction(hulls: list[np.ndarray], frictions: list[Friction], is_support: bool = False) -> Friction:
    """A rigid body has one friction in PyBullet. An object takes its lowest hull's, and a support its widest's."""
    if not any(frictions):
        return {}
    ranks = [(0 if is_support else hull[:, 2].min().round(3), -np.ptp(hull[:, :2], axis=0).prod()) for hull in hulls]
    return frictions[ranks.index(min(ranks))]


def contact_xml(friction: Friction) -> str:
    # The tags can come from a checkpoint, so only known ones are written.
    values = "".join(f'<{tag} value="{friction[tag]:.7g}"/>' for tag in FRICTION_TAGS if tag in friction)
    return values and f"<contact>{values}</contact>"


def rigid_urdf(hulls: list[np.ndarray], mass_kg: float, friction: Friction) -> Path:
    """One body of convex shapes, with its mass at the origin. With no mass it is fixed."""
    files = {
        "item.urdf": _URDF.format(mass=float(mass_kg), contact=contact_xml(friction)).encode(),
        "collision.obj": obj_bytes([convex_hull(hull) for hull in hulls]),
    }
    return cached_files("bodies", files) / "item.urdf"
