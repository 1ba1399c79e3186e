"""Scene files: writing them, reading them back, and loading one into PyBullet."""

import functools
import json
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pybullet
from pydantic import ConfigDict, Discriminator, Field, Tag, field_validator

from cluttergen.assets.furniture.joints import checked_joints
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.assets.resting import set_joints
from cluttergen.assets.supports import Support
from cluttergen.config.json_files import JsonModel
from cluttergen.formats.asset_files import AssetFiles
from cluttergen.task.region import Placement, Scene
from common.cli.settings import Positive
from common.errors import UserError
from common.geometry.mesh_files import check_size
from common.geometry.urdf import Urdf, named_meshes
from common.storage.files import user_path
from common.storage.migrations import Migration


def _to_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 adds `distractor`, which a reader of format 1 would ignore, and then label those objects."""
    return content


MIGRATIONS: list[Migration] = [_to_format_2]
FORMAT = len(MIGRATIONS) + 1

_THREE, _FOUR = Field(min_length=3, max_length=3), Field(min_length=4, max_length=4)


class _Entry(JsonModel):
    model_config = ConfigDict(strict=True)
    allows_other_data: ClassVar[bool] = False

    name: str = ""
    position: Annotated[list[float], _THREE]
    quaternion_xyzw: Annotated[list[float], _FOUR] = Field(default=[0.0, 0.0, 0.0, 1.0])
    distractor: bool = False
    """Whether datasets leave it unlabelled."""

    @field_validator("quaternion_xyzw")
    @classmethod
    def _is_a_rotation(cls, quaternion: list[float]) -> list[float]:
        if not any(quaternion):
            raise ValueError("it is all zeros")
        return quaternion

    @property
    def pose(self) -> Pose:
        quaternion = np.divide(self.quaternion_xyzw, np.linalg.norm(self.quaternion_xyzw))
        return Pose(tuple(self.position), tuple(quaternion.tolist()))


class BoxEntry(_Entry):
    half_extents: Annotated[list[Positive], _THREE]


class BodyEntry(_Entry):
    source: str
    scale: Positive
    quaternion_xyzw: Annotated[list[float], _FOUR]
    joints: dict[str, float]


def _kind(entry: Any) -> str:
    return "<box>" if isinstance(entry, dict) and "source" not in entry and "scale" not in entry else "<body>"


_AnyEntry = Annotated[Annotated[BoxEntry, Tag("<box>")] | Annotated[BodyEntry, Tag("<body>")], Discriminator(_kind)]


class SceneContent(JsonModel):
    support: _AnyEntry
    objects: list[_AnyEntry]


class LoadedScene(NamedTuple):
    """PyBullet's body ids."""

    support: int
    objects: list[int]


def scene_bytes(seed: int, scene: Scene, asset_files: dict[ObjectAsset, AssetFiles]) -> bytes:
    def entry(item: ObjectAsset, world_from_body: Pose) -> dict[str, Any]:
        asset = asset_files[item]
        pose = world_from_body.then(item.source_pose)
        return {
            "name": item.name,
            "source": asset.source,
            "scale": asset.scale,
            "position": [round(value, 7) for value in pose.position],
            "quaternion_xyzw": [round(value, 9) for value in pose.quaternion_xyzw],
            "joints": asset.joints,
        } | ({"distractor": True} if item.is_distractor else {})

    half_extents, shape = scene.support.half_extents, scene.support.shape
    box = {"half_extents": half_extents, "position": [0.0, 0.0, half_extents[2]]}
    content = {
        "format": FORMAT,
        "seed": seed,
        "support": box if shape is None else entry(shape, AT_ORIGIN),
        "objects": [
            entry(*placement) for placement in sorted(scene.placed, key=lambda placed: placed.item.is_distractor)
        ],
    }
    return json.dumps(content).encode() + b"\n"


