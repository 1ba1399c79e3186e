"""Reading the kinematics, masses and geometry of a URDF, with yourdfpy.

yourdfpy 0.0.60 gets a checked copy of the XML, because it loads a cut file as if it were whole, and refuses capsules
and nameless robots. Its scene is not used, because that skips a missing mesh and scales a slide by its axis's length.
"""

import contextlib
import io
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
import trimesh
import yourdfpy
from trimesh.transformations import rotation_matrix, translation_matrix
from trimesh.visual import TextureVisuals

from common.errors import UserError
from common.geometry.axes import Z_UP_FROM
from common.geometry.materials import Material, texture_tint
from common.geometry.mesh_files import check_size, first_file, open_image
from common.geometry.meshes import model_files, read_model
from common.geometry.model import (
    MAX_MESH_BYTES,
    VERTEX_COLOURS,
    Model,
    Surface,
    has_appearance,
    make_piece,
    materials_of,
)
from common.geometry.uv_maps import box_uv, wrapped_uv

MAX_URDF_BYTES = 5_000_000
MAX_LINKS, MAX_SHAPES = 1000, 10_000
MAX_TOTAL_MESH_BYTES = 2 * MAX_MESH_BYTES
"""A mesh counts each time that it is named, as it is read each time."""

_TAGS = re.compile("link|joint|parent|child|limit|axis|mimic|origin|inertial|mass|geometry|material|color|texture")
_TEXTS = ("name", "type", "link", "joint", "filename")
_NUMBERS = {"xyz": 3, "rpy": 3, "size": 3, "scale": 3, "rgba": 4}
_NUMBERS |= dict.fromkeys(("radius", "length", "value", "lower", "upper", "multiplier", "offset"), 1)


class Geometry(NamedTuple):
    """A `<visual>` or `<collision>`, in metres."""

    model: Model
    """Its pieces have the `<material>`'s texture or colour, as PyBullet draws them."""
    colour: tuple[float, ...] | None
    """The `<material>`'s colour or else the mesh's own, in sRGB."""
    paint: tuple[float, ...] | None
    """The `<material>`'s colour, even if that is white."""


