"""The rehearsal's arm, which answers to LeRobot's calls in LeRobot's units."""

import bisect
import collections
import importlib
import itertools
import math
import os
import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageFilter

from common.errors import UserError

_RENDERING_CURE = "install Mesa's EGL (libegl1 and libgl1-mesa-dri on Debian), or choose another backend with MUJOCO_GL"

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")  # It needs no display, and MuJoCo reads this when it is imported.
try:
    import mujoco

    # ManiSkill imports MuJoCo too. In a program that has trained, the backend must therefore be chosen again.
    importlib.reload(sys.modules[mujoco.Renderer.__module__].gl_context)
except ModuleNotFoundError:
    raise UserError('--rehearse needs MuJoCo; install it with `pip install ".[rehearse]"`') from None
except Exception as error:  # Each OpenGL backend raises its own kinds.
    raise UserError(f"MuJoCo cannot render ({str(error)[:120]}); {_RENDERING_CURE}") from error

from stack_cube.assets.arm_model import FOLDED_POSE, JOINTS, REST_POSE, ArmModel
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config.deployment import DeskKind
from stack_cube.deployment.rehearsal.desks import ROLES, random_desk
from stack_cube.deployment.rehearsal.model import TIMESTEP_S, build_model
from stack_cube.deployment.rehearsal.snapshot import read_snapshot
from stack_cube.deployment.rehearsal.textures import TABLES
from stack_cube.task.base import Task
from stack_cube.task.rig import Rig
from stack_cube.task.rules import CONTROL_HZ, Snapshot, spawn_cubes

_AREA_M, _PROP_GAP_M, _HAND_GAP_M = ((0.175, -0.06), (0.295, 0.06)), 0.02, 0.005
_START_SPREAD_RAD = (0.4, 0.05, 0.05, 0.1, 0.6, 0.05)
_IMAGE_SIZE, _REPLAY_SHADOW_PIXELS = (128, 128), 2048
_COUNT_DEG = 360 / 4096


