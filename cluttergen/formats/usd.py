"""OpenUSD in its text form: a file for each object, and scenes that refer to those. It needs no USD library."""

import re
from typing import Any

import numpy as np

from cluttergen.assets import supports
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import DEFAULT_FRICTION, GRAVITY
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.assets.sources import convex_hull, principal_axes
from cluttergen.config import Physics
from cluttergen.formats.asset_files import AssetFiles
from cluttergen.formats.visual_files import texture_name
from cluttergen.graphics.visual_mesh import Submesh, VisualMesh
from cluttergen.task.region import Scene
from common.geometry.colours import srgb_to_linear

_HEAD = '#usda 1.0\n(\n    defaultPrim = "{}"\n    kilogramsPerUnit = 1\n    metersPerUnit = 1\n    upAxis = "Z"\n)\n\n'
_BINDING = "MaterialBindingAPI"

Lines = list[str]


def usd_files(item: ObjectAsset, asset: AssetFiles, look: VisualMesh, physics: Physics) -> dict[str, bytes]:
    """More files for an item's folder: its textures, and one rigid body in the source's frame. A support is static."""
    source_from_body, files, content = asset.body_from_source.inverse(), {}, []
    if item.mass_kg:
        moments, axes = principal_axes(item.inertia)
        content += [
            f"float physics:mass = {item.mass_kg:.7g}",
            f"point3f physics:centerOfMass = {_tuple(source_from_body.position)}",
            f"float3 physics:diagonalInertia = {_tuple(moments)}",
            f"quatf physics:principalAxes = {_quaternion(source_from_body.then(Pose((0, 0, 0), tuple(axes))))}",
        ]
    for index, part in enumerate(look.parts):
        content += _visual(f"visual_{index}", part)
        if part.texture:
            files[texture_name(f"visual_{index}", part)] = part.texture
    frictions = [friction.get("lateral_friction", DEFAULT_FRICTION) for friction in item.hull_frictions(physics)]
    materials = {friction: f"friction_{index}" for index, friction in enumerate(dict.fromkeys(frictions))}
    for friction, name in materials.items():
        content += _physics_material(name, friction)
    for index, (hull, friction) in enumerate(zip(map(convex_hull, item.hulls(physics)), frictions, strict=True)):
        shape = [
            *_triangles(source_from_body.apply(hull.vertices), hull.faces),
            'uniform token purpose = "guide"',
            'uniform token physics:approximation = "convexHull"',
            f"rel material:binding:physics = </Body/{materials[friction]}>",
        ]
        schemas = _schemas("PhysicsCollisionAPI", "PhysicsMeshCollisionAPI", _BINDING)
        content += _prim("Mesh", f"collision_{index}", shape, schemas)
    schemas = _schemas("PhysicsRigidBodyAPI", "PhysicsMassAPI") if item.mass_kg else []
    return files | {f"{physics}.usd": _layer("Body", content, schemas)}


def usd_bytes(scene: Scene, physics: Physics, asset_files: dict[ObjectAsset, AssetFiles]) -> bytes:
    """A prim for each object, with the scene file's pose, and its name as `displayName`."""

    def placed(name: str, item: ObjectAsset, world_from_body: Pose) -> Lines:
        pose = world_from_body.then(asset_files[item].body_from_source)
        transform = [
            f"double3 xformOp:translate = {_tuple(pose.position)}",
            f"quatd xformOp:orient = {_quaternion(pose)}",
            'uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:orient"]',
        ]
        reference = f"prepend references = @./{asset_files[item].folder}/{physics}.usd@"
        return _prim("Xform", name, transform, [f"displayName = {_string(item.name)}", reference])

    gravity = ["vector3f physics:gravityDirection = (0, 0, -1)", f"float physics:gravityMagnitude = {GRAVITY}"]
    content, shape = [], scene.support.shape
    content += _table(scene.support.half_extents) if shape is None else placed("support", shape, AT_ORIGIN)
    for index, (item, pose) in enumerate(scene.placed):
        content += placed(f"object_{index}_{re.sub('[^A-Za-z0-9]+', '_', item.name)}", item, pose)
    return _layer("World", content) + "\n".join([*_prim("PhysicsScene", "physics", gravity), ""]).encode()


def _table(half_extents: tuple[float, ...]) -> Lines:
    cube = [
        "double size = 2",
        "float3[] extent = [(-1, -1, -1), (1, 1, 1)]",
        f"double3 xformOp:translate = {_tuple((0, 0, half_extents[2]))}",
        f"double3 xformOp:scale = {_tuple(half_extents)}",
        'uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:scale"]',
        "rel material:binding = </World/support_material>",
        "rel material:binding:physics = </World/support_friction>",
    ]
    colour = f"color3f inputs:diffuseColor = {_tuple(srgb_to_linear(supports.COLOUR))}"
    return [
        *_prim("Cube", "support", cube, _schemas("PhysicsCollisionAPI", _BINDING)),
        *_material("/World/support_material", colour),
        *_physics_material("support_friction", DEFAULT_FRICTION),
    ]


