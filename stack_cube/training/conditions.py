"""The conditions under which a policy is trained. By default it sees clean images and has ideal servos."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from common.envs.base import MappedObservations, Observation, VecEnv
from common.logs.metrics import Metrics
from common.model import to_device
from common.optimizer import Optimizer
from common.supervised import Schedule, SupervisedStage
from stack_cube.config import ENV_ID, Config
from stack_cube.models.estimating_policy import ESTIMATE, EstimatingPolicy, make_policy
from stack_cube.models.student import Student
from stack_cube.task.camera_views import Cameras
from stack_cube.task.episode_rules import EpisodeRules
from stack_cube.training.imitation import supervised_stage


class Estimation(Protocol):
    """Supervised learning of where the objects are, beside the stages that train the motion."""

    optimizer: Optimizer

    def learn(self, steps: int, progress: float, /) -> Metrics: ...


class Conditions(Protocol):
    network: Student
    """What imitation and PPO train."""
    networks: dict[str, nn.Module]
    assets: dict[str, Any]
    """With `networks`, what a checkpoint holds."""
    estimation: Estimation | None
    sees_images: bool
    learns_motion: bool

    def for_expert(self, env: VecEnv) -> VecEnv:
        """The env with the actions that the task's expert gives."""

    def for_learning(self, env: VecEnv, is_shaped: bool) -> VecEnv:
        """What training collects from. `env` is from `for_expert`, and `is_shaped` if it rewards progress."""

    def for_validation(self, rules: EpisodeRules) -> tuple[EpisodeRules, Callable[[Observation], Tensor]]:
        """The rules of a validation episode, given the user's, and the policy as it is now."""


class IdealConditions:
    sees_images = learns_motion = True

    def __init__(self, config: Config, cameras: Cameras, device: torch.device) -> None:
        self.network: Student = make_policy(config, cameras).to(device)
        self.networks: dict[str, nn.Module] = {"model": self.network}
        self.assets: dict[str, Any] = {} if config.task.env_id == ENV_ID else {"cameras": cameras}
        self.estimation: Estimation | None = None
        if isinstance(model := self.network, EstimatingPolicy):
            self.estimation = supervised_stage(model, model.estimation_losses, Schedule(final_share=0.02), config)

    def for_expert(self, env: VecEnv) -> VecEnv:
        return env

    def for_learning(self, env: VecEnv, is_shaped: bool) -> VecEnv:
        return MappedObservations(env, self._estimate) if self.estimation else env

    def for_validation(self, rules: EpisodeRules) -> tuple[EpisodeRules, Callable[[Observation], Tensor]]:
        return rules, functools.partial(self.network.act, deterministic=True)

    @torch.no_grad()
    def _estimate(self, obs: Observation) -> Observation:
        """Keep the frames for the estimate to learn from, and put the estimate in place of the images."""
        assert isinstance(self.estimation, SupervisedStage) and isinstance(self.network, EstimatingPolicy)
        self.estimation.replay.add(obs)
        with self.estimation.optimizer.autocast():
            estimate = self.network.estimate(to_device(obs, self.network.device))
        return {"state": obs["state"], "truth": obs["truth"], ESTIMATE: estimate.to(obs["state"].device)}
