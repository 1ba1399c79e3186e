"""Other things on the desk: look-alikes among the task's objects, and boxes further off."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from stack_cube.task.rig import RigObjects
from stack_cube.task.rules import SPAWN_CENTRE_M

_BOX, _CYLINDER = trimesh.creation.box(), trimesh.creation.cylinder(0.5, 1, sections=12)
_LOOK_ALIKES = _BOX, _BOX, _CYLINDER, trimesh.creation.icosphere(1, 0.5), trimesh.creation.annulus(0.35, 0.5, 1, 12)
LOOK_ALIKES, _FAR_BOXES = len(_LOOK_ALIKES), 3
SHAPES = (*_LOOK_ALIKES, *[_BOX] * _FAR_BOXES)
"""Each fills a unit box."""

_MIDDLE_M, _NEAR_M, _GAP_M, _TRIES = np.array(SPAWN_CENTRE_M), 0.1, 0.008, 4


def random_sizes(rng: np.random.Generator, count: int) -> np.ndarray:
    """[N, shapes, 3]. The look-alikes are as small as dice, as flat as notes, as long as pens and as tall as tins."""

    def spread(lowest: object, highest: object, *shape: int) -> np.ndarray:
        return np.exp(rng.uniform(np.log(np.array(lowest)), np.log(np.array(highest)), (count, *shape)))

    box, block = spread((0.025, 0.01, 0.002), (0.11, 0.055, 0.03), 3), spread(0.011, 0.07, 1) * spread(0.85, 1.15, 3)
    tin, roll = spread((0.022, 0.007), (0.065, 0.07), 2), spread((0.035, 0.012), (0.08, 0.03), 2)
    near = box, block, tin[:, [0, 0, 1]], spread(0.02, 0.06, 1).repeat(3, 1), roll[:, [0, 0, 1]]
    return np.concatenate([np.stack(near, 1), spread(0.008, 0.14, _FAR_BOXES, 3)], 1)


def could_be_mistaken(sizes: np.ndarray, objects: RigObjects) -> np.ndarray:
    """[N, look-alikes, 2]: whether a thing would count as each object, if it had that one's colour."""
    is_box = np.array([[shape is _BOX or not model.is_cube for model in objects.both] for shape in _LOOK_ALIKES])
    return np.stack([model.could_pass_for(sizes[:, :LOOK_ALIKES]) for model in objects.both], 2) & is_box


def random_poses(
    rng: np.random.Generator, sizes: np.ndarray, circles: np.ndarray, eye_m: tuple[float, ...]
) -> np.ndarray:
    """[N, shapes, 4, 4], which scale each shape too, to nothing if it is absent.

    Nothing lies on the `circles` [N, K, 3], given as x, y and radius, and no far box hides them from `eye_m`. A circle
    with a negative radius is a place that has been left free. Each look-alike first tries a random circle's middle, so
    such places are often taken.
    """
    shape, radii, scenes = sizes.shape[:2], np.linalg.norm(sizes[..., :2], axis=2) / 2, np.arange(len(sizes))
    bearing = np.arctan2(*(eye_m[:2] - _MIDDLE_M)[::-1]) + rng.uniform(0.9, 2 * np.pi - 0.9, (*shape, _TRIES))
    distance = rng.uniform(0.11, 0.35, bearing.shape) + radii[..., None]
    tries = _MIDDLE_M + distance[..., None] * np.stack([np.cos(bearing), np.sin(bearing)], 3)
    near = tries[:, :LOOK_ALIKES]
    near[:] = _MIDDLE_M + rng.uniform(-_NEAR_M, _NEAR_M, near.shape)
    near[:, :, 0] = circles[scenes[:, None], rng.integers(circles.shape[1], size=near.shape[:2]), :2]
    near[:, :, 0] += rng.normal(0, 0.01, near[:, :, 0].shape)
    present, places = rng.random(shape) < rng.uniform(-0.3, 1.2, (len(sizes), 1)), np.empty((*shape, 2))
    for index in rng.permutation(shape[1]):
        gaps = np.linalg.norm(circles[:, None, :, :2] - tries[:, index, :, None], axis=3) - circles[:, None, :, 2]
        is_free = gaps.min(2) > 0.8 * radii[:, index, None] + _GAP_M
        places[:, index] = tries[scenes, index, is_free.argmax(1)]
        present[:, index] &= is_free.any(1)
        own = np.column_stack([places[:, index], np.where(present[:, index], 0.7 * radii[:, index], -1)])
        circles = np.concatenate([circles, own[:, None]], 1)
    turns = Rotation.from_rotvec((0, 0, np.pi) * rng.random((present.size, 1))).as_matrix().reshape(*shape, 3, 3)
    origins = np.concatenate([places, sizes[..., 2:] / 2], 2)
    return as_poses(turns * sizes[:, :, None], origins) * present[..., None, None]


def as_poses(axes: np.ndarray, origins: np.ndarray) -> np.ndarray:
    poses = np.zeros((*origins.shape[:-1], 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = axes, origins, 1
    return poses