def _visual(name: str, part: Submesh) -> Lines:
    path, by_vertex = f"/Body/{name}_material", ' (interpolation = "vertex")'
    mesh = [
        *_triangles(part.vertices, part.faces),
        f"normal3f[] normals = {_array(part.normals, '%.4f')}{by_vertex}",
        "uniform bool doubleSided = 1",
        f"rel material:binding = <{path}>",
    ]
    colour, shaders = f"color3f inputs:diffuseColor.connect = <{path}/colour.outputs:", []
    if part.uv is not None:
        mesh.append(f"texCoord2f[] primvars:st = {_array(part.uv)}{by_vertex}")
        image = [
            f"asset inputs:file = @./{texture_name(name, part)}@",
            'token inputs:sourceColorSpace = "sRGB"',
            f"float2 inputs:st.connect = <{path}/st.outputs:result>",
            *(f'token inputs:wrap{axis} = "repeat"' for axis in "ST"),
            "float3 outputs:rgb",
        ]
        colour, shaders = colour + "rgb>", [*_shader("colour", "UsdUVTexture", image), *_reader("st", "st", "float2")]
    elif part.has_vertex_colours:
        mesh.append(f"color3f[] primvars:displayColor = {_array(srgb_to_linear(part.vertex_colours))}{by_vertex}")
        colour, shaders = colour + "result>", _reader("colour", "displayColor", "float3")
    else:
        mesh.append(f"color3f[] primvars:displayColor = [{_tuple(srgb_to_linear(part.colour))}]")
        colour = f"color3f inputs:diffuseColor = {_tuple(srgb_to_linear(part.colour))}"
    return [*_prim("Mesh", name, mesh, _schemas(_BINDING)), *_material(path, colour, *shaders)]


def _material(path: str, colour: str, *shaders: str) -> Lines:
    surface = _shader("surface", "UsdPreviewSurface", [colour, "token outputs:surface"])
    output = f"token outputs:surface.connect = <{path}/surface.outputs:surface>"
    return _prim("Material", path.rpartition("/")[2], [output, *surface, *shaders])


def _physics_material(name: str, friction: float) -> Lines:
    values = [f"float physics:{kind}Friction = {friction:.7g}" for kind in ("static", "dynamic")]
    return _prim("Material", name, values, _schemas("PhysicsMaterialAPI"))


def _reader(name: str, primvar: str, kind: str) -> Lines:
    return _shader(name, f"UsdPrimvarReader_{kind}", [f'string inputs:varname = "{primvar}"', f"{kind} outputs:result"])


def _shader(name: str, kind: str, content: Lines) -> Lines:
    return _prim("Shader", name, [f'uniform token info:id = "{kind}"', *content])


def _triangles(vertices: np.ndarray, faces: np.ndarray) -> Lines:
    return [
        f"float3[] extent = {_array(np.array([vertices.min(0), vertices.max(0)]))}",
        f"point3f[] points = {_array(vertices)}",
        f"int[] faceVertexCounts = {[3] * len(faces)}",
        f"int[] faceVertexIndices = {faces.ravel().tolist()}",
        'uniform token subdivisionScheme = "none"',
    ]


def _layer(root: str, content: Lines, metadata: Lines | None = None) -> bytes:
    return (_HEAD.format(root) + "\n".join(_prim("Xform", root, content, metadata)) + "\n").encode(errors="replace")


def _prim(kind: str, name: str, content: Lines, metadata: Lines | None = None) -> Lines:
    head = f'def {kind} "{name}"'
    opening = [f"{head} (", *(f"    {line}" for line in metadata), ")"] if metadata else [head]
    return [*opening, "{", *(f"    {line}" for line in content), "}"]


def _schemas(*names: str) -> Lines:
    return [f"prepend apiSchemas = [{', '.join(map(_string, names))}]"]


def _string(text: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):03o}", text) + '"'


def _quaternion(pose: Pose) -> str:
    return _tuple(np.roll(pose.quaternion_xyzw, 1))


def _tuple(numbers: Any) -> str:
    return f"({', '.join(f'{number:.9g}' for number in numbers)})"


def _array(rows: np.ndarray, layout: str = "%.6f") -> str:
    row = f"({', '.join([layout] * rows.shape[1])})"
    return f"[{', '.join([row] * len(rows))}]" % tuple(rows.ravel().tolist())