class RehearsalRobot:
    """One attempt's desk. `places_m` places the objects, square to the base; by default they lie as in the task.

    Each joint's zero is off by up to `zero_error_deg`, on top of the rig's offsets; `zero_errors_deg` has the values.
    `touched` says whether the hand has met anything that lies on the desk.
    """

    def __init__(
        self,
        rig: Rig,
        arm: ArmModel,
        task: Task,
        seed: int,
        places_m: np.ndarray | None = None,
        zero_error_deg: Any = 2.0,
        desk: DeskKind = "clear",
    ) -> None:
        self._rig, rng = rig, np.random.default_rng(seed)
        self._rng, self.table = rng, TABLES[seed % len(TABLES)]
        self._task, self._kinematics, objects = task, Kinematics(arm), task.for_rig()
        self._scales = np.where([own.randomized for own in objects.both], rng.uniform(0.9, 1.1, 2), 1)
        self.desk = random_desk(desk, objects, rng.spawn(1)[0])
        self._model = model = build_model(rig, arm, objects, self._scales, self.table, self.desk, rng)
        self._is_hand, self._is_loose = model.geom_group == 3, model.body_dofnum[model.geom_bodyid] == 6
        self._is_loose &= model.geom_contype > 0
        self._data, self._past = mujoco.MjData(model), mujoco.MjData(model)
        self._motors = np.array([model.joint(joint).qposadr[0] for joint in JOINTS])
        self._servos = [model.actuator(joint).id for joint in JOINTS]
        self.zero_errors_deg = rng.uniform(-1, 1, 6) * zero_error_deg
        self._zeros_deg = self.zero_errors_deg + np.degrees(rig.joints.offsets_rad)
        delay, self._age = (
            max(round((seconds + rng.uniform(-0.02, 0.02)) / TIMESTEP_S), 0)
            for seconds in (rig.delays.command_s, rig.delays.image_s)
        )
        self._webcams = rng.uniform((0.8, 0.88, 0.88, 0.88, 0.2, 1), (1.25, 1.12, 1.12, 1.12, 1.3, 6), (2, 6))
        self._actions: list[tuple[int, dict[str, float]]] = []
        self._renderers: dict[tuple[int, int], Any] = {}
        # The arm sags before its first command. If that lays it on something, the desk is set up again.
        while True:
            mujoco.mj_resetData(model, self._data)
            self._command = self._place_everything(places_m)
            self._on_the_way, self._poses = collections.deque([self._command] * delay), [self._data.qpos.copy()]
            self.at_torque_limit_s, self.touched, self._failed = 0.0, False, False
            for _ in range(CONTROL_HZ // 2):
                self.wait()
            if not self.touched and self._hand_has_room():
                break

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for renderer in self._renderers.values():
            renderer.close()

    def get_observation(self) -> dict[str, Any]:
        return self._observation(len(self._poses) - 1, [_IMAGE_SIZE] * 2)

    def replay(self, fps: int) -> Iterator[tuple[dict[str, Any], dict[str, float]]]:
        """What the rig would have shown since the first action, at its cameras' own sizes, and the action in force."""
        sizes = [(camera.height, camera.width) for camera in self._rig.cameras.both]
        self._model.vis.quality.shadowsize = _REPLAY_SHADOW_PIXELS
        sent_at, actions = zip(*self._actions, strict=True)
        for moment in np.arange(sent_at[0], len(self._poses) - 1, 1 / fps / TIMESTEP_S).round().astype(int):
            yield self._observation(moment, sizes), actions[bisect.bisect(sent_at, moment) - 1]

    def send_action(self, action: dict[str, float]) -> None:
        self._actions.append((len(self._poses) - 1, action))
        *arm, gripper = (action[f"{joint}.pos"] for joint in JOINTS)
        jaw_deg = self._rig.joints.travel_deg * np.clip(gripper, 0, 100) / 100 - 10
        self._command = np.radians(
            [*np.clip(arm, -180, 180), jaw_deg] - self._zeros_deg + self._wraps_deg(self._data.qpos)
        )

    def wait(self) -> None:
        for substep in range(round(1 / CONTROL_HZ / TIMESTEP_S)):
            self._on_the_way.append(self._command)
            self._data.ctrl[self._servos] = self._on_the_way.popleft()
            mujoco.mj_step(self._model, self._data)
            self._poses.append(self._data.qpos.copy())
            self.touched = self.touched or (substep % 2 == 0 and not self._hand_is_clear())
        if self.desk.present == ROLES and type(self._task).failure is not Task.failure:
            self._failed |= bool(self._task.failure(self._snapshot()))
        strained = np.abs(self._data.actuator_force) >= 0.999 * self._model.actuator_forcerange[:, 1]
        self.at_torque_limit_s += float(strained.any()) / CONTROL_HZ

    def outcome(self) -> dict[str, Any]:
        """Whether the task is finished by its own rule."""
        if self.desk.present != ROLES:
            return {"finished": False, "off_centre_m": None}
        state = self._snapshot()
        return {
            "finished": bool(self._task.is_finished(state)) and not self._failed,
            "off_centre_m": float(state.off_centre),
        }

    def _snapshot(self) -> Snapshot:
        return read_snapshot(self._model, self._data, self._kinematics, self._task.for_rig(), self._scales)

    def _hand_is_clear(self) -> bool:
        pairs = self._data.contact.geom
        return not (self._is_hand[pairs] & self._is_loose[pairs[:, ::-1]]).any()

    def _hand_has_room(self) -> bool:
        pairs = itertools.product(np.flatnonzero(self._is_hand), np.flatnonzero(self._is_loose))
        return all(mujoco.mj_geomDistance(self._model, self._data, *pair, 1, None) > _HAND_GAP_M for pair in pairs)

    def _observation(self, moment: int, sizes: list[tuple[int, int]]) -> dict[str, Any]:
        """At the physics step `moment`."""
        pose = self._poses[moment]
        # The encoder is on the output shaft, so it reads the backlash too.
        degrees = np.degrees(pose[self._motors] + pose[self._motors + 1]) + self._zeros_deg
        degrees = _COUNT_DEG * np.round((degrees - self._wraps_deg(pose)) / _COUNT_DEG)
        positions = [*degrees[:5], np.clip(100 * (degrees[5] + 10) / self._rig.joints.travel_deg, 0, 100)]
        self._past.qpos = self._poses[max(moment - self._age, 0)]
        mujoco.mj_fwdKinematics(self._model, self._past)
        images = {camera.key: self._image(view, sizes[view]) for view, camera in enumerate(self._rig.cameras.both)}
        return {f"{joint}.pos": float(value) for joint, value in zip(JOINTS, positions, strict=True)} | images

    def _wraps_deg(self, pose: np.ndarray) -> np.ndarray:
        """The whole turns that each encoder drops, to read from -180° to 180°."""
        return 360 * np.round((np.degrees(pose[self._motors]) + self._zeros_deg) / 360)

    def _place_everything(self, places_m: np.ndarray | None) -> np.ndarray:
        """Put the arm anywhere from folded to raised, and the things on the table. Returns the arm's angles."""
        rng, data, task = self._rng, self._data, self._task
        generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
        places = (
            spawn_cubes(torch.ones(1, 2), generator, task.spawn_gap_m)[0, :, :2].numpy()
            if places_m is None
            else places_m
        )
        circles = []
        for role, own, scale, place in zip(ROLES, task.for_rig().both, self._scales, places, strict=True):
            if role in self.desk.present:
                self._put(role, place, scale * own.thickness_m / 2, rng.uniform(0, 2 * np.pi) * (places_m is None))
                circles.append((*place, scale * own.radius_m))
        while True:
            angles = FOLDED_POSE + rng.random() * np.subtract(REST_POSE, FOLDED_POSE)
            data.qpos[self._motors] = angles = angles + rng.uniform(-1, 1, 6) * _START_SPREAD_RAD
            self._place_props(circles.copy())
            mujoco.mj_forward(self._model, data)
            if self._hand_is_clear():
                return angles

    def _place_props(self, circles: list[tuple[float, ...]]) -> None:
        """Each lies among the objects' places, or as near to them as there is room. `circles` are x, y and radius."""
        lowest, highest = np.array(_AREA_M)
        for index, prop in enumerate(self.desk.props):
            for widening_m in itertools.count(0, 0.002):
                place = self._rng.uniform(lowest - widening_m, highest + widening_m, 2)
                if all(math.dist(place, xy) > radius + prop.radius_m + _PROP_GAP_M for *xy, radius in circles):
                    break
            self._put(f"prop_{index}", place, prop.half_height_m, self._rng.uniform(0, np.pi))
            circles.append((*place, prop.radius_m))

    def _put(self, body: str, place: np.ndarray, height_m: float, yaw: float) -> None:
        own, pose = self._model.body(body), (*place, height_m, np.cos(yaw / 2), 0, 0, np.sin(yaw / 2))
        if own.jntnum[0]:
            self._data.joint(own.jntadr[0]).qpos = pose
        else:
            own.pos, own.quat = pose[:3], pose[3:]

    def _image(self, view: int, size: tuple[int, int]) -> np.ndarray:
        if size not in self._renderers:
            self._model.vis.global_.offheight, self._model.vis.global_.offwidth = size
            try:
                self._renderers[size] = mujoco.Renderer(self._model, *size)
            except Exception as error:
                raise UserError(f"MuJoCo cannot render ({str(error)[:120]}); {_RENDERING_CURE}") from error
        renderer = self._renderers[size]
        renderer.update_scene(self._past, ("base", "wrist")[view])
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        exposure, *balance, blur, noise = self._webcams[view].tolist()
        image = np.asarray(Image.fromarray(renderer.render()).filter(ImageFilter.GaussianBlur(blur)))
        if view == self.desk.covered_camera:
            image = np.full_like(image, 14)
        grain = np.float32(noise) * self._rng.standard_normal(image.shape, np.float32)
        return (image * (exposure * np.array(balance)).astype(np.float32) + grain).clip(0, 255).astype(np.uint8)
