"""Training for a real rig: the planner attempts towers with modelled servos, and perception learns from its scenes.

Physics is slow and its scenes differ little from step to step, so each is varied and rendered on several random desks.
"""

import math
import time
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from common.envs.base import Observation, select
from common.errors import UserError
from common.evaluation import run_episodes
from common.logs.metrics import Metrics
from common.model import to_device
from common.optimizer import Optimizer
from common.rollout import Collector
from common.run import Run
from common.run.trainer import Trainer
from common.supervised import Replay, Schedule, SupervisedStage
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.chain import HAND, Chain, heading
from stack_cube.config import Config
from stack_cube.evaluation.episodes import report
from stack_cube.models.rig.planner import PlannerState
from stack_cube.models.rig.policy import Actor, RigPolicy
from stack_cube.models.rig.triangulation import CubeEstimate
from stack_cube.sim.desk.env import DeskEnv
from stack_cube.sim.desk.webcams import ANGLES, CUBES, cube_poses, cube_yaws, random_zero_errors
from stack_cube.task.rig import Rig

_CAMERA_SHARE, _VALIDATION_ENVS = 0.1, 8
_SCENES, _FRAMES, _DETECTIONS, _DETECTION_BATCH = 200_000, 6000, 50_000, 192
_FRAMES_PER_STEP, _USES_PER_FRAME = 2, 2
_FIRST_STEPS = 140
"""The first rollout lasts about an attempt, so that learning begins with all of its phases."""
_SCHEDULE = Schedule(warm_up=0.01, decay_from=0.4)
_ORACLE_ERROR_M, _ORACLE_ERROR_RAD = 0.003, 0.1
_KEYPOINT_WEIGHTS = {"heatmap": 0.5, "place": 4.0, "spread": 0.1, "size": 1.0, "yaw": 2.0}


