"""What a rig's two cameras see of a scene, on a desk that is never quite as the rig file says."""

import itertools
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
from stack_cube.assets.object_model import as_mesh
from stack_cube.sim.desk import clutter, looks
from stack_cube.sim.desk.clutter import as_poses
from stack_cube.sim.desk.shading import Appearance, render
from stack_cube.task.rig import Rig, RigObjects
from stack_cube.task.rules import grasp_yaw

ANGLES, OBJECTS, SCENE_SIZE = slice(0, 6), slice(6, 22), 22
"""A scene is the true joint angles, then for the object and the target a position, a wxyz quaternion and a scale."""

# A little wider than what a ruler and `deploy --check` leave. Each is for the fixed camera, then the wrist's.
_SHIFT_M, _TURN_DEG, _FOV_DEG = (0.018, 0.006), 3.6, 9
_NOISE_SAMPLES = 2**20
_MOUNT_PARTS, _OBJECT_BODIES = 3, slice(7, 9)
_LEAST_PIXELS, _HAND_RADIUS_M = 6, 0.02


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
    """[N, shapes, 4, 4]."""

    def rows(self, rows: np.ndarray) -> "Desks":
        return Desks(Appearance(*(part[rows] for part in self.appearance)), *(part[rows] for part in self[1:]))

    def replace_rows(self, rows: np.ndarray, new: "Desks") -> None:
        for old, values in zip([*self.appearance, *self[1:]], [*new.appearance, *new[1:]], strict=True):
            old[rows] = values


