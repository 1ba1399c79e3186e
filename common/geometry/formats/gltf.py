"""glTF 2 and GLB: the default scene, in its rest pose.

trimesh drops triangle fans, and both it and Assimp misread the quantized positions that gltfpack writes by default.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from common.geometry.colours import linear_to_srgb
from common.geometry.formats.gltf_buffers import Buffers, Json
from common.geometry.materials import FAINT_ALPHA, Material, Wrap
from common.geometry.mesh_files import open_image
from common.geometry.model import MeshError, Model, Surface, check_counts, check_precision, make_piece
from common.geometry.polygons import fan, strip

_TRIANGLES, _STRIP, _FAN = 4, 5, 6
_DRACO, _INSTANCING = "KHR_draco_mesh_compression", "EXT_mesh_gpu_instancing"
_SHAPE_EXTENSIONS = (_DRACO, _INSTANCING, "KHR_mesh_quantization", "EXT_meshopt_compression", "KHR_meshopt_compression")
_APPEARANCE_EXTENSIONS = ("materials", "texture", "lights", "techniques")
_WRAPS: dict[int | None, Wrap] = {33071: "clamp", 33648: "mirror"}


def read(path: Path, content: bytes) -> Model:
    """Read one piece for each node that has a mesh, and for each of its instances."""
    buffers = Buffers(path, content)
    document = buffers.document
    for name in document.get("extensionsRequired", []):
        if name not in _SHAPE_EXTENSIONS and name.split("_")[1] not in _APPEARANCE_EXTENSIONS:
            raise MeshError(f"needs the glTF extension {name}; export it without that")
    placed = _place_nodes(document)
    drawn = [(node, pose) for index, pose in placed if "mesh" in (node := document["nodes"][index])]
    copies = [_count_instances(document, node) for node, _ in drawn]
    faces = functools.cache(lambda mesh: sum(_count_faces(document, one) for one in _primitives(document, mesh)))
    check_counts(sum(count * faces(node["mesh"]) for (node, _), count in zip(drawn, copies, strict=True)), sum(copies))

    image = functools.cache(lambda index: _image(buffers, index))
    material = functools.cache(lambda index: _material(document, index, image))
    pieces, poses = [], dict(placed)
    for node, pose in drawn:
        surfaces = [_surface(buffers, node, one, poses, material) for one in _primitives(document, node["mesh"])]
        # A skin's joints place its vertices, whatever its node's own pose.
        pose = np.eye(4) if "skin" in node else pose
        pieces += [make_piece(surfaces, pose @ instance) for instance in _instances(buffers, node)]
    # Last first, since stored scene folders know a pool by its vertices in that order.
    return Model(pieces[::-1], 1.0, "y")


def side_files(path: Path, content: bytes) -> list[Path | None]:
    buffers = Buffers(path, content)
    entries = [*buffers.document.get("buffers", []), *buffers.document.get("images", [])]
    return [buffers.file(entry["uri"]) for entry in entries if "uri" in entry]


def _place_nodes(document: Json) -> list[tuple[int, np.ndarray]]:
    """Each node of the default scene with its pose [4, 4]. A file with no scene shows all that it has."""
    nodes = document.setdefault("nodes", [{"mesh": index} for index in range(len(document.get("meshes", [])))])
    check_counts(0, len(nodes))
    if document.get("scenes"):
        roots = document["scenes"][document.get("scene", 0)].get("nodes", [])
    else:
        roots = sorted(set(range(len(nodes))) - {child for node in nodes for child in node.get("children", [])})
    placed: list[tuple[int, np.ndarray]] = []
    waiting = [(root, np.eye(4)) for root in reversed(roots)]
    while waiting:
        index, pose = waiting.pop()
        pose = pose @ _pose(nodes[index])
        placed.append((index, pose))
        waiting += [(child, pose) for child in reversed(nodes[index].get("children", []))]
        check_counts(0, len(placed) + len(waiting))
    return placed


def _pose(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    pose = np.diag([*node.get("scale", (1, 1, 1)), 1.0])
    if "rotation" in node:
        pose[:3, :3] = Rotation.from_quat(node["rotation"]).as_matrix() @ pose[:3, :3]
    pose[:3, 3] = node.get("translation", 0)
    return pose


def _instance_attributes(node: Json) -> dict[str, int]:
    return node.get("extensions", {}).get(_INSTANCING, {}).get("attributes", {})


def _count_instances(document: Json, node: Json) -> int:
    return max((document["accessors"][index]["count"] for index in _instance_attributes(node).values()), default=1)


def _instances(buffers: Buffers, node: Json) -> list[np.ndarray]:
    columns = {name.lower(): buffers.accessor(index).tolist() for name, index in _instance_attributes(node).items()}
    count = _count_instances(buffers.document, node)
    return [_pose({name: column[row] for name, column in columns.items()}) for row in range(count)]


def _primitives(document: Json, mesh: int) -> list[Json]:
    """A mesh's primitives, without its points and lines."""
    primitives = document["meshes"][mesh]["primitives"]
    return [one for one in primitives if one.get("mode", _TRIANGLES) >= _TRIANGLES and "POSITION" in one["attributes"]]


def _count_faces(document: Json, primitive: Json) -> int:
    corners = document["accessors"][primitive.get("indices", primitive["attributes"]["POSITION"])]["count"]
    return corners // 3 if primitive.get("mode", _TRIANGLES) == _TRIANGLES else corners - 2


