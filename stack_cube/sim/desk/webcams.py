"""What a rig's two cameras see of a scene, on a desk that is never quite as the rig file says."""

from typing import NamedTuple

import numpy as np
import torch
import trimesh
from scipy.spatial.transform import Rotation
from torch import Tensor

from common.geometry.meshes import join
from common.geometry.urdf import Urdf
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.chain import HAND, Chain, heading
from stack_cube.sim.desk import looks
from stack_cube.sim.desk.shading import Appearance, render
from stack_cube.task.rig import Rig

ANGLES, CUBES, SCENE_SIZE = slice(0, 6), slice(6, 22), 22
"""A scene is the true joint angles, then for the red and the green cube a position, a wxyz quaternion and a side."""

# A little wider than what a ruler and `deploy --check` leave. Each is for the fixed camera, then the wrist's.
_SHIFT_M, _TURN_DEG, _FOV_DEG = (0.018, 0.006), 3.6, 9
_ZERO_DEG = (3, 3, 3, 3, 6, 2)
_NOISE_SAMPLES = 2**20
_MOUNT_PARTS = 3


class Desks(NamedTuple):
    """All that differs between N desks, and stays the same during an attempt."""

    appearance: Appearance
    cameras: np.ndarray
    """[N, 2, 4, 4]: each one's true pose on its mount."""
    half_heights: np.ndarray
    """[N, 2]."""
    mount: np.ndarray
    """[N, 3, 4, 4]: the wrist camera's board, bracket and cable, as unit boxes placed in the hand's frame."""
    clutter: np.ndarray
    """[N, boxes, 4, 4]."""

    def replace_rows(self, rows: np.ndarray, new: "Desks") -> None:
        for old, values in zip([*self.appearance, *self[1:]], [*new.appearance, *new[1:]], strict=True):
            old[rows] = values


def random_zero_errors(rng: np.random.Generator, count: int) -> np.ndarray:
    """[N, 6]: what is left of each joint's calibration error, in radians."""
    return np.radians(_ZERO_DEG) * rng.uniform(-1, 1, (count, 6))


