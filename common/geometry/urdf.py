"""Reading the kinematics, masses and geometry of a URDF."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from common.errors import UserError
from common.geometry.meshes import read_pieces


@dataclass(frozen=True)
class Joint:
    name: str
    kind: str
    parent: str
    child: str
    parent_from_joint: np.ndarray
    axis: np.ndarray
    lower: float
    upper: float

    def parent_from_child(self, position: float) -> np.ndarray:
        motion = np.eye(4)
        if self.kind in ("revolute", "continuous"):
            motion[:3, :3] = Rotation.from_rotvec(self.axis * position).as_matrix()
        elif self.kind == "prismatic":
            motion[:3, 3] = self.axis * position
        return self.parent_from_joint @ motion


@dataclass(frozen=True)
class Geometry:
    """One `<visual>` or `<collision>`, in its link's frame."""

    pieces: list[trimesh.Trimesh]
    colour: tuple[float, ...] | None
    is_mesh: bool


class Urdf:
    """A parsed file. Meshes are read only when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.xml = _parse(path.read_bytes())
            self.links = {link.attrib["name"]: link for link in self.xml.findall("link")}
            self.joints = [self._joint(joint) for joint in self.xml.findall("joint")]
        except UserError:
            raise
        except OSError as error:
            raise UserError(f"cannot read {path} ({error.strerror}); check the path") from error
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise UserError(f"{path} is not a valid URDF ({error}); check it with check_urdf") from error
        roots = self.links.keys() - {joint.child for joint in self.joints}
        self.root = min(roots, default="")
        if len(roots) != 1 or len(self.joints) != len(self.links) - 1 or self.poses({}).keys() != self.links.keys():
            raise UserError(f"the links of {path} do not form one tree; check its joints")

    def poses(self, positions: dict[str, float]) -> dict[str, np.ndarray]:
        """`root_from_link` [4, 4] for each link. A joint that `positions` leaves out is at 0."""
        poses, waiting = {self.root: np.eye(4)}, list(self.joints)
        while ready := [joint for joint in waiting if joint.parent in poses]:
            waiting = [joint for joint in waiting if joint.parent not in poses]
            for joint in ready:
                poses[joint.child] = poses[joint.parent] @ joint.parent_from_child(positions.get(joint.name, 0.0))
        return poses

    def inertial(self, link: str) -> tuple[float, np.ndarray] | None:
        """The link's mass, and its centre of mass in its own frame."""
        inertial = self.links[link].find("inertial")
        if inertial is None:
            return None
        return float(self._numbers(inertial.find("mass"), "value", [0])[0]), self._origin(inertial)[:3, 3]

    def geometries(self, link: str, tag: str) -> list[Geometry]:
        """The link's `visual` or `collision` elements."""
        geometries = []
        for element in self.links[link].findall(tag):
            shape = element.find("geometry/*")
            if shape is not None:
                pieces = [piece.apply_transform(self._origin(element)) for piece in self._pieces(shape)]
                geometries.append(Geometry(pieces, self._colour(element.find("material")), shape.tag == "mesh"))
        return geometries

    def files(self) -> list[Path]:
        """The URDF itself and each mesh that it names."""
        return [self.path, *dict.fromkeys(self._find(mesh.get("filename", "")) for mesh in self.xml.iter("mesh"))]

    def _joint(self, joint: ElementTree.Element) -> Joint:
        axis, limit = self._numbers(joint.find("axis"), "xyz", [1, 0, 0]), joint.find("limit")
        ends = {end.tag: end.attrib["link"] for end in joint if end.tag in ("parent", "child")}
        lower, upper = (float(self._numbers(limit, end, [0])[0]) for end in ("lower", "upper"))
        return Joint(
            joint.attrib["name"],
            joint.attrib["type"],
            ends["parent"],
            ends["child"],
            self._origin(joint),
            axis / (np.linalg.norm(axis) or 1),
            lower,
            upper,
        )

    def _pieces(self, shape: ElementTree.Element) -> list[trimesh.Trimesh]:
        radius, length = (float(self._numbers(shape, name, [0])[0]) for name in ("radius", "length"))
        match shape.tag:
            case "mesh":
                scale = np.diag([*self._numbers(shape, "scale", [1, 1, 1]), 1])
                return [piece.apply_transform(scale) for piece in read_pieces(self._find(shape.get("filename", "")))]
            case "box":
                return [trimesh.creation.box(self._numbers(shape, "size", [0, 0, 0]))]
            case "cylinder":
                return [trimesh.creation.cylinder(radius, length)]
            case "sphere":
                return [trimesh.creation.icosphere(2, radius)]
            case "capsule":
                return [trimesh.creation.capsule(length, radius, [8, 16])]
        raise UserError(f"{self.path} has a <{shape.tag}> shape; use a mesh, box, cylinder, sphere or capsule")

    def _find(self, filename: str) -> Path:
        """Look beside the URDF, and for `package://` in the folders above it too."""
        scheme, _, name = filename.replace("\\", "/").rpartition("://")
        folders = self.path.absolute().parents if scheme == "package" else [self.path.parent]
        names = [name, unquote(name), name.partition("/")[2]] if scheme else [name]
        for path in (folder / candidate for folder in folders for candidate in names):
            if path.is_file():
                return Path(os.path.normpath(path))
            # A URDF written on Windows or macOS can get a name's letter case wrong.
            for sibling in sorted(path.parent.iterdir()) if path.parent.is_dir() else []:
                if sibling.name.casefold() == path.name.casefold() and sibling.is_file():
                    return sibling
        raise UserError(f"{self.path} names the mesh {filename}, which is missing; copy the whole folder")

    def _colour(self, material: ElementTree.Element | None) -> tuple[float, ...] | None:
        if material is None:
            return None
        named = [other for other in self.xml.findall("material") if other.get("name") == material.get("name")]
        colours = [colour for source in (material, *named) for colour in source.findall("color")]
        return tuple(self._numbers(colours[0], "rgba", [1, 1, 1, 1])[:3].tolist()) if colours else None

    def _origin(self, element: ElementTree.Element) -> np.ndarray:
        origin, pose = element.find("origin"), np.eye(4)
        pose[:3, :3] = Rotation.from_euler("xyz", self._numbers(origin, "rpy", [0, 0, 0])).as_matrix()
        pose[:3, 3] = self._numbers(origin, "xyz", [0, 0, 0])
        return pose

    def _numbers(self, element: ElementTree.Element | None, name: str, default: list[float]) -> np.ndarray:
        text = None if element is None else element.get(name)
        try:
            values = np.broadcast_to(np.array(default if text is None else text.split(), float), len(default))
        except ValueError:
            values = np.array([np.nan])
        if not np.isfinite(values).all():
            raise UserError(f'{self.path} has {name}="{text}"; give {len(default)} numbers with spaces between them')
        return values.copy()


def _parse(content: bytes) -> ElementTree.Element:
    """As leniently as simulators do: with any XML version, `--` in comments, and prefixes that are not declared."""
    content = re.sub(rb"<!--.*?-->", b"", content, flags=re.DOTALL).lstrip()
    content = re.sub(rb"(<\?xml\s+version\s*=\s*)(['\"]).*?\2", rb'\1"1.0"', content, count=1)
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.Parse(content, True)
    return builder.close()