def _surface(
    buffers: Buffers, node: Json, primitive: Json, poses: dict[int, np.ndarray], material: Callable[[int], Material]
) -> Surface:
    document = buffers.document
    attributes, indices = buffers.primitive(primitive)
    mode = _TRIANGLES if _DRACO in primitive.get("extensions", {}) else primitive.get("mode", _TRIANGLES)
    faces = indices.reshape(-1, 3) if mode == _TRIANGLES else {_STRIP: strip, _FAN: fan}[mode](indices)
    vertices = attributes["POSITION"]
    check_precision(vertices)
    weights = node.get("weights", document["meshes"][node["mesh"]].get("weights", []))
    for weight, target in zip(weights, primitive.get("targets", []), strict=False):
        if weight and "POSITION" in target:
            vertices = vertices + float(weight) * buffers.accessor(target["POSITION"])
    if "skin" in node:
        vertices = _skinned(buffers, document["skins"][node["skin"]], poses, vertices, attributes)

    stated = _metallic_roughness(document["materials"][primitive["material"]]) if "material" in primitive else {}
    uv = _uv(attributes, stated.get("baseColorTexture") or stated.get("metallicRoughnessTexture", {}))
    colours = attributes.get("COLOR_0")
    if colours is not None:
        colours = linear_to_srgb(colours[:, :3] * stated.get("baseColorFactor", (1, 1, 1))[:3])
    spots, tints = (None if values is None else (values, faces) for values in (uv, colours))
    surface = Surface.from_corners((vertices, faces), spots, tints, None)
    return replace(surface, material=material(primitive["material"])) if "material" in primitive else surface


def _skinned(
    buffers: Buffers, skin: Json, poses: dict[int, np.ndarray], vertices: np.ndarray, attributes: dict[str, np.ndarray]
) -> np.ndarray:
    joints = np.array([poses.get(joint, np.eye(4)) for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        joints = joints @ buffers.accessor(skin["inverseBindMatrices"]).reshape(-1, 4, 4).swapaxes(1, 2)[: len(joints)]
    moved, points = np.zeros(vertices.shape), np.column_stack([vertices, np.ones(len(vertices))])
    for name in (name for name in attributes if name.startswith("JOINTS_")):
        for rows, weights in zip(attributes[name].T, attributes[name.replace("JOINTS", "WEIGHTS")].T, strict=True):
            moved += weights[:, None] * np.einsum("vij,vj->vi", joints[rows, :3], points)
    return moved


def _uv(attributes: dict[str, np.ndarray], texture: Json) -> np.ndarray | None:
    """The UVs that the base colour's texture uses, with its transform applied and v turned to point up."""
    transform = texture.get("extensions", {}).get("KHR_texture_transform", {})
    uv = attributes.get(f"TEXCOORD_{transform.get('texCoord', texture.get('texCoord', 0))}")
    if uv is None:
        return None
    cos, sin = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    uv = (uv * transform.get("scale", (1, 1))) @ [[cos, -sin], [sin, cos]] + transform.get("offset", (0, 0))
    return uv * (1, -1) + (0, 1)


def _metallic_roughness(material: Json) -> Json:
    """The material's metallic-roughness part, or what stands for it in other kinds of material."""
    older = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
    stated = {key.replace("diffuse", "baseColor"): value for key, value in older.items() if "diffuse" in key}
    if older and "specularGlossinessTexture" not in older:
        stated |= {"metallicFactor": 0.0, "roughnessFactor": 1 - older.get("glossinessFactor", 1)}
        if _is_black(stated) and max(specular := older.get("specularFactor", (1, 1, 1))) > 0.3:
            stated |= {"metallicFactor": 1.0, "baseColorFactor": [*specular, 1]}
    stated |= material.get("pbrMetallicRoughness", {})
    # Scans that are meant to be shown unlit have their colours as emitted light, on black.
    if _is_black(stated) and any(emitted := material.get("emissiveFactor", ())):
        texture = {"baseColorTexture": material["emissiveTexture"]} if "emissiveTexture" in material else {}
        return {"baseColorFactor": [*emitted, 1]} | texture
    return stated


def _is_black(stated: Json) -> bool:
    return max(stated.get("baseColorFactor", (1,))[:3]) < 0.01


def _material(document: Json, index: int, image: Callable[[int], Image.Image | None]) -> Material:
    stated = document["materials"][index] | _metallic_roughness(document["materials"][index])
    properties = {key: stated[key] for key in ("name", "metallicFactor", "roughnessFactor") if key in stated}
    # Both default to 1, but an exporter that writes neither knows nothing of the finish.
    if stated.keys() & {"metallicFactor", "roughnessFactor", "metallicRoughnessTexture"}:
        properties = {"metallicFactor": 1.0, "roughnessFactor": 1.0} | properties
    for key in stated.keys() & {"baseColorTexture", "metallicRoughnessTexture"}:
        texture = document["textures"][stated[key]["index"]]
        sources = [each["source"] for each in (texture, *texture.get("extensions", {}).values()) if "source" in each]
        properties[key] = image(sources[0]) if sources else None
        if key == "baseColorTexture" and "sampler" in texture:
            sampler = document["samplers"][texture["sampler"]]
            properties["wrap"] = tuple(_WRAPS.get(sampler.get(axis), "repeat") for axis in ("wrapS", "wrapT"))
    cutoff = {"MASK": stated.get("alphaCutoff", 0.5), "BLEND": FAINT_ALPHA}.get(stated.get("alphaMode", ""), 0.0)
    factor = stated.get("baseColorFactor")
    colour, alpha = (linear_to_srgb(factor[:3]), factor[3]) if factor else (None, 1.0)
    return Material(colour, alpha, cutoff, has_vertex_tint=True, **properties)


def _image(buffers: Buffers, index: int) -> Image.Image | None:
    image = buffers.document["images"][index]
    if "bufferView" in image:
        return open_image(bytes(buffers.view(image["bufferView"])))
    return open_image(buffers.fetch(image["uri"]) if image["uri"].startswith("data:") else buffers.file(image["uri"]))
