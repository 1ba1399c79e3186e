"""What a scene file's entries name, read from their URDFs with no pool at hand."""

import json
from pathlib import Path
from typing import NamedTuple, Self

import trimesh

from cluttergen.assets.object_asset import colour_from_name
from cluttergen.assets.sources import Source, from_urdf, solid
from cluttergen.formats.scene_files import BodyEntry, BoxEntry, source_path
from cluttergen.graphics.visual_mesh import VisualMesh, cached_visual
from common.geometry.urdf import Urdf
from common.storage.files import content_hash


class Body(NamedTuple):
    """An entry without its pose: a URDF at a scale and with its joints set, or a box."""

    name: str
    urdf: Path | None
    scale: float = 1.0
    joints: tuple[tuple[str, float], ...] = ()
    half_extents: tuple[float, ...] = ()

    @classmethod
    def of(cls, entry: BoxEntry | BodyEntry, scene: Path) -> Self:
        if isinstance(entry, BoxEntry):
            return cls(entry.name or "box", None, half_extents=tuple(entry.half_extents))
        urdf = source_path(scene, entry)
        return cls(entry.name or urdf.stem, urdf, entry.scale, tuple(sorted(entry.joints.items())))

    def fingerprint(self) -> str:
        """A hash of its URDF and its meshes, wherever the files lie."""
        files = Urdf(self.urdf).files() if self.urdf else []
        return content_hash(json.dumps([self.scale, self.joints, self.half_extents]).encode(), *files)

    def read(self) -> Source:
        if self.urdf is None:
            return solid([trimesh.creation.box([2 * half for half in self.half_extents])])
        return from_urdf(Urdf(self.urdf), self.scale, dict(self.joints))

    def textures(self) -> str:
        """A hash of the images that the URDF itself names, which `fingerprint` leaves out."""
        return content_hash(*(Urdf(self.urdf).textures() if self.urdf else []))

    def look(self, fingerprint: str) -> VisualMesh:
        return cached_visual(fingerprint + self.textures(), lambda: self.read().look)

    def visual(self, fingerprint: str) -> VisualMesh:
        """In the colour of its name, if its files give none."""
        return self.look(fingerprint).painted(colour_from_name(self.name))
