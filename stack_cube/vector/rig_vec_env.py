"""The task's scenes under a real rig's conditions: its servos, its delays, its webcams and printed fingers."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from common.envs.base import Observation, Step
from common.supervised import Replay
from stack_cube.assets.arm_model import REST_POSE
from stack_cube.sim.cpu_scene import CpuScene
from stack_cube.sim.desk.frames import labelled_frames
from stack_cube.sim.desk.servos import SUBSTEPS, Servos
from stack_cube.sim.desk.webcams import ANGLES, OBJECTS, SCENE_SIZE, Webcams
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.task.rig import ATTEMPT_S, Rig, RigObjects
from stack_cube.task.rules import CONTROL_HZ, Snapshot
from stack_cube.task.start_states import hovering_poses, reaching
from stack_cube.vector.cpu_vec_env import CpuVecEnv, TaskTraits, Transition

ATTEMPTS = EpisodeRules(ATTEMPT_S * CONTROL_HZ)
COMMAND, PENDING, GRIP, DONE = slice(0, 6), slice(6, 11), slice(11, 12), 12
"""An action. Only the first reaches the servos. For the task's reward and its expert, the next two are how far the
arm has been told to move beyond where it is, and the gripper's target. The last is 1 to say that the task is done."""

_LASTING_STEPS, _PATIENT_STEPS, _CAUTION_M = 8, 24, 0.003
_AGE_ERROR_S, _KEPT_STEPS, _REPLAYED_SCENES = 0.03, 9, 100_000
_START_SPREAD_RAD, _HOVERING_POSES = (0.1, 0.06, 0.06, 0.06, 0.1, 0.1), 512
_FINGER_FRICTION, _TABLE_FRICTION, _FINGER_PATCH_M = 0.8, (0.3, 0.9), 0.004
_SOLVER_ITERATIONS = 8
"""Soft servos need fewer than stiff drives do."""