class SceneReader:
    """Turns a job's scene files back into scenes, with the objects that a user has since moved, added or removed."""

    def __init__(self, supports: list[Support], asset_files: dict[ObjectAsset, AssetFiles]) -> None:
        self._supports, self._asset_files = {support.shape: support for support in supports}, asset_files
        # A URDF can be in the job more than once: as an object, a distractor and a support.
        self._items = {(asset.source, item.group): item for item, asset in asset_files.items()}

    def read(self, path: Path, text: bytes | None = None) -> Scene:
        """`text` stands for a file that is not written yet."""
        content = read_scene(path, text)
        if isinstance(box := content.support, BoxEntry):
            support = Support.box(tuple(box.half_extents))
            pose = box.pose.then(AT_ORIGIN._replace(position=(0, 0, -box.half_extents[2])))
        else:
            shape, pose = self._placement(path, content.support, ["supports"])
            support = self._supports[shape]
        if np.abs([*pose.position, *pose.quaternion_xyzw[:3]]).max() > 1e-5:
            raise UserError(f"the support in {path} has been moved")
        return Scene(support, [self._placement(path, entry, ["pool", "distractors"]) for entry in content.objects])

    def _placement(self, path: Path, entry: BoxEntry | BodyEntry, groups: list[str]) -> Placement:
        found = (self._items.get((entry.source, group)) for group in groups if isinstance(entry, BodyEntry))
        if isinstance(entry, BoxEntry) or (item := next(filter(None, found), None)) is None:
            raise UserError(f"{path} has an object that is not of this job")
        asset = self._asset_files[item]
        if entry.scale != asset.scale or entry.joints != asset.joints:
            raise UserError(f"{path} changes the scale or the joints of {item.name}")
        return Placement(item, entry.pose.then(item.source_pose.inverse()))


def load_scene(path: str | Path, physics_client_id: int = 0) -> LoadedScene:
    """Add a scene's support and objects to a PyBullet world that is already connected. A failure adds nothing."""
    path, world = user_path(path), {"physicsClientId": physics_client_id}
    content = read_scene(path)
    entries = [content.support, *content.objects]
    for source in dict.fromkeys(source_path(path, entry) for entry in entries if isinstance(entry, BodyEntry)):
        # PyBullet does not say what is wrong with a file.
        for mesh in named_meshes(source):
            check_size(mesh)
    if not pybullet.isConnected(physics_client_id):
        raise UserError(f"PyBullet has no world {physics_client_id}; pass the id that pybullet.connect returned")
    bodies: list[int] = []
    for entry in entries:
        if isinstance(entry, BoxEntry):
            box = pybullet.createCollisionShape(pybullet.GEOM_BOX, halfExtents=entry.half_extents, **world)
            bodies.append(pybullet.createMultiBody(0, box, -1, *entry.pose, **world))
            continue
        source, pose = path.parent / entry.source, entry.pose
        try:
            bodies.append(
                pybullet.loadURDF(str(source), *pose, useFixedBase=not bodies, globalScaling=entry.scale, **world)
            )
        except (pybullet.error, UnicodeError) as error:
            for body in bodies:
                pybullet.removeBody(body, **world)
            Urdf(source).meshes()
            raise UserError(
                f"PyBullet cannot load {source}; check it, its meshes, and that its path is ASCII"
            ) from error
        set_joints(physics_client_id, bodies[-1], entry.joints)
    return LoadedScene(bodies[0], bodies[1:])


def source_path(scene: Path, entry: BodyEntry) -> Path:
    if not (source := scene.parent / entry.source).is_file():
        raise UserError(
            f"{scene} needs {source}, which is missing. If the scenes or their objects have moved, run generate again "
            "with the new --out and --objects, which corrects the paths"
        )
    return source


def read_scene(path: Path, text: bytes | None = None) -> SceneContent:
    """A scene file, with its joints checked against their URDFs. `text` stands for a file that is not written yet."""
    content = SceneContent.read(path, MIGRATIONS, text)
    for entry in (content.support, *content.objects):
        if isinstance(entry, BodyEntry):
            source = source_path(path, entry)
            urdf = _parsed(source.absolute(), source.stat().st_mtime_ns)
            entry.joints = checked_joints(urdf, entry.scale, entry.joints, str(path))
    return content


@functools.lru_cache(maxsize=256)
def _parsed(urdf: Path, modified_ns: int) -> Urdf:
    return Urdf(urdf)