class RigTrainer(Trainer):
    def __init__(self, config: Config, rig: Rig, arm: ArmModel, run: Run) -> None:
        self._config, size, count = config, config.task.image_size, config.ppo.num_envs
        if size % 8:
            raise UserError(f"--image-size is {size}; with --rig it must be a multiple of 8")
        self._model = RigPolicy(rig, arm, size)
        super().__init__(run, {"rig_policy": self._model}, {"arm": arm.files, "rig": rig.model_dump()})
        optimizer = Optimizer(self._model.parameters(), config.real_arm.perception_lr, max_grad_norm=5.0)
        sampling = Replay(_FRAMES), config.real_arm.perception_batch_size, _USES_PER_FRAME
        self._perception = SupervisedStage(optimizer, self._losses, _SCHEDULE, *sampling, torch.device("cpu"))
        self._env = DeskEnv(rig, arm, size, count, math.ceil(_CAMERA_SHARE * count))
        self._validation = DeskEnv(rig, arm, size, min(_VALIDATION_ENVS, config.run.eval_episodes))
        self._rng, self._collector = np.random.default_rng(run.env_seed), Collector(self._env, run.env_seed)
        self._actor = NoisyOracleActor(self._model, self._env)
        self._scenes, self._detections = Replay(_SCENES), Replay(_DETECTIONS)

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        started, ppo = time.perf_counter(), self._config.ppo
        first_steps = 0 if self._scenes.added else min(_FIRST_STEPS, self._config.run.total_timesteps // ppo.num_envs)
        steps = max(ppo.num_steps, first_steps)
        for _ in range(steps):
            self._scenes.add({name: self._collector.obs[name] for name in ("scene", "motion")})
            step, outcomes = self._collector.step(self._actor(self._collector.obs))
            # Only the attempts that used the cameras count. The others used the true state.
            has_cameras = step.done.nonzero()[:, 0] < self._env.num_camera_envs
            self.window.add(select(outcomes, has_cameras) if outcomes else {})
        frames = _FRAMES_PER_STEP * ppo.batch_size
        self._perception.replay.add(self._draw(frames))
        metrics = {"time/rollout_s": time.perf_counter() - started}
        self._model.train()
        return steps * ppo.num_envs, metrics | self._perception.learn(frames, progress)

    def evaluate(self, episodes: int, seed: int) -> Metrics:
        return report(run_episodes(self._validation, Actor(self._model), episodes, seed)).scalars()

    def stateful(self) -> dict[str, Any]:
        return {"optimizer": self._perception.optimizer}

    def _draw(self, count: int) -> Observation:
        """Images of `count` scenes from the replay, with their labels."""
        webcams, rng, frames = self._env.webcams, self._rng, self._scenes.sample(count)
        scenes, desks = _varied(frames.pop("scene").numpy(), webcams.chain, rng), webcams.random_desks(rng, count)
        frames |= {"images": webcams.images(scenes, desks, rng), "keypoints": webcams.keypoints(scenes, desks)}
        return frames | {"angles": torch.from_numpy(scenes[:, ANGLES])} | _relative_to_hand(scenes, webcams.chain)

    def _losses(self, batch: Observation) -> dict[str, Tensor]:
        images, labels = batch["images"].to(self.run.device), batch["keypoints"].to(self.run.device)
        detectors: Any = self._model.detectors
        base, wrist = (detectors[view].losses(images[:, view], labels[:, view]) for view in range(2))
        losses = {name: (base[0][name] + wrist[0][name]) / 2 for name in _KEYPOINT_WEIGHTS}
        # Triangulation is cheap, so it learns from many earlier detections, each time with other joint errors.
        kept = {name: batch[name] for name in ("angles", "motion", "offsets", "turn")}
        self._detections.add(kept | {"detections": torch.stack([base[1], wrist[1]], 1).cpu()})
        earlier = self._detections.sample(_DETECTION_BATCH)
        mistiming = 0.5 * torch.randn(_DETECTION_BATCH, 1) * earlier["motion"]
        earlier["angles"] += mistiming + torch.from_numpy(random_zero_errors(self._rng, _DETECTION_BATCH))
        earlier, triangulation = to_device(earlier, self.run.device), self._model.triangulation
        truth = _as_reported(earlier, earlier["angles"], triangulation.chain)
        losses |= triangulation.losses(earlier["detections"], earlier["angles"], *truth)
        weights = _KEYPOINT_WEIGHTS | {"position": 1.0, "uncertainty": 0.2, "fused_yaw": 0.5}
        return losses | {"loss": torch.stack([weight * losses[name] for name, weight in weights.items()]).sum()}


class NoisyOracleActor(Actor):
    """In the envs that take no images, the planner gets the true state with noise, which is far cheaper."""

    def __init__(self, policy: RigPolicy, env: DeskEnv) -> None:
        super().__init__(policy)
        self._num_camera_envs, self._chain = env.num_camera_envs, env.webcams.chain
        self._bias = torch.zeros(env.num_envs, 7)

    def _estimate(self, obs: Observation, memory: PlannerState) -> CubeEstimate:
        # An error that drifts slowly brings the near misses and the recoveries that the cameras will bring.
        self._bias = 0.98 * self._bias + 0.2 * torch.randn_like(self._bias)
        truth = _relative_to_hand(obs["scene"].numpy(), self._chain)
        truth["offsets"] += _ORACLE_ERROR_M * self._bias[:, :6].view(-1, 2, 3)
        truth["turn"] += _ORACLE_ERROR_RAD * self._bias[:, 6]
        places, yaw = _as_reported(truth, self._policy.planner.angles_when_seen(memory).cpu(), self._chain)
        noisy = CubeEstimate(places, torch.full_like(yaw, _ORACLE_ERROR_M), yaw, torch.ones_like(yaw))
        rows = slice(self._num_camera_envs)
        seen = super()._estimate({"images": obs["images"][rows]}, PlannerState(*(part[rows] for part in memory)))
        parts = zip(seen, noisy, strict=True)
        return CubeEstimate(*(torch.cat([own, rest[len(own) :].to(own)]) for own, rest in parts))


def _varied(scenes: np.ndarray, chain: Chain, rng: np.random.Generator) -> np.ndarray:
    """Nudge the cubes, so that their places cannot be guessed from the arm's. Turn some, and take a few away."""
    cubes = scenes[:, CUBES].reshape(-1, 2, 8).copy()
    red, green = cubes.swapaxes(0, 1)
    in_hand = scenes[:, 5] < 0.3
    red[:, :3] += rng.normal(0, 0.002, (len(red), 3)) * np.where(in_hand[:, None], (0.5, 0.5, 1), (2, 2, 0))
    green[:, :2] += rng.normal(0, 0.004, (len(red), 2))
    turned = np.column_stack([~in_hand & (rng.random(len(red)) < 0.5), rng.random(len(red)) < 0.6])
    angles = turned * np.column_stack([rng.normal(0, 0.3, len(red)), rng.uniform(0, np.pi, len(red))])
    # Panning the arm and its cubes together gives another scene that could have happened.
    panned = scenes[:, ANGLES] + np.pad(rng.normal(0, 0.07, (len(red), 1)), ((0, 0), (0, 5))).astype(np.float32)
    old, new = (chain(torch.from_numpy(joints))[:, 0].numpy() for joints in (scenes[:, ANGLES], panned))
    pan = new @ np.linalg.inv(old)
    cubes[..., :3] = cubes[..., :3] @ pan[:, :3, :3].swapaxes(1, 2) + pan[:, None, :3, 3]
    angles += np.arctan2(pan[:, 1, :1], pan[:, 0, :1])
    before = Rotation.from_quat(cubes[..., 3:7].reshape(-1, 4), scalar_first=True)
    after = Rotation.from_rotvec(angles.reshape(-1, 1) * (0, 0, 1)) * before
    cubes[..., 3:7] = after.as_quat(scalar_first=True).reshape(-1, 2, 4)
    cubes[..., 0] += 1.5 * (rng.random((len(red), 2)) < 0.015)
    return np.column_stack([panned, cubes.reshape(len(red), -1)])


def _relative_to_hand(scenes: np.ndarray, chain: Chain) -> Observation:
    """The true `offsets` of the red cube and its goal from the tool, and the red cube's `turn` against the hand."""
    frames, cubes = chain(torch.from_numpy(scenes[:, ANGLES])), torch.tensor(scenes[:, CUBES]).view(-1, 2, 8)
    offsets = cubes[..., :3] - chain.tool(frames)[:, None]
    offsets[:, 1, 2] += cubes[..., 7].mean(1)
    yaw = torch.from_numpy(cube_yaws(cube_poses(scenes)[:, 0])).float()
    return {"offsets": offsets, "turn": yaw - heading(frames[:, HAND])}


def _as_reported(truth: Observation, angles: Tensor, chain: Chain) -> tuple[Tensor, Tensor]:
    """The places and the yaw of a faultless `CubeEstimate` by an arm that reports `angles`."""
    frames = chain(angles)
    yaw = 4 * (heading(frames[:, HAND]) + truth["turn"])
    return chain.tool(frames)[:, None] + truth["offsets"], torch.stack([yaw.cos(), yaw.sin()], 1)
