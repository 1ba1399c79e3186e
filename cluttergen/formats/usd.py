"""OpenUSD in its text form: a file for each object, and scenes that refer to those."""

import re
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics, UsdShade

from cluttergen.assets import supports
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.physics import DEFAULT_FRICTION, GRAVITY
from cluttergen.assets.poses import AT_ORIGIN, Pose
from cluttergen.assets.sources import principal_axes
from cluttergen.formats.asset_files import AssetFiles
from cluttergen.formats.colliders import Colliders
from cluttergen.formats.visual_files import texture_name
from cluttergen.graphics.visual_mesh import Submesh, VisualMesh
from cluttergen.task.region import Scene
from common.geometry.colours import srgb_to_linear

_TYPES = Sdf.ValueTypeNames


def usd_files(item: ObjectAsset, visual: VisualMesh, colliders: Colliders) -> dict[str, bytes]:
    """More files for an item's folder: its textures, and one rigid body in the source's frame. A support is static."""
    stage, source_from_body, files = _new_stage("/Body"), item.source_pose.inverse(), {}
    if item.mass_kg:
        UsdPhysics.RigidBodyAPI.Apply(stage.GetDefaultPrim())
        mass, (moments, axes) = UsdPhysics.MassAPI.Apply(stage.GetDefaultPrim()), principal_axes(item.inertia)
        frame = source_from_body.then(AT_ORIGIN._replace(quaternion_xyzw=tuple(axes)))
        mass.CreateMassAttr(item.mass_kg)
        mass.CreateCenterOfMassAttr(frame.position)
        mass.CreateDiagonalInertiaAttr(tuple(moments))
        mass.CreatePrincipalAxesAttr(Gf.Quatf(_quaternion(frame)))
    for index, part in enumerate(visual.parts):
        _add_visual(stage, f"visual_{index}", part)
        if part.texture:
            files[texture_name(f"visual_{index}", part)] = part.texture
    frictions = [
        friction.get("lateral_friction", DEFAULT_FRICTION) for friction in item.hull_frictions(colliders.physics)
    ]
    for index, (hull, friction) in enumerate(zip(colliders.hulls(item), frictions, strict=True)):
        mesh = _add_mesh(stage, f"/Body/collision_{index}", source_from_body.apply(hull.vertices), hull.faces)
        mesh.CreatePurposeAttr(UsdGeom.Tokens.guide)
        UsdPhysics.MeshCollisionAPI.Apply(mesh.GetPrim()).CreateApproximationAttr(UsdPhysics.Tokens.convexHull)
        _make_collider(mesh.GetPrim(), f"/Body/friction_{frictions.index(friction)}", friction)
    return files | {f"{colliders.name}.usd": _text(stage)}


def usd_bytes(scene: Scene, colliders: Colliders, asset_files: dict[ObjectAsset, AssetFiles]) -> bytes:
    """A prim for each object, with the scene file's pose, and its name as `displayName`."""
    # The objects' files are not beside a stage in memory, so references go into the layer after it is closed.
    stage, references = _new_stage("/World"), {}
    # Outside the default prim, so that a stage that refers to several scenes does not get several.
    physics = UsdPhysics.Scene.Define(stage, "/physics")
    physics.CreateGravityDirectionAttr((0, 0, -1))
    physics.CreateGravityMagnitudeAttr(GRAVITY)

    def add(name: str, item: ObjectAsset, world_from_body: Pose) -> None:
        xform, pose = UsdGeom.Xform.Define(stage, f"/World/{name}"), world_from_body.then(item.source_pose)
        xform.GetPrim().SetMetadata("displayName", item.name)
        xform.AddTranslateOp().Set(pose.position)
        xform.AddOrientOp(UsdGeom.XformOp.PrecisionDouble).Set(_quaternion(pose))
        references[xform.GetPath()] = f"./{asset_files[item].folder}/{colliders.name}.usd"

    if scene.support.shape is None:
        _add_table(stage, scene.support.half_extents)
    else:
        add("support", scene.support.shape, AT_ORIGIN)
    for index, (item, pose) in enumerate(scene.placed):
        add(f"object_{index}_{re.sub('[^A-Za-z0-9]+', '_', item.name)}", item, pose)
    layer = Sdf.Layer.CreateAnonymous(".usda")
    layer.TransferContent(stage.GetRootLayer())
    for path, file in references.items():
        layer.GetPrimAtPath(path).referenceList.Prepend(Sdf.Reference(file))
    return layer.ExportToString().encode()


def _new_stage(root: str) -> Usd.Stage:
    stage = Usd.Stage.CreateInMemory()
    stage.SetDefaultPrim(UsdGeom.Xform.Define(stage, root).GetPrim())
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdPhysics.SetStageKilogramsPerUnit(stage, 1)
    return stage


