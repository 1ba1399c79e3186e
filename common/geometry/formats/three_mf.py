"""3MF, with components, colours, textures, and the several model parts that slicers write.

trimesh drops a 3MF's colours and textures, and lib3mf has no build for Linux on ARM.
"""

import functools
import io
import zipfile
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from common.geometry.materials import Material, Wrap
from common.geometry.mesh_files import open_image
from common.geometry.model import MAX_MESH_BYTES, MeshError, Model, Surface, check_counts, make_piece

_METRES = {"micron": 1e-6, "millimeter": 1e-3, "centimeter": 1e-2, "inch": 0.0254, "foot": 0.3048, "meter": 1.0}
_WRAPS: dict[str | None, Wrap] = {"clamp": "clamp", "none": "clamp", "mirror": "mirror"}
_PATH = "http://schemas.microsoft.com/3dmanufacturing/production/2015/06 path"

_Attributes = dict[str, str]


@dataclass
class _Resource:
    """An object, a group of colours or UVs, or a texture."""

    attributes: _Attributes
    vertices: array = field(default_factory=lambda: array("d"))
    triangles: array = field(default_factory=lambda: array("i"))
    """Seven numbers each: the vertices, the property group or -1, and the corners' rows in that group."""
    components: list[_Attributes] = field(default_factory=list)
    rows: list[list[float]] = field(default_factory=list)


class _Part:
    """One model file in the archive, read as a stream since a tree of its elements would take gigabytes."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.unit, self.resources, self.items = "millimeter", dict[str, _Resource](), list[_Attributes]()
        self._open = _Resource({})
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler = self._start
        with archive.open(_member(archive, name)) as file:
            # Counting tags is much quicker than parsing them, so a file past a limit is refused at once.
            counts, cut_tag = np.zeros(2, int), b""
            while chunk := file.read(2**22):
                tags, _, cut_tag = (cut_tag[:200] + chunk).rpartition(b">")
                counts += tags.count(b"<triangle "), tags.count(b"<item ") + tags.count(b"<component ")
                check_counts(*counts)
            file.seek(0)
            parser.ParseFile(file)

    def _start(self, tag: str, attributes: _Attributes) -> None:
        resource, get = self._open, attributes.get
        match tag.rpartition(" ")[2]:
            case "triangle":
                group = get("pid") or resource.attributes.get("pid", "-1")
                first = get("p1") or resource.attributes.get("pindex", "0")
                corners = attributes["v1"], attributes["v2"], attributes["v3"]
                resource.triangles.extend(map(int, (*corners, group, first, get("p2", first), get("p3", first))))
            case "vertex":
                resource.vertices.extend(map(float, (attributes["x"], attributes["y"], attributes["z"])))
            case "tex2coord":
                resource.rows.append([float(attributes["u"]), float(attributes["v"])])
            case "base" | "color":
                code = (get("displaycolor") or get("color") or "#FFFFFF").lstrip("#")
                resource.rows.append([channel / 255 for channel in bytes.fromhex(code[:6])])
            case "object" | "basematerials" | "colorgroup" | "texture2d" | "texture2dgroup" | "multiproperties":
                self._open = self.resources[attributes["id"]] = _Resource(attributes)
            case "multi":
                resource.rows.append([float(row) for row in attributes["pindices"].split()])
            case "component":
                resource.components.append(attributes)
            case "item":
                self.items.append(attributes)
            case "model":
                self.unit = get("unit", self.unit)


def read(path: Path, content: bytes) -> Model:
    """Read one piece for each mesh that the build places, leaving out supports."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except zipfile.BadZipFile as error:
        raise MeshError("is cut short or is no 3MF archive; export it again") from error
    if sum(member.file_size for member in archive.infolist()) > MAX_MESH_BYTES:
        raise MeshError(f"unpacks to more than {MAX_MESH_BYTES // 10**6} MB; decimate it")
    relations = ElementTree.fromstring(archive.read(_member(archive, "_rels/.rels")))
    start = next(link.attrib["Target"] for link in relations if link.get("Type", "").endswith("/3dmodel"))
    load = functools.cache(lambda name: _Part(archive, name))

    placed, visited = [], 0
    waiting = [(item, start, np.eye(4)) for item in reversed(load(start).items)]
    while waiting:
        reference, name, pose = waiting.pop()
        check_counts(0, visited := visited + 1)
        name, pose = reference.get(_PATH, name), pose @ _pose(reference)
        target = load(name).resources[reference["objectid"]]
        if target.attributes.get("type", "model") in ("model", "surface"):
            placed.append((load(name), target, pose))
            waiting += [(component, name, pose) for component in reversed(target.components)]
    check_counts(sum(len(target.triangles) // 7 for _, target, _ in placed))
    pieces = [make_piece(_surfaces(archive, part, target), pose) for part, target, pose in placed]
    return Model(pieces, _METRES[load(start).unit], "z")


def _member(archive: zipfile.ZipFile, name: str) -> str:
    """The archive's own spelling of a part's name, which is a URI in any letter case."""
    names = {unquote(member).casefold(): member for member in archive.namelist()}
    return names[unquote(name).lstrip("/").casefold()]


def _pose(reference: _Attributes) -> np.ndarray:
    pose = np.eye(4)
    if "transform" in reference:
        pose[:3] = np.array(reference["transform"].split(), float).reshape(4, 3).T
    return pose


def _surfaces(archive: zipfile.ZipFile, part: _Part, target: _Resource) -> list[Surface]:
    vertices, triangles = np.reshape(target.vertices, (-1, 3)), np.reshape(target.triangles, (-1, 7))
    surfaces = []
    for key in np.unique(triangles[:, 3]):
        chosen, group = triangles[triangles[:, 3] == key], part.resources.get(str(key), _Resource({}))
        points, rows = (vertices, chosen[:, :3]), chosen[:, 4:]
        if layers := group.attributes.get("pids", "").split():  # Of several layers, the last is on top.
            rows = np.array([[*row, *[0] * len(layers)][len(layers) - 1] for row in group.rows], int)[rows]
            group = part.resources[layers[-1]]
        values = (np.array(group.rows), rows) if rows.max() < len(group.rows) else None
        if texture := part.resources.get(group.attributes.get("texid", "")):
            try:
                image = open_image(archive.read(_member(archive, texture.attributes["path"])))
            except KeyError:
                image = None
            across, up = (_WRAPS.get(texture.attributes.get(f"tilestyle{axis}"), "repeat") for axis in "uv")
            # In 3MF, alpha blends a layer with the one below, and never makes a hole.
            material = Material(alpha_cutoff=0.0, wrap=(across, up), baseColorTexture=image)
            surfaces.append(Surface.from_corners(points, values, None, material))
        else:
            surfaces.append(Surface.from_corners(points, None, values, None))
    return surfaces