class RigVecEnv(CpuVecEnv):
    """A policy may read `angles`, `first`, which marks an episode's first step, and the two images.

    With images, an episode is a whole attempt, which the policy ends by saying that it is done. Without, it ends once
    success has lasted for a while, and `scene` has the true state at the time when the images would have been taken.
    A `patient` env waits longer, so that a policy with no expert learns to do better than only just succeed.
    """

    def __init__(
        self,
        rig: Rig,
        objects: RigObjects,
        env_kwargs: dict[str, Any],
        success_bonus: float,
        count: int,
        patient: bool = False,
    ) -> None:
        physics = {"scene_config": {"solver_position_iterations": _SOLVER_ITERATIONS}}
        self._rig, self._objects = rig, objects.on(rig)
        conditions = {"object": self._objects.object, "target": self._objects.target, "sim_config": physics}
        super().__init__(env_kwargs | conditions | {"randomize": True}, success_bonus, count)
        self._webcams = Webcams(rig, env_kwargs["robot_urdf"], self._objects, env_kwargs["image_size"])
        self._lasting_steps = _PATIENT_STEPS if patient else _LASTING_STEPS
        self._start_states = {"reaching": reaching}
        self._servos, self._replay = Servos(rig, count), Replay(_REPLAYED_SCENES)
        self._history, self._ages = np.zeros((count, _KEPT_STEPS, SCENE_SIZE), np.float32), np.zeros(count)
        self._hovering = hovering_poses(self._kinematics, self._objects.tallest_m, _HOVERING_POSES)
        for env in self._envs:
            # ManiSkill turns the arm's gravity off, as if it were compensated perfectly.
            for link in env.agent.robot.links:
                link.disable_gravity = False
            for finger in env.agent.fingers:
                for shape in finger._bodies[0].collision_shapes:
                    shape.patch_radius = shape.min_patch_radius = _FINGER_PATCH_M
                    _set_friction(shape, _FINGER_FRICTION)

    def reset(self, seed: int) -> Observation:
        count, self._rng = self.num_envs, np.random.default_rng(seed)
        self._streaks, self._strained_steps = torch.zeros(2, count)
        self._start_m, self._measures = torch.zeros(count, 4), dict[str, Tensor]()
        self._desks = self._webcams.bare_desks(self._rng, count)
        self._prepare(seed)
        return self._restart(torch.arange(count))

    def step(self, actions: Tensor) -> Step:
        outcomes = {"start_m": self._start_m.clone(), "at_torque_limit_s": self._strained_steps / CONTROL_HZ}
        step = super().step(actions)
        if not self._rules.images:
            return step
        return step._replace(info=step.info | outcomes | self._measures | {"said_done": actions[:, DONE].cpu() > 0})

    def traits(self) -> TaskTraits:
        traits = super().traits()
        return traits._replace(expert=traits.expert and functools.partial(_cautious, traits.expert))

    def draw_frames(self, per_env: float) -> Observation:
        """Labelled images of earlier scenes."""
        samples = self._replay.sample(max(round(per_env * self.num_envs), 1))
        return labelled_frames(samples, self._webcams, self._kinematics, self._hovering, self._rng)

    def _advance(self, actions: Tensor) -> Transition:
        rows, task = torch.arange(self.num_envs), self._task
        targets, waits = self._servos.send(actions[:, COMMAND].numpy(), self._angles.numpy())
        for scene, angles, wait in zip(self._scenes, targets.tolist(), waits.tolist(), strict=True):
            scene.step_physics(wait)
            scene.drive(angles)
            scene.step_physics(SUBSTEPS - wait)
        self._strained_steps += torch.from_numpy(self._servos.at_torque_limit)
        snapshot = self._snapshot(rows)
        self._targets = torch.cat([snapshot.joints[:, :5] + actions[:, PENDING], actions[:, GRIP]], 1)
        snapshot, self._angles = dataclasses.replace(snapshot, targets=self._targets.clone()), snapshot.joints.clone()
        self._history[:, 1:] = self._history[:, :-1]
        obs = self._observe(rows, snapshot, first=False)
        if self._rules.images:
            claimed = actions[:, DONE] > 0
            self._measures = {f"measure/{name}": values for name, values in task.measures(snapshot).items()}
        else:
            self._replay.add({name: obs[name] for name in ("scene", "motion")} | {"grasping": snapshot.grasping})
            self._streaks = (self._streaks + 1) * obs["success"]
            claimed = self._streaks >= self._lasting_steps
        return Transition(obs, task.reward_terms(snapshot), claimed, task.failure(snapshot), snapshot.grasping)

    def _confirm(self, claimed: Tensor) -> Tensor:
        return super()._confirm(claimed) if self._rules.images else claimed

    def _has_lasted(self, state: Snapshot) -> Tensor:
        return self._task.is_finished(state)

    def _begin_episode(self, row: int) -> tuple[int, Tensor]:
        env, rng = self._envs[row], self._rng
        env.reset()
        at_rest = self._rules.images or rng.random() < 0.5
        angles = np.array(REST_POSE) if at_rest else self._hovering[rng.integers(_HOVERING_POSES)].numpy()
        angles, scene = angles + rng.uniform(-1, 1, 6) * _START_SPREAD_RAD, CpuScene(env)
        if kind := self._sampler.draw():
            start = reaching(env.latest, rng)
            angles = start.joints.numpy().astype(float)
            # Only a target that is painted on the table can come nearer than the task allows.
            scene.shorten_the_way(1.0 if self._objects.target.collisions else rng.uniform(0.3, 1), start.object_yaw)
        scene.place(angles, target_yaw=rng.uniform(0, 2 * np.pi))
        self._servos.replace(row, scene.joints, angles, rng)
        _set_friction(env.table._bodies[0].collision_shapes[0], rng.uniform(*_TABLE_FRICTION))
        self._ages[row] = CONTROL_HZ * max(self._rig.delays.image_s + _AGE_ERROR_S * rng.uniform(-1, 1), 0)
        self._streaks[row] = self._strained_steps[row] = 0
        if self._rules.images:
            self._desks.replace_rows(np.array([row]), self._webcams.bare_desks(rng, 1))
        return kind, torch.tensor(angles).float()

    def _observe(self, rows: Tensor, snapshot: Snapshot, first: bool = True) -> Observation:
        index = rows.numpy()
        self._history[index, 0] = now = self._true_scenes(index, snapshot)
        if first:
            self._history[index] = now[:, None]
            self._start_m[rows] = torch.from_numpy(now[:, OBJECTS][:, [0, 1, 8, 9]])
        whole, part = np.divmod(self._ages[index, None], 1)
        newer, older = (self._history[index, whole[:, 0].astype(int) + age] for age in range(2))
        scenes = (newer + part * (older - newer)).astype(np.float32)
        angles = torch.tensor(self._servos.read(index, now[:, ANGLES])).float()
        obs = {"angles": angles, "first": torch.full((len(rows),), first)}
        if self._rules.images:
            images = self._webcams.images(scenes, self._desks.rows(index), self._rng)
            return obs | {"base_rgb": images[:, 0], "wrist_rgb": images[:, 1]}
        obs |= {"scene": torch.from_numpy(scenes), "motion": torch.from_numpy((newer - older)[:, ANGLES])}
        outcomes = {"success": self._task.success(snapshot), "lasts": self._task.lasting_success(snapshot.hands_off())}
        return obs | outcomes | {"state": snapshot.state(), "truth": snapshot.truth()}

    def _true_scenes(self, rows: np.ndarray, snapshot: Snapshot) -> np.ndarray:
        # A mark has no thickness, and keeps its size.
        usual_m = np.array([model.thickness_m for model in self._objects.both])
        scales = np.divide(snapshot.thicknesses.numpy(), usual_m, np.ones((len(rows), 2)), where=usual_m > 0)
        target = snapshot.target_position, [self._scenes[row].target_quaternion for row in rows]
        parts = snapshot.joints, snapshot.object_pose, scales[:, :1], *target, scales[:, 1:]
        return np.concatenate(parts, 1, dtype=np.float32)


def _cautious(make_expert: Any, *arguments: Any) -> Any:
    expert = make_expert(*arguments)
    expert.caution_m = _CAUTION_M
    return expert


def _set_friction(shape: Any, friction: float) -> None:
    shape.physical_material.static_friction = shape.physical_material.dynamic_friction = friction