class Urdf:
    """A parsed file, with yourdfpy's links and joints. Meshes are read only when they are asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            builder = ElementTree.TreeBuilder()
            _parse(path, builder.start, builder.end)
            self.xml = builder.close()
            if len(self.xml.findall("link")) > MAX_LINKS or len(self.xml.findall("link/*/geometry")) > MAX_SHAPES:
                raise UserError(f"{path} has more than {MAX_LINKS:,} links or {MAX_SHAPES:,} shapes; merge some")
            checked = io.BytesIO(ElementTree.tostring(self._checked(self.xml, name="robot")))
            self._robot = yourdfpy.URDF.load(checked, build_scene_graph=False).robot
        except UserError:
            raise
        except OSError as error:
            raise UserError(f"cannot read {path} ({error.strerror}); check the path") from error
        except (expat.ExpatError, LookupError, ValueError, AttributeError, RecursionError) as error:
            raise UserError(f"{path} is not a valid URDF ({error}); check it with check_urdf") from error
        self.links, self.joints = {link.name: link for link in self._robot.links}, self._robot.joints
        for joint in self.joints:
            joint.axis, joint.limit = trimesh.unitize(joint.axis), joint.limit or yourdfpy.Limit(lower=0.0, upper=0.0)
        self.root = min(self.links.keys() - {joint.child for joint in self.joints}, default="")
        if len(self.joints) != len(self.links) - 1 or self.poses({}).keys() != self.links.keys():
            raise UserError(f"the links of {path} do not form one tree; check its joints")

    def poses(self, positions: dict[str, float]) -> dict[str, np.ndarray]:
        """`root_from_link` [4, 4] for each link. A joint that `positions` leaves out is at 0."""
        poses, waiting = {self.root: np.eye(4)}, list(self.joints)
        while ready := [joint for joint in waiting if joint.parent in poses]:
            waiting = [joint for joint in waiting if joint.parent not in poses]
            for joint in ready:
                pose, position = poses[joint.parent] @ joint.origin, positions.get(joint.name, 0.0)
                if position and joint.type in ("revolute", "continuous") and joint.axis.any():
                    pose = pose @ rotation_matrix(position, joint.axis)
                poses[joint.child] = pose @ translation_matrix(position * joint.axis * (joint.type == "prismatic"))
        return poses

    def with_mimics(self, positions: dict[str, float]) -> dict[str, float]:
        """`positions`, with each moving joint that has a `<mimic>` where the joint that it follows puts it."""
        mimics = {joint.name: joint.mimic for joint in self.joints if joint.mimic and joint.type != "fixed"}
        result = {joint.name: positions.get(joint.name, 0.0) for joint in self.joints if joint.name not in mimics}
        while ready := [name for name, mimic in mimics.items() if mimic.joint in result]:
            for name, mimic in ((name, mimics.pop(name)) for name in ready):
                result[name] = mimic.multiplier * result[mimic.joint] + mimic.offset
        for name, mimic in mimics.items():
            raise UserError(
                f"in {self.path}, {name} mimics {mimic.joint}, which is missing or leads back to it; correct that"
            )
        return {joint.name: result[joint.name] for joint in self.joints if joint.type != "fixed"}

    def contacts(self, name: str) -> dict[str, float]:
        """A value of PyBullet's `<contact>`, such as `lateral_friction`, for each link that states it."""
        elements = {link.attrib["name"]: link.find(f"contact/{name}[@value]") for link in self.xml.findall("link")}
        return {link: float(self._checked(item).attrib["value"]) for link, item in elements.items() if item is not None}

    def geometries(self, link: str, tag: str) -> list[Geometry]:
        """The link's `visual` or `collision` elements, in its frame."""
        return [self._geometry(element) for element in getattr(self.links[link], f"{tag}s")]

    def meshes(self) -> list[Path]:
        """The meshes that it names. Those past the size limits are refused unread."""
        uses = Counter(mesh.get("filename", "") for mesh in self.xml.iterfind("link//mesh"))
        paths = {name: self._mesh(name) for name in uses}
        if sum(path.stat().st_size * uses[name] for name, path in paths.items()) > MAX_TOTAL_MESH_BYTES:
            raise UserError(f"{self.path} names over {MAX_TOTAL_MESH_BYTES // 10**6:,} MB of meshes; decimate them")
        return list(dict.fromkeys(paths.values()))

    def files(self) -> list[Path]:
        """The URDF, its meshes and their side files."""
        return [self.path, *(file for mesh in self.meshes() for file in model_files(mesh))]

    def textures(self) -> list[Path]:
        """The images that its own materials name, and that are there."""
        names = (texture.get("filename", "") for texture in self.xml.iterfind(".//material/texture"))
        return [path for name in names if (path := _find(self.path, name))]

    def _geometry(self, element: yourdfpy.Visual | yourdfpy.Collision) -> Geometry:
        mesh, round_shape, own = element.geometry.mesh, element.geometry.cylinder, getattr(element, "material", None)
        match element.name:
            case "mesh":
                path = self._mesh(mesh.filename)
                model = read_model(path, keep_origin=True)
                # RViz and PyBullet apply a COLLADA file's unit, but not its up axis. RViz turns glTF upright.
                upright = Z_UP_FROM["z" if path.suffix.lower() == ".dae" else model.up_axis or "z"]
                transform = np.diag([*mesh.scale * (model.metres_per_unit or 1.0), 1]) @ upright
                pieces = [piece.apply_transform(transform) for piece in model.pieces]
            case "box":
                pieces = [trimesh.creation.box(element.geometry.box.size)]
            case "cylinder":
                pieces = [trimesh.creation.cylinder(round_shape.radius, round_shape.length)]
            case "sphere":
                pieces = [trimesh.creation.icosphere(2, round_shape.radius)]
            case "capsule":
                pieces = [trimesh.creation.capsule(round_shape.length, round_shape.radius, [8, 16])]
            case other:
                raise UserError(f"{self.path} has a <{other}> shape; use a mesh, box, cylinder, sphere or capsule")
        materials = [own, *(named for named in self._robot.materials if named.name == own.name)] if own else []
        paints = (tuple(material.color.rgba[:3].clip(0, 1).tolist()) for material in materials if material.color)
        images = (_find(self.path, material.texture.filename or "") for material in materials if material.texture)
        paint, image = next(paints, None), open_image(next(filter(None, images), None))
        # White on a mesh is only what exporters put under its own materials.
        colour = Model(pieces).colour if mesh and paint in (None, (1, 1, 1)) else paint
        alpha = next((float(material.color.rgba[3]) for material in materials if material.color), 1.0)
        if image is not None:
            material = Material(texture_tint(paint), alpha, baseColorTexture=image)
            pieces = [_textured(piece, element.name, material) for piece in pieces]
        elif paint is not None:
            pieces = [_painted(piece, paint, alpha) for piece in pieces]
        return Geometry(Model([piece.apply_transform(element.origin) for piece in pieces]), colour, paint)

    def _mesh(self, filename: str) -> Path:
        if (path := _find(self.path, filename)) is None:
            raise UserError(f"{self.path} names the mesh {filename}, which is missing; copy the whole folder")
        check_size(path)
        return path

    def _checked(self, element: ElementTree.Element, **defaults: str) -> ElementTree.Element:
        """A copy of what we read of an element. Each visual and collision is named for its kind of shape."""
        texts = {key: text for key, text in element.items() if key in _TEXTS}
        copy = ElementTree.Element(element.tag, defaults | texts)
        for key, text in ((key, text) for key, text in element.items() if key in _NUMBERS):
            try:
                values = np.broadcast_to(np.asarray_chkfinite(text.replace(", ", " ").split(), float), _NUMBERS[key])
            except ValueError:
                cure = f"{_NUMBERS[key]} numbers with spaces between them" if _NUMBERS[key] > 1 else "a number"
                raise UserError(f'{self.path} has {key}="{text}"; give {cure}') from None
            copy.set(key, " ".join(map(repr, values.tolist())))
        for child in element:
            if element.tag == "geometry":
                copy.append(self._checked(child, radius="0", length="0", size="0 0 0", scale="1 1 1", filename=""))
                copy[-1].tag = child.tag if child.tag in ("mesh", "box") else "cylinder"
            elif child.tag in ("visual", "collision") and (shape := child.find("geometry/*")) is not None:
                copy.append(self._checked(child))
                copy[-1].set("name", shape.tag)
            elif _TAGS.fullmatch(child.tag):
                copy.append(self._checked(child, lower="0", upper="0"))
        copy.append(ElementTree.Element("origin"))  # A default, since yourdfpy reads only the first.
        return copy


