"""COLLADA (.dae), through pycollada."""

import contextlib
import functools
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import collada
import numpy as np

from common.geometry.materials import Material, Wrap, phong_roughness
from common.geometry.mesh_files import find_side_file, open_image
from common.geometry.model import Axis, MeshError, Model, Surface, check_counts, is_far_from_origin, make_piece
from common.geometry.polygons import triangulate

_UP_AXES: dict[str, Axis] = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}
_UNUSED = ("asset", "library_animations", "library_cameras", "library_lights", "instance_camera", "instance_light")
_WRAPS: dict[str, Wrap] = {"CLAMP": "clamp", "BORDER": "clamp", "MIRROR": "mirror"}
_FAR_OFFSET = 100
_MATERIALS = ("library_images", "library_effects", "library_materials", "bind_material")


def read(path: Path, content: bytes) -> Model:
    """Read one piece for each instance of a geometry in the scene."""
    stated_faces = re.findall(rb'<(?:triangles|polylist|polygons)\s[^>]*?count="(\d+)"', content)
    check_counts(sum(map(int, stated_faces)), content.count(b"<node"))
    root = _parse(content)
    if root.find(".//{*}ph") is not None:
        raise MeshError("has polygons with holes; export it with its faces triangulated")
    unit, up_axis = root.find("{*}asset/{*}unit"), root.findtext("{*}asset/{*}up_axis", "").strip().upper()
    metres = 1.0 if unit is None else float(unit.get("meter", "1").replace(",", "."))
    document = _load(root)
    scene = document.scene or next(iter(document.scenes), None)
    instances: list[tuple[Any, dict[str, Any], np.ndarray]] = (
        [] if scene else [(g, {}, np.eye(4)) for g in document.geometries]
    )
    waiting, visited = [(node, np.eye(4)) for node in reversed(scene.nodes if scene else [])], 0
    while waiting:
        node, pose = waiting.pop()
        check_counts(0, visited := visited + 1)
        if isinstance(node, collada.scene.Node):
            pose = pose @ _matrix(node)
            waiting += [(child, pose) for child in reversed(node.children)]
        elif isinstance(node, collada.scene.GeometryNode):
            instances.append((node.geometry, {bound.symbol: bound.target for bound in node.materials}, pose))
        elif isinstance(node, collada.scene.ControllerNode):
            skin = node.controller
            geometry = skin.geometry if isinstance(skin, collada.controller.Skin) else skin.source_geometry
            pose = pose @ getattr(skin, "bind_shape_matrix", np.eye(4))
            instances.append((geometry, {bound.symbol: bound.target for bound in node.materials}, pose))
    check_counts(sum(len(primitive) for geometry, _, _ in instances for primitive in geometry.primitives))

    image = functools.cache(lambda uri: open_image(_find_image(path, uri)))
    material = functools.cache(lambda stated: stated and _material(stated, image))
    pieces = []
    for geometry, materials, pose in instances:
        primitives = [one for one in geometry.primitives if len(one) and not isinstance(one, collada.lineset.LineSet)]
        pieces.append(make_piece([_surface(one, materials.get(one.material), material) for one in primitives], pose))
    return Model(pieces, metres, _UP_AXES.get(up_axis, "y"))


def side_files(path: Path, content: bytes) -> list[Path | None]:
    names = _parse(content).iterfind(".//{*}image/{*}init_from")
    return [_find_image(path, "".join(name.itertext())) for name in names]


def _parse(content: bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(content.lstrip())
    except ElementTree.ParseError as error:
        raise MeshError(f"is cut short or is not XML ({error}); export it again") from error


def _load(root: ElementTree.Element) -> collada.Collada:
    """Load the geometry, with its materials if they are sound.

    Told to ignore an error, pycollada drops the geometry that refers to the faulty element. So we drop the element.
    """
    with contextlib.suppress(collada.DaeError):
        return _load_without(root, _UNUSED)
    return _load_without(root, _MATERIALS)


def _load_without(root: ElementTree.Element, tags: tuple[str, ...]) -> collada.Collada:
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if child.tag.rpartition("}")[2] not in tags]
    return collada.Collada(io.BytesIO(ElementTree.tostring(root)))


def _matrix(node: Any) -> np.ndarray:
    """A node's transform. pycollada reads in single precision, so a large offset is read again from its text."""
    if np.abs(node.matrix[:3, 3]).max() < _FAR_OFFSET:
        return node.matrix
    matrix = np.eye(4)
    for transform in getattr(node, "node", node).transforms:
        step = transform.matrix.astype(float)
        if isinstance(transform, collada.scene.MatrixTransform):
            step = np.fromstring(transform.xmlnode.text, sep=" ").reshape(4, 4)
        elif isinstance(transform, collada.scene.TranslateTransform):
            step[:3, 3] = np.fromstring(transform.xmlnode.text, sep=" ")
        matrix = matrix @ step
    return matrix


def _surface(primitive: Any, stated: Any, material: Callable[[Any], Material | None]) -> Surface:
    corners, vertices = primitive.vertex_index.ravel(), primitive.vertex
    if is_far_from_origin(vertices):  # Single precision has rounded them.
        text = primitive.sources["VERTEX"][0][4].xmlnode.findtext("{*}float_array")
        vertices = np.fromstring(text, sep=" ").reshape(vertices.shape)
    sizes = np.asarray(getattr(primitive, "vcounts", np.full(len(corners) // 3, 3)))
    triangles, _ = triangulate(vertices, corners, sizes)
    uv = colours = None
    if primitive.texcoordset:
        uv = _placed(primitive.texcoordset[0][:, :2], stated), primitive.texcoord_indexset[0].ravel()[triangles]
    for offset, _, _, _, source in primitive.sources.get("COLOR", [])[:1]:
        colours = source.data, primitive.index[..., offset].ravel()[triangles]
    return Surface.from_corners((vertices, corners[triangles]), uv, colours, material(stated))


def _placed(uv: np.ndarray, stated: Any) -> np.ndarray:
    """UVs with the repeats and the offset that Maya and 3ds Max write beside a texture."""
    if not stated or not isinstance(texture := stated.effect.diffuse, collada.material.Map):
        return uv
    repeats, offset = (
        [float(texture.xmlnode.findtext(f".//{{*}}{name}{axis}", default)) for axis in "UV"]
        for name, default in (("repeat", "1"), ("offset", "0"))
    )
    return uv * repeats + offset


def _material(stated: Any, image: Callable[[str], Any]) -> Material:
    effect, properties = stated.effect, {"name": stated.name}
    if isinstance(effect.shininess, float) and isinstance(effect.specular, tuple) and any(effect.specular[:3]):
        properties["roughnessFactor"] = phong_roughness(effect.shininess)
    if isinstance(effect.transparent, collada.material.Map) and effect.opaque_mode == "A_ONE":
        properties["alpha_image"] = image(effect.transparent.sampler.surface.image.path or "")
    colour = effect.diffuse
    # A surface that is shown unlit has its colour as emitted light.
    if colour is None or (isinstance(colour, tuple) and not any(colour[:3])):
        colour = effect.emission or colour
    if not isinstance(colour, collada.material.Map):
        return Material(colour, **properties)
    modes = (colour.sampler.xmlnode.findtext(f".//{{*}}wrap_{axis}", "").strip() for axis in "st")
    properties["wrap"] = tuple(_WRAPS.get(mode, "repeat") for mode in modes)
    return Material(baseColorTexture=image(colour.sampler.surface.image.path or ""), **properties)


def _find_image(path: Path, uri: str) -> Path | None:
    return find_side_file(path.parent, unquote(uri.strip().removeprefix("file://")))