class Webcams:
    def __init__(self, rig: Rig, arm: ArmModel, image_size: int) -> None:
        self._rig, self._size, self.chain = rig, image_size, Chain(arm)
        self._mesh = _mesh(arm, self.chain.links)
        self._noise = np.random.default_rng(0).standard_normal(_NOISE_SAMPLES + 3 * image_size**2, np.float32)

    def nominal_desk(self) -> Desks:
        """One desk that is exactly as the rig file says, and bare."""
        cameras = self._rig.cameras.views
        poses, half_heights = [[camera.pose for camera in cameras]], [[camera.half_height for camera in cameras]]
        nothing = np.zeros((1, _MOUNT_PARTS, 4, 4)), np.zeros((1, looks.CLUTTER, 4, 4))
        return Desks(looks.plain_appearance(), np.array(poses), np.array(half_heights), *nothing)

    def random_desks(self, rng: np.random.Generator, count: int) -> Desks:
        cameras = self._rig.cameras.views
        turns = Rotation.from_rotvec(rng.uniform(-_TURN_DEG, _TURN_DEG, (2 * count, 3)), degrees=True).as_matrix()
        shifts = np.array(_SHIFT_M)[:, None] * rng.uniform(-1, 1, (count, 2, 3))
        poses = np.array([camera.pose for camera in cameras]) @ _poses(turns.reshape(count, 2, 3, 3), shifts)
        fov_deg = [camera.fov_deg for camera in cameras] + rng.uniform(-_FOV_DEG, _FOV_DEG, (count, 2))
        clutter = _random_clutter(rng, count, cameras[0].eye_m)
        mount = _random_mount(rng, poses[:, 1])
        return Desks(looks.random_appearance(rng, count), poses, np.tan(np.radians(fov_deg) / 2), mount, clutter)

    def images(self, scenes: np.ndarray, desks: Desks, rng: np.random.Generator) -> Tensor:
        """[N, 2, side, side, 3] bytes."""
        links, cubes, cameras = self._place(scenes, desks)
        base = np.broadcast_to(np.eye(4), (len(scenes), 1, 4, 4))
        bodies = np.concatenate([base, links, cubes, links[:, HAND, None] @ desks.mount, desks.clutter], 1)
        bodies, cameras, half_heights = (
            np.ascontiguousarray(part, np.float32) for part in (bodies, cameras, desks.half_heights)
        )
        patterns, starts = looks.patterns(), rng.integers(_NOISE_SAMPLES, size=(len(scenes), 2))
        images = render(
            self._mesh, bodies, cameras, half_heights, desks.appearance, patterns, self._noise, starts, self._size
        )
        return torch.from_numpy(images)

    def keypoints(self, scenes: np.ndarray, desks: Desks) -> Tensor:
        """[N, 2, 4, 5]: the two cubes' centres and the two fingertips, in each image.

        Each has its u and v, which are from -1 to 1 if it is in the image. For a cube there follow the log of its
        apparent size, and the cosine and the sine of four times its yaw against the camera's.
        """
        links, cubes, cameras = self._place(scenes, desks)
        points = np.concatenate([cubes[..., :3, 3], self.chain.fingertips(torch.from_numpy(links)).numpy()], 1)
        local = (points[:, None] - cameras[:, :, None, :3, 3]) @ cameras[..., :3, :3]
        half_height_m = local[..., 2:].clip(1e-4) * desks.half_heights[..., None, None]
        sides = np.tile(scenes[:, CUBES].reshape(-1, 2, 8)[:, None, :, 7:], (1, 1, 2, 1))
        turns = 4 * (np.tile(cube_yaws(cubes), 2)[:, None] - heading(torch.from_numpy(cameras)).numpy()[..., None])
        shape = np.log(4 * sides / half_height_m), np.cos(turns)[..., None], np.sin(turns)[..., None]
        return torch.from_numpy(np.concatenate([local[..., :2] / half_height_m, *shape], 3)).float()

    def _place(self, scenes: np.ndarray, desks: Desks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        links = self.chain(torch.from_numpy(scenes[:, ANGLES]).float()).numpy()
        cameras = np.stack([desks.cameras[:, 0], links[:, HAND] @ desks.cameras[:, 1]], 1)
        return links, cube_poses(scenes), cameras


def cube_poses(scenes: np.ndarray) -> np.ndarray:
    """[N, 2, 4, 4], which also scale a unit box to each cube's size."""
    cubes = scenes[:, CUBES].reshape(-1, 8)
    axes = Rotation.from_quat(cubes[:, 3:7], scalar_first=True).as_matrix() * cubes[:, 7, None, None]
    return _poses(axes, cubes[:, :3]).reshape(-1, 2, 4, 4)


def cube_yaws(poses: np.ndarray) -> np.ndarray:
    """The fourth powers of a cube's axes, as complex numbers seen from above, agree whichever face is up."""
    return np.angle(((poses[..., 0, :3] + 1j * poses[..., 1, :3]) ** 4).sum(-1)) / 4


def _poses(axes: np.ndarray, origins: np.ndarray) -> np.ndarray:
    poses = np.zeros((*origins.shape[:-1], 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = axes, origins, 1
    return poses


def _mesh(arm: ArmModel, links: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arm's triangles and then the boxes', with the body and the material of each."""
    urdf, parts = Urdf(arm.urdf_path), []
    for body, link in enumerate([urdf.root, *links]):
        for geometry in urdf.geometries(link, "visual"):
            is_dark = max((geometry.colour or (1,))[:3]) < 0.4
            parts.append((join(geometry.model.shapes()).triangles, body, looks.SERVO if is_dark else looks.PRINTED))
    clutter = range(looks.FIRST_CLUTTER, looks.FIRST_CLUTTER + looks.CLUTTER)
    boxes = [looks.RED, looks.GREEN, looks.MOUNT, looks.MOUNT, looks.SERVO, *clutter]
    parts += [(trimesh.creation.box().triangles, body, kind) for body, kind in enumerate(boxes, 1 + len(links))]
    triangles, bodies, materials = zip(*parts, strict=True)
    counts = [len(part) for part in triangles]
    return np.concatenate(triangles).astype(np.float32), np.repeat(bodies, counts), np.repeat(materials, counts)


def _random_mount(rng: np.random.Generator, cameras: np.ndarray) -> np.ndarray:
    count, eyes = len(cameras), cameras[:, :3, 3]
    sizes = rng.uniform((0.03, 0.03, 0.004), (0.05, 0.05, 0.022), (count, 3))
    board = cameras @ _poses(np.eye(3) * sizes[:, None], (0, 0, -0.5) * sizes)
    root = rng.uniform((-0.008, -0.004, -0.035), (0.008, 0.004, -0.002), (count, 3))
    bracket = _beams(root, eyes - 0.012 * cameras[:, :3, 2], rng.uniform((0.015, 0.004), (0.04, 0.012), (count, 2)))
    cable = _beams(eyes, eyes + rng.normal((0, 0, 0.05), 0.04, (count, 3)), np.full((count, 2), 0.004))
    return np.stack([board, bracket, cable], 1) * (rng.random((count, _MOUNT_PARTS, 1, 1)) < 0.85)


def _beams(starts: np.ndarray, ends: np.ndarray, sections_m: np.ndarray) -> np.ndarray:
    along = ends - starts
    thin = np.cross(along, (1, 0, 0))
    across = np.stack([np.cross(thin, along), thin], 2)
    across *= sections_m[:, None] / np.linalg.norm(across, axis=1, keepdims=True)
    return _poses(np.concatenate([across, along[..., None]], 2), (starts + ends) / 2)


def _random_clutter(rng: np.random.Generator, count: int, eye_m: tuple[float, ...]) -> np.ndarray:
    """Boxes on the table around the cubes' area, but none between it and the fixed camera."""
    shape, centre = (count, looks.CLUTTER), np.array([0.235, 0])
    sizes = np.exp(rng.uniform(np.log(0.008), np.log(0.14), (*shape, 3)))
    bearing = np.arctan2(*(eye_m[:2] - centre)[::-1]) + rng.uniform(0.9, 2 * np.pi - 0.9, shape)
    distance = rng.uniform(0.11, 0.35, shape) + np.linalg.norm(sizes[..., :2], axis=2) / 2
    places = np.stack([centre[0] + distance * np.cos(bearing), distance * np.sin(bearing), sizes[..., 2] / 2], 2)
    turns = Rotation.from_rotvec((0, 0, np.pi) * rng.random((count * looks.CLUTTER, 1))).as_matrix()
    present = rng.random(shape) < rng.uniform(-0.3, 1, (count, 1))
    return _poses(turns.reshape(*shape, 3, 3) * sizes[:, :, None], places) * present[..., None, None]