class Webcams:
    def __init__(self, rig: Rig, arm: ArmModel, objects: RigObjects, image_size: int) -> None:
        self._rig, self.objects, self._size, self.chain = rig, objects, image_size, Chain(arm)
        self._mesh = _mesh(arm, self.chain.links, objects)
        self._radii_m = np.array([model.radius_m for model in objects.both])
        self._noise = np.random.default_rng(0).standard_normal(_NOISE_SAMPLES + 3 * image_size**2, np.float32)

    def nominal_desk(self) -> Desks:
        """One desk that is exactly as the rig file says, and bare."""
        cameras = self._rig.cameras.views
        poses, half_heights = [[camera.pose for camera in cameras]], [[camera.half_height for camera in cameras]]
        nothing = np.zeros((1, _MOUNT_PARTS, 4, 4)), np.zeros((1, len(clutter.SHAPES), 4, 4))
        return Desks(looks.plain_appearance(self.objects), np.array(poses), np.array(half_heights), *nothing)

    def bare_desks(self, rng: np.random.Generator, count: int) -> Desks:
        """Random desks, with only the task's objects on them."""
        return self._desks(rng, clutter.random_sizes(rng, count))

    def random_desks(self, rng: np.random.Generator, scenes: np.ndarray) -> Desks:
        """With other things too, wherever the objects and the hand leave room."""
        sizes, bodies = clutter.random_sizes(rng, len(scenes)), scenes[:, OBJECTS].reshape(-1, 2, 8)
        tool = self.chain.tool(self.chain(torch.from_numpy(scenes[:, ANGLES]).float())).numpy()
        places = np.concatenate([bodies[..., :2], tool[:, None, :2]], 1)
        radii = np.column_stack([self._radii_m * bodies[..., 7], np.full(len(tool), _HAND_RADIUS_M)])
        # An object that has been taken away, and a hand that is raised, leave their places free.
        radii[np.column_stack([bodies[..., 2] < -1, tool[:, 2] > 0.07])] = -1
        poses = clutter.random_poses(rng, sizes, np.dstack([places, radii]), self._rig.cameras.base.eye_m)
        return self._desks(rng, sizes)._replace(clutter=poses)

    def images(self, scenes: np.ndarray, desks: Desks, rng: np.random.Generator) -> Tensor:
        """[N, 2, side, side, 3] bytes."""
        return self.labelled_images(scenes, desks, rng)[0]

    def labelled_images(self, scenes: np.ndarray, desks: Desks, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The images, and the keypoints [N, 2, 4, 5] in each: the two objects' origins and the two fingertips.

        Each has its u and v, which are from -1 to 1 if it can be seen. For an object there follow the log of its
        apparent size, and the cosine and the sine of its yaw against the camera's, times its symmetry.
        """
        links, poses = self.chain(torch.from_numpy(scenes[:, ANGLES]).float()).numpy(), _object_poses(scenes)
        cameras = np.stack([desks.cameras[:, 0], links[:, HAND] @ desks.cameras[:, 1]], 1)
        base = np.broadcast_to(np.eye(4), (len(scenes), 1, 4, 4))
        bodies = np.concatenate([base, links, poses, links[:, HAND, None] @ desks.mount, desks.clutter], 1)
        bodies, eyes, lenses = (
            np.ascontiguousarray(part, np.float32) for part in (bodies, cameras, desks.half_heights)
        )
        patterns, starts = looks.patterns(), rng.integers(_NOISE_SAMPLES, size=(len(scenes), 2))
        images, areas = render(
            self._mesh, bodies, eyes, lenses, desks.appearance, patterns, self._noise, starts, self._size
        )
        keypoints = self._keypoints(scenes, links, cameras, desks.half_heights)
        keypoints[:, :, :2, :2][areas[..., _OBJECT_BODIES] < _LEAST_PIXELS] = 2
        return torch.from_numpy(images), torch.from_numpy(keypoints).float()

    def _desks(self, rng: np.random.Generator, clutter_sizes: np.ndarray) -> Desks:
        cameras, count = self._rig.cameras.views, len(clutter_sizes)
        turns = Rotation.from_rotvec(rng.uniform(-_TURN_DEG, _TURN_DEG, (2 * count, 3)), degrees=True).as_matrix()
        shifts = np.array(_SHIFT_M)[:, None] * rng.uniform(-1, 1, (count, 2, 3))
        poses = np.array([camera.pose for camera in cameras]) @ as_poses(turns.reshape(count, 2, 3, 3), shifts)
        fov_deg = [camera.fov_deg for camera in cameras] + rng.uniform(-_FOV_DEG, _FOV_DEG, (count, 2))
        appearance, mount = looks.random_appearance(rng, self.objects, clutter_sizes), _random_mount(rng, poses[:, 1])
        return Desks(
            appearance, poses, np.tan(np.radians(fov_deg) / 2), mount, np.zeros((*clutter_sizes.shape[:2], 4, 4))
        )

    def _keypoints(
        self, scenes: np.ndarray, links: np.ndarray, cameras: np.ndarray, half_heights: np.ndarray
    ) -> np.ndarray:
        bodies = scenes[:, OBJECTS].reshape(-1, 2, 8)
        points = np.concatenate([bodies[..., :3], self.chain.fingertips(torch.from_numpy(links)).numpy()], 1)
        local = (points[:, None] - cameras[:, :, None, :3, 3]) @ cameras[..., :3, :3]
        half_height_m = local[..., 2:].clip(1e-4) * half_heights[..., None, None]
        sides = np.tile(np.sqrt(2) * self._radii_m * bodies[..., 7], 2)[:, None, :, None]
        # Only a grasp needs a yaw, so the target and a round object are given none.
        order = self.objects.object.symmetry
        yaws = grasp_yaw(torch.tensor(bodies[:, 0, 3:7]), order or 4)[:, None] - heading(torch.from_numpy(cameras))
        turns = np.exp(1j * order * yaws.numpy())[..., None, None] * np.array([[bool(order)], [0], [0], [0]])
        shape = np.log(4 * sides / half_height_m), turns.real, turns.imag
        return np.concatenate([local[..., :2] / half_height_m, *shape], 3)


def _object_poses(scenes: np.ndarray) -> np.ndarray:
    """[N, 2, 4, 4], with their scales. One that has been taken away has none."""
    bodies = scenes[:, OBJECTS].reshape(-1, 8)
    scales = bodies[:, 7] * (bodies[:, 2] > -1)
    axes = Rotation.from_quat(bodies[:, 3:7], scalar_first=True).as_matrix() * scales[:, None, None]
    return as_poses(axes, bodies[:, :3]).reshape(-1, 2, 4, 4)


def _mesh(arm: ArmModel, links: list[str], objects: RigObjects) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The triangles of the arm, the objects, the mount and the clutter, with the body and the material of each."""
    urdf, parts, materials = Urdf(arm.urdf_path), [], itertools.count(looks.FIRST_PART)
    for body, link in enumerate([urdf.root, *links]):
        for geometry in urdf.geometries(link, "visual"):
            is_dark = max((geometry.colour or (1,))[:3]) < 0.4
            parts.append((join(geometry.model.shapes()).triangles, body, looks.SERVO if is_dark else looks.PRINTED))
    for body, model in enumerate(objects.both, _OBJECT_BODIES.start):
        parts += [(as_mesh(shape).triangles, body, next(materials)) for _, shape in model.visuals]
    others = [(trimesh.creation.box(), material) for material in (looks.MOUNT, looks.MOUNT, looks.SERVO)]
    others += zip(clutter.SHAPES, itertools.count(looks.FIRST_CLUTTER))
    parts += [(mesh.triangles, body, material) for body, (mesh, material) in enumerate(others, _OBJECT_BODIES.stop)]
    triangles, bodies, kinds = zip(*parts, strict=True)
    counts = [len(part) for part in triangles]
    return np.concatenate(triangles).astype(np.float32), np.repeat(bodies, counts), np.repeat(kinds, counts)


def _random_mount(rng: np.random.Generator, cameras: np.ndarray) -> np.ndarray:
    count, eyes = len(cameras), cameras[:, :3, 3]
    sizes = rng.uniform((0.03, 0.03, 0.004), (0.05, 0.05, 0.022), (count, 3))
    board = cameras @ as_poses(np.eye(3) * sizes[:, None], (0, 0, -0.5) * sizes)
    root = rng.uniform((-0.008, -0.004, -0.035), (0.008, 0.004, -0.002), (count, 3))
    bracket = _beams(root, eyes - 0.012 * cameras[:, :3, 2], rng.uniform((0.015, 0.004), (0.04, 0.012), (count, 2)))
    cable = _beams(eyes, eyes + rng.normal((0, 0, 0.05), 0.04, (count, 3)), np.full((count, 2), 0.004))
    return np.stack([board, bracket, cable], 1) * (rng.random((count, _MOUNT_PARTS, 1, 1)) < 0.85)


def _beams(starts: np.ndarray, ends: np.ndarray, sections_m: np.ndarray) -> np.ndarray:
    along = ends - starts
    thin = np.cross(along, (1, 0, 0))
    across = np.stack([np.cross(thin, along), thin], 2)
    across *= sections_m[:, None] / np.linalg.norm(across, axis=1, keepdims=True)
    return as_poses(np.concatenate([across, along[..., None]], 2), (starts + ends) / 2)
