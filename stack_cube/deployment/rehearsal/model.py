"""One random desk as a MuJoCo model, with the errors that owners of the arm have measured."""

from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from stack_cube.assets.arm_model import URDF_NAME, ArmModel
from stack_cube.assets.object_model import ObjectModel, Shape
from stack_cube.assets.shades import has_hue, shades_of
from stack_cube.deployment.rehearsal import textures
from stack_cube.deployment.rehearsal.desks import ROLES, Desk
from stack_cube.task.rig import Rig, RigObjects, Webcam

TIMESTEP_S = 0.0025
_SHADES = 0.08, 0.92
_ARM_COLOURS = (
    (0.92, 0.92, 0.9),
    (0.08, 0.08, 0.08),
    (0.5, 0.5, 0.52),
    (1, 0.82, 0.12),
    (1, 0.5, 0.08),
    (0.8, 0.1, 0.1),
    (0.5, 0.2, 0.7),
    (0.1, 0.3, 0.8),
    (0.1, 0.6, 0.2),
)
_HAND, _PROP, _GROUND = ({"contype": own, "conaffinity": others} for own, others in ((1, 6), (2, 7), (4, 3)))
_VISUAL = {"contype": 0, "conaffinity": 0, "mass": 0}


def build_model(
    rig: Rig, arm: ArmModel, objects: RigObjects, scales: np.ndarray, table: str, desk: Desk, rng: np.random.Generator
) -> Any:
    root = ElementTree.Element("mujoco")
    _add(root, "compiler", angle="radian", eulerseq="XYZ")
    _add(root, "option", timestep=TIMESTEP_S, integrator="implicitfast", cone="elliptic", impratio=10)
    _add(root, "statistic", extent=0.5, center=(0.22, 0, 0.05))
    visual, assets, world = (_add(root, tag) for tag in ("visual", "asset", "worldbody"))
    _add(visual, "quality", shadowsize=512, offsamples=0, numslices=12, numstacks=2, numquads=1)
    _add(visual, "map", znear=0.02, zfar=10, shadowclip=0.6)
    _add(
        visual, "headlight", ambient=[rng.uniform(0.2, 0.45)] * 3, diffuse=[rng.uniform(0.1, 0.3)] * 3, specular=[0] * 3
    )
    _add(_add(root, "default"), "geom", solref=(0.006, 1), solimp=(0.95, 0.99, 0.001), friction=(0.6, 0.002, 0.0001))
    _add_room(assets, world, rng)
    hand = _add_arm(root, assets, world, arm, _arm_colour(objects, rng), rng)
    _add_camera(world, "base", rig.cameras.base, 0.015, rng)
    board, eye = _add_camera(hand, "wrist", rig.cameras.wrist, 0.005, rng), np.array(rig.cameras.wrist.eye_m)
    _add(board, "geom", type="box", size=(0.019, 0.019, 0.005), pos=(0, 0, 0.009), material="printed", **_VISUAL)
    bracket = (0, 0, 0, *eye[:2], eye[2] + 0.014)
    _add(hand, "geom", type="box", size=(0.008, 0.008), fromto=bracket, material="printed", **_VISUAL)
    files: dict[str, bytes] = {}
    for role, own, scale in zip(ROLES, objects.both, scales, strict=True):
        if role in desk.present:
            _add_object(assets, _add(world, "body", name=role), own, scale, files, rng)
    for index, prop in enumerate(desk.props):
        body, colour = _add(world, "body", name=f"prop_{index}"), (*shades_of(prop.colour, rng.uniform(*_SHADES, 3)), 1)
        _add(body, "freejoint")
        for geom in prop.geoms:
            _add(body, "geom", rgba=colour, density=500, **geom, **_PROP)
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, "unicode"), arm.files | files)
    model.tex_data[:] = np.concatenate([textures.table(table, rng), textures.wall(rng)], None)
    return model