def _textured(piece: trimesh.Trimesh, shape: str, material: Material) -> trimesh.Trimesh:
    """The piece with a `<material>`'s texture. One that has no UVs gets those that suit its shape."""
    if (uv := getattr(piece.visual, "uv", None)) is not None:
        return make_piece([Surface(piece.vertices, piece.faces, uv, material=material)])
    corners = box_uv(piece) if shape in ("box", "mesh") else wrapped_uv(piece, by_latitude=shape == "sphere")
    indexed = corners.reshape(-1, 2), np.arange(piece.faces.size)
    return make_piece([Surface.from_corners((piece.vertices, piece.faces), indexed, None, material)])


def _painted(piece: trimesh.Trimesh, paint: tuple[float, ...], alpha: float) -> trimesh.Trimesh:
    """As in PyBullet, a `<material>`'s colour replaces a mesh's own. White does not, and a texture stays."""
    own = [material for material, _ in materials_of(piece)]
    if not has_appearance(piece) or (paint != (1, 1, 1) and not any(material.baseColorTexture for material in own)):
        finish = {"metallicFactor": own[0].metallicFactor, "roughnessFactor": own[0].roughnessFactor}
        piece.visual = TextureVisuals(material=Material(paint, alpha, **finish))
        piece.vertex_attributes.pop(VERTEX_COLOURS, None)
    return piece


def named_meshes(urdf: Path) -> list[Path]:
    """The meshes that a URDF names and that exist, as far as it can be read. A broken URDF keeps its parts."""
    elements: list[tuple[str, dict[str, str]]] = []
    with contextlib.suppress(OSError, expat.ExpatError, LookupError, ValueError):
        _parse(urdf, lambda *element: elements.append(element))
    names = [attributes.get("filename", "") for tag, attributes in elements if tag == "mesh"]
    return [path for name in dict.fromkeys(names) if (path := _find(urdf, name))]


def _find(urdf: Path, filename: str) -> Path | None:
    """Look beside the URDF, and for `package://` in the folders above it too."""
    scheme, _, name = filename.replace("\\", "/").rpartition("://")
    folders = urdf.absolute().parents if scheme == "package" else [urdf.parent]
    names = [name, unquote(name), name.partition("/")[2]] if scheme else [name]
    found = first_file(folder / candidate for folder in folders for candidate in names)
    return found and Path(os.path.normpath(found))


def _parse(path: Path, start: Callable[..., Any], end: Callable[..., Any] | None = None) -> None:
    """As leniently as simulators do: with any XML version, `--` in comments, and prefixes that are not declared."""
    if path.stat().st_size > MAX_URDF_BYTES:
        raise UserError(f"{path} is larger than {MAX_URDF_BYTES // 10**6} MB; give a URDF of one object or robot")
    content = re.sub(rb"<!--.*?-->", b"", path.read_bytes(), flags=re.DOTALL).lstrip()
    content = re.sub(rb"(<\?xml\s+version\s*=\s*)(['\"]).*?\2", rb'\1"1.0"', content, count=1)
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.Parse(content, True)