def _add_table(stage: Usd.Stage, half_extents: tuple[float, ...]) -> None:
    cube = UsdGeom.Cube.Define(stage, "/World/support")
    cube.CreateSizeAttr(2)
    cube.CreateExtentAttr([(-1, -1, -1), (1, 1, 1)])
    cube.AddTranslateOp().Set((0, 0, half_extents[2]))
    cube.AddScaleOp(UsdGeom.XformOp.PrecisionDouble).Set(tuple(half_extents))
    _add_surface(cube.GetPrim()).CreateInput("diffuseColor", _TYPES.Color3f).Set(_linear(supports.COLOUR))
    _make_collider(cube.GetPrim(), "/World/support_friction", DEFAULT_FRICTION)


def _add_visual(stage: Usd.Stage, name: str, part: Submesh) -> None:
    mesh = _add_mesh(stage, f"/Body/{name}", part.vertices, part.faces)
    mesh.CreateNormalsAttr(part.normals)
    mesh.SetNormalsInterpolation(UsdGeom.Tokens.vertex)
    mesh.CreateDoubleSidedAttr(part.is_double_sided)
    surface = _add_surface(mesh.GetPrim())
    for key, value in (("metallic", part.metallic), ("roughness", part.roughness)):
        if value is not None:
            surface.CreateInput(key, _TYPES.Float).Set(float(value))
    colour, material = surface.CreateInput("diffuseColor", _TYPES.Color3f), surface.GetPrim().GetParent()
    if part.uv is not None:
        UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("st", _TYPES.TexCoord2fArray, UsdGeom.Tokens.vertex).Set(part.uv)
        image = _add_shader(material, "colour", "UsdUVTexture")
        image.CreateInput("file", _TYPES.Asset).Set(f"./{texture_name(name, part)}")
        for key, token in (("sourceColorSpace", "sRGB"), ("wrapS", "repeat"), ("wrapT", "repeat")):
            image.CreateInput(key, _TYPES.Token).Set(token)
        image.CreateInput("st", _TYPES.Float2).ConnectToSource(_add_reader(material, "st", _TYPES.Float2))
        colour.ConnectToSource(image.CreateOutput("rgb", _TYPES.Float3))
    elif part.has_vertex_colours:
        mesh.CreateDisplayColorPrimvar(UsdGeom.Tokens.vertex).Set(srgb_to_linear(part.vertex_colours))
        colour.ConnectToSource(_add_reader(material, "displayColor", _TYPES.Float3))
    else:
        mesh.CreateDisplayColorAttr([_linear(part.colour)])
        colour.Set(_linear(part.colour))


def _add_mesh(stage: Usd.Stage, path: str, vertices: np.ndarray, faces: np.ndarray) -> UsdGeom.Mesh:
    mesh = UsdGeom.Mesh.Define(stage, path)
    mesh.CreatePointsAttr(np.array(vertices, np.float32))
    mesh.CreateExtentAttr(np.array([vertices.min(0), vertices.max(0)], np.float32))
    mesh.CreateFaceVertexCountsAttr([3] * len(faces))
    mesh.CreateFaceVertexIndicesAttr(faces.ravel().tolist())
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    return mesh


def _make_collider(prim: Usd.Prim, material_path: str, friction: float) -> None:
    UsdPhysics.CollisionAPI.Apply(prim)
    material = UsdShade.Material.Define(prim.GetStage(), material_path)
    physics = UsdPhysics.MaterialAPI.Apply(material.GetPrim())
    physics.CreateStaticFrictionAttr(friction)
    physics.CreateDynamicFrictionAttr(friction)
    UsdShade.MaterialBindingAPI.Apply(prim).Bind(material, materialPurpose="physics")


def _add_surface(prim: Usd.Prim) -> UsdShade.Shader:
    """Bind a new material to the prim, and return its surface shader."""
    material = UsdShade.Material.Define(prim.GetStage(), f"{prim.GetPath()}_material")
    surface = _add_shader(material.GetPrim(), "surface", "UsdPreviewSurface")
    material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", _TYPES.Token))
    UsdShade.MaterialBindingAPI.Apply(prim).Bind(material)
    return surface


def _add_reader(material: Usd.Prim, primvar: str, kind: Sdf.ValueTypeName) -> UsdShade.Output:
    reader = _add_shader(material, primvar, f"UsdPrimvarReader_{kind}")
    reader.CreateInput("varname", _TYPES.String).Set(primvar)
    return reader.CreateOutput("result", kind)


def _add_shader(material: Usd.Prim, name: str, kind: str) -> UsdShade.Shader:
    shader = UsdShade.Shader.Define(material.GetStage(), material.GetPath().AppendChild(name))
    shader.CreateIdAttr(kind)
    return shader


def _quaternion(pose: Pose) -> Gf.Quatd:
    return Gf.Quatd(*np.roll(pose.quaternion_xyzw, 1).tolist())


def _linear(colour: Any) -> tuple[float, ...]:
    return tuple(srgb_to_linear(colour).tolist())


def _text(stage: Usd.Stage) -> bytes:
    return stage.GetRootLayer().ExportToString().encode()
