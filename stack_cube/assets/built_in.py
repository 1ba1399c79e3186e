"""Our own simple model of the SO-101.

The joint frames, limits and masses are those that TheRobotStudio publishes for the arm. Shapes are in millimetres.
"""

import functools
import itertools
import math
from xml.etree import ElementTree

import numpy as np
import trimesh

from common.geometry.meshes import join
from stack_cube.assets.arm_model import ArmModel, Colour, assemble

_QUARTER = math.pi / 2

# name: child link, position in m, roll-pitch-yaw, limits
_JOINTS = {
    "shoulder_pan": ("shoulder_link", (0.0388353, 0, 0.0624), (math.pi, 0, math.pi), (-1.91986, 1.91986)),
    "shoulder_lift": (
        "upper_arm_link",
        (-0.0303992, -0.0182778, -0.0542),
        (-_QUARTER, -_QUARTER, 0),
        (-1.74533, 1.74533),
    ),
    "elbow_flex": ("lower_arm_link", (-0.11257, -0.028, 0), (0, 0, _QUARTER), (-1.69, 1.69)),
    "wrist_flex": ("wrist_link", (-0.1349, 0.0052, 0), (0, 0, -_QUARTER), (-1.65806, 1.65806)),
    "wrist_roll": ("gripper_link", (0, -0.0611, 0.0181), (_QUARTER, 0.0486795, math.pi), (-2.74385, 2.84121)),
    "gripper": ("moving_jaw_so101_v1_link", (0.0202, 0.0188, -0.0234), (_QUARTER, 0, 0), (-0.174533, 1.74533)),
}

# link: mass in kg, centre of mass in mm, moments of inertia in g·cm²
_MASSES = {
    "base_link": (0.147, (13.7, 0, 33.5), (1147, 1361, 1304)),
    "shoulder_link": (0.1, (-30.8, 0, -25.3), (838, 810, 240)),
    "upper_arm_link": (0.103, (-89.8, -8.4, 18.4), (408, 1473, 1425)),
    "lower_arm_link": (0.104, (-98.1, 3.2, 18.3), (287, 1598, 1453)),
    "wrist_link": (0.079, (-0.1, -38.6, 28.1), (368, 254, 210)),
    "gripper_link": (0.087, (0.2, 0.2, -25.2), (275, 434, 345)),
    "moving_jaw_so101_v1_link": (0.012, (-1.6, -30, 19.3), (66, 19, 53)),
}

_PRINTED: Colour = (1.0, 0.82, 0.12)
_SERVO: Colour = (0.1, 0.1, 0.1)

# A finger's cross-sections from root to tip: the place along it, its inner face, its outer face and its half width.
_FIXED_FINGER = [
    (-36, -15, -35, 14),
    (-60, -13.3, -29, 9),
    (-80, -11.6, -21.8, 7.5),
    (-95, -7.9, -16.3, 5.7),
    (-104.4, -7.9, -12.5, 3),
]
_MOVING_FINGER = [
    (-20, -10, 8, 11),
    (-40, -8.3, 5.8, 8.7),
    (-60, -8.3, 3.5, 7.3),
    (-73, -12.3, -2.9, 5.5),
    (-82, -12.3, -7.3, 2.8),
]
_JAW_MIDDLE = 18.9