def _arm_colour(objects: RigObjects, rng: np.random.Generator) -> np.ndarray:
    """Any, but for that of a cube, which is known by little else."""
    colours = np.array(_ARM_COLOURS)
    for own in objects.both:
        colours = colours[~(has_hue(colours, own.colour) & own.is_cube)]
    return rng.choice(colours)


def _add_object(
    assets: ElementTree.Element,
    body: ElementTree.Element,
    own: ObjectModel,
    scale: float,
    files: dict[str, bytes],
    rng: np.random.Generator,
) -> None:
    """Its meshes are added to `files`."""

    def geometry(shape: Shape) -> dict[str, Any]:
        if not isinstance(shape, bytes):
            return {"type": "box", "pos": scale * np.array(shape[0]), "size": scale * np.array(shape[1])}
        files[name := f"part_{len(files)}.obj"] = shape
        _add(
            assets,
            "mesh",
            name=name,
            file=name,
            scale=[scale] * 3,
            inertia="convex" if shape in own.collisions else "shell",
        )
        return {"type": "mesh", "mesh": name}

    draws, density = rng.uniform(*_SHADES, 3), own.density_kg_m3 * rng.uniform(0.5, 1.5) / scale**3
    physics = {"density": density, "friction": own.friction[0] * rng.uniform(0.6, 1.2), "condim": 4, "group": 4}
    if own.collisions:
        _add(body, "freejoint", name=body.get("name"))
    for shape in own.collisions:
        _add(body, "geom", **geometry(shape), **physics, **_PROP)
    for colour, shape in own.visuals:
        # MuJoCo refuses a mesh of one triangle.
        if not isinstance(shape, bytes) or shape.count(b"v ") > 3:
            _add(body, "geom", rgba=(*shades_of(colour, draws), 1), **geometry(shape), **_VISUAL)


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    return ElementTree.SubElement(
        parent, tag, {name: " ".join(map(str, np.ravel(value))) for name, value in attributes.items()}
    )


def _add_room(assets: ElementTree.Element, world: ElementTree.Element, rng: np.random.Generator) -> None:
    for name, repeats in (("table", rng.uniform(2, 4)), ("wall", 1.5)):
        _add(assets, "texture", name=name, type="2d", builtin="flat", width=textures.SIDE, height=textures.SIDE)
        _add(assets, "material", name=name, texture=name, texrepeat=[repeats] * 2, specular=rng.uniform(0, 0.3))
    half_x, half_y = rng.uniform(0.3, 0.5), rng.uniform(0.25, 0.6)
    top = {"size": (half_x, half_y, 1), "pos": (half_x - rng.uniform(0.05, 0.2), 0, 0)}
    _add(world, "geom", type="plane", material="table", **top, **_GROUND)
    for facing in np.array([(1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 0.6)]):
        _add(
            world, "geom", type="plane", size=(1.2, 1.2, 3), pos=-1.2 * facing, zaxis=facing, material="wall", **_VISUAL
        )
    for side in (-1, 1):
        radius, height, colour = rng.uniform(0.015, 0.04), rng.uniform(0.005, 0.05), (*rng.uniform(0.1, 0.9, 3), 1)
        place, shape = (rng.uniform(0, 0.2), side * rng.uniform(0.17, 0.22), height), rng.choice(["cylinder", "box"])
        _add(world, "geom", type=shape, size=(radius, height, height), pos=place, rgba=colour, **_VISUAL)
    towards = np.array([*rng.uniform(-0.8, 0.8, 2), 1])
    lamp = {"diffuse": rng.uniform(0.35, 0.75) * rng.uniform(0.88, 1, 3), "specular": [0.2] * 3}
    _add(world, "light", directional="true", pos=(0.22, 0, 0) + 0.5 * towards, dir=-towards, **lamp)