@functools.cache
def built_in_arm() -> ArmModel:
    fixed = _finger([[(x, y, z) for x in faces for y in (-half, half)] for z, *faces, half in _FIXED_FINGER])
    moving = _finger(
        [[(x, y, _JAW_MIDDLE + z) for x in faces for z in (-half, half)] for y, *faces, half in _MOVING_FINGER]
    )
    hand_servo = _box((-15, 30.4), (-19.3, 20.3), (-35.8, -11))
    palm = [_box((-35, 30), (-24, 24), (-11, 0)), _box((-35, -15), (-20, 20), (-36, -11))]
    printed = {
        "base_link": [
            _box((-22, 62), (12, 50), (-2.4, 15)),
            _box((-22, 62), (-50, -12), (-2.4, 15)),
            _box((-30, 18), (-24, 24), (0, 69)),
        ],
        "shoulder_link": [
            _box((-50, -13), (-25, 26), (-38, -10)),
            _box((-47, -19), (-22, 22), (-10, 46)),
            *_fork((-19, 0), (-9, 0), (37, 46)),
        ],
        "upper_arm_link": [
            *_fork((-72, 0), (-13, -2), (39, 52)),
            _box((-100, -55), (-12, 12), (-6, 44)),
            _box((-130, -100), (-12.5, 12), (-6, 44)),
        ],
        "lower_arm_link": [
            *_fork((-72, 0), (-12, -2), (39, 52)),
            _box((-92, -55), (-12, 12), (-5, 44)),
            _box((-119, -91), (-15, 22), (-8, 48)),
        ],
        "wrist_link": [
            _box((-15.5, 15.5), (-58, -22), (0, 53)),
            _box((-12, 12), (-24, 0), (-9, 0)),
            _box((-12, 12), (-24, 0), (37, 45)),
            _disc(12, (-9, 0)),
            _disc(12, (37, 45)),
        ],
        "gripper_link": [*palm, *fixed],
        "moving_jaw_so101_v1_link": [
            _box((-10, 8.5), (-21, -14), (-3, 41)),
            _box((-10, 9), (-14, 0), (-5, -0.5)),
            _box((-10, 9), (-14, 0), (39, 43)),
            _disc(10, (-5, -0.5)),
            _disc(10, (39, 43)),
            *moving,
        ],
    }
    servos = {
        "base_link": _box((3.6, 49), (-12.4, 12.4), (24.3, 63.9)),
        "shoulder_link": _box((-42.8, -18), (-19.8, 19.8), (-64.4, -19)),
        "upper_arm_link": _box((-125, -100.2), (-38.2, 7.2), (-1.5, 38.1)),
        "lower_arm_link": _box((-145.1, -99.7), (-7.2, 17.6), (-1.5, 38.1)),
        "wrist_link": _box((-12.4, 12.4), (-62.6, -23), (7.9, 53.3)),
        "gripper_link": hand_servo,
    }
    visuals: dict[str, dict[Colour, trimesh.Trimesh]] = {
        link: {_PRINTED: join(parts)} | ({_SERVO: servos[link]} if link in servos else {})
        for link, parts in printed.items()
    }
    collisions = {"gripper_link": [join([*palm, hand_servo]).convex_hull, *fixed], "moving_jaw_so101_v1_link": moving}
    return assemble(_skeleton(), visuals, collisions)


def _skeleton() -> ElementTree.Element:
    robot, add = ElementTree.Element("robot"), ElementTree.SubElement
    for name, (mass_kg, centre_mm, moments) in _MASSES.items():
        inertial = add(add(robot, "link", name=name), "inertial")
        add(inertial, "origin", xyz=_text(np.array(centre_mm) / 1000), rpy="0 0 0")
        add(inertial, "mass", value=str(mass_kg))
        diagonal = {axis: f"{moment}e-7" for axis, moment in zip(("ixx", "iyy", "izz"), moments, strict=True)}
        add(inertial, "inertia", diagonal, ixy="0", ixz="0", iyz="0")
    for parent, (name, (child, position, angles, (lower, upper))) in zip(_MASSES, _JOINTS.items(), strict=False):
        joint = add(robot, "joint", name=name, type="revolute")
        add(joint, "parent", link=parent)
        add(joint, "child", link=child)
        add(joint, "origin", xyz=_text(np.array(position)), rpy=_text(np.array(angles)))
        add(joint, "axis", xyz="0 0 1")
        add(joint, "limit", lower=str(lower), upper=str(upper), effort="10", velocity="10")
    return robot


def _text(values: np.ndarray) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def _box(*ranges: tuple[float, float]) -> trimesh.Trimesh:
    return trimesh.creation.box(bounds=np.transpose(ranges) / 1000)


def _disc(radius: float, z_range: tuple[float, float]) -> trimesh.Trimesh:
    """Round a joint's axis."""
    return trimesh.creation.cylinder(radius / 1000, segment=[(0, 0, z / 1000) for z in z_range], sections=10)


def _fork(x_range: tuple[float, float], *z_ranges: tuple[float, float]) -> list[trimesh.Trimesh]:
    """Two prongs with round ends, which hold a servo between them."""
    return [part for z_range in z_ranges for part in (_box(x_range, (-12, 12), z_range), _disc(12, z_range))]


def _finger(sections: list[list[tuple[float, float, float]]]) -> list[trimesh.Trimesh]:
    return [
        trimesh.convex.convex_hull(np.array(near + far)).apply_scale(0.001)
        for near, far in itertools.pairwise(sections)
    ]