def _add_arm(
    root: ElementTree.Element,
    assets: ElementTree.Element,
    world: ElementTree.Element,
    arm: ArmModel,
    colour: np.ndarray,
    rng: np.random.Generator,
) -> ElementTree.Element:
    """Add the links, each joint with a second one in series for its gears' backlash. Returns the hand."""
    urdf: Any = ElementTree.fromstring(arm.files[URDF_NAME])
    _add(assets, "material", name="printed", rgba=(*colour, 1), specular=0.3)
    _add(assets, "material", name="servo", rgba=(0.1, 0.1, 0.1, 1))
    actuators, gain, hands = _add(root, "actuator"), rng.uniform(8.9, 17.8), []
    joints = {joint.find("child").get("link"): joint for joint in urdf.findall("joint")}

    def add_link(parent: ElementTree.Element, link: Any) -> None:
        joint = joints.get(link.get("name"))
        body = _add(parent, "body", name=link.get("name"), **_origin(joint))
        _add_shapes(assets, body, link)
        if joint is not None and joint.get("type") == "revolute":
            name, axis, limit = joint.get("name"), joint.find("axis").get("xyz"), joint.find("limit").attrib
            servo = {"damping": 0.6, "armature": 0.028, "frictionloss": 0.052}
            _add(body, "joint", name=name, axis=axis, range=(limit["lower"], limit["upper"]), **servo)
            play = np.radians(rng.uniform(0.8, 1.3)) / 2
            gears = {"damping": 0.01, "armature": 0.002, "solreflimit": (0.005, 1), "solimplimit": (0.99, 0.999, 0.001)}
            _add(body, "joint", name=f"{name}_backlash", axis=axis, range=(-play, play), **gears)
            torque = rng.uniform(1.5, 1.7) if name == "gripper" else rng.uniform(2.94, 3.35)
            _add(actuators, "position", name=name, joint=name, kp=gain, forcerange=(-torque, torque))
            hands.extend([body] * (name == "wrist_roll"))
        for child in urdf.findall("link"):
            if child.get("name") in joints and joints[child.get("name")].find("parent").get("link") == link.get("name"):
                add_link(body, child)

    add_link(world, next(link for link in urdf.findall("link") if link.get("name") not in joints))
    return hands[0]


def _add_shapes(assets: ElementTree.Element, body: ElementTree.Element, link: Any) -> None:
    if (inertial := link.find("inertial")) is not None:
        moments = [max(float(inertial.find("inertia").get(axis)), 1e-9) for axis in ("ixx", "iyy", "izz")]
        _add(body, "inertial", mass=inertial.find("mass").get("value"), diaginertia=moments, **_origin(inertial))
    for shape in link.findall("visual") + link.findall("collision"):
        file = shape.find("geometry/mesh").get("filename")
        _add(assets, "mesh", name=file, file=file, inertia="shell")
        if shape.tag == "collision":
            _add(body, "geom", type="mesh", mesh=file, group=3, **_HAND)
        else:
            is_dark = max(map(float, shape.find("material/color").get("rgba").split()[:3])) < 0.4
            _add(body, "geom", type="mesh", mesh=file, material="servo" if is_dark else "printed", **_VISUAL)


def _origin(element: Any) -> dict[str, str]:
    origin = {} if element is None or element.find("origin") is None else element.find("origin").attrib
    return {"pos": origin.get("xyz", "0 0 0"), "euler": origin.get("rpy", "0 0 0")}


def _add_camera(
    parent: ElementTree.Element, name: str, camera: Webcam, error_m: float, rng: np.random.Generator
) -> ElementTree.Element:
    """Add a body with the camera, as a ruler would place it. MuJoCo's cameras look along -z, with y up."""
    back = np.subtract(camera.eye_m, camera.target_m)
    right = np.cross(camera.up, back)
    axes = Rotation.from_rotvec(rng.uniform(-3, 3, 3), degrees=True).apply([right, np.cross(back, right)])
    body = _add(parent, "body", pos=camera.eye_m + rng.uniform(-error_m, error_m, 3), xyaxes=axes)
    _add(body, "camera", name=name, fovy=camera.fov_deg + rng.uniform(-8, 8))
    return body
