"""DAgger (Ross et al., 2011): the expert labels the states that the student gets into."""

import time

import torch

from common.distributions import SquashedGaussian
from common.envs.base import Observation
from common.logs.metrics import Metrics
from common.model import ActorCritic, Prediction
from common.optimizer import Optimizer
from common.ppo import PPO
from common.rollout import Collector, Rollout
from common.supervised import Losses, Replay, Schedule, SupervisedStage
from stack_cube.config import Config
from stack_cube.models.student import Student

_HANDOVER = 0.3
"""The share of the stage over which the student takes over from the expert."""
_EXPERT_LOG_STD = -0.7
"""The expert acts with this much noise, so that the data shows recoveries."""
_QUIET_LOG_STD = -5.0


def supervised_stage(model: Student, losses: Losses, schedule: Schedule, config: Config) -> SupervisedStage:
    """A stage with the `--imitation-` settings."""
    settings = config.warm_start
    optimizer = Optimizer(model.parameters(), settings.imitation_lr, 1.0, (), config.ppo.use_bf16, config.ppo.optimizer)
    sampling = Replay(settings.replay_size), settings.imitation_batch_size, settings.imitation_reuse
    return SupervisedStage(optimizer, losses, schedule, *sampling, model.device)


class Imitation:
    """The imitation stage."""

    def __init__(self, model: Student, ppo: PPO, config: Config) -> None:
        self._model, self._ppo = model, ppo
        self.learner = supervised_stage(model, model.imitation_losses, Schedule(warm_up=0.02), config)
        self.optimizer = self.learner.optimizer

    def iterate(self, collector: Collector, progress: float) -> tuple[Rollout, Metrics]:
        """Gather a rollout and learn from the replay. `progress` is through this stage."""
        started = time.perf_counter()
        mixture = _MixedPolicy(self._model, expert_share=max(1 - progress / _HANDOVER, 0.0))
        rollout = collector.collect(mixture, self._ppo.config.num_steps, self._model.device, self.optimizer.autocast)
        batch = self._ppo.prepare(rollout)
        metrics = {"time/rollout_s": time.perf_counter() - started, "expert_share": mixture.expert_share}
        labels = {"label": self._model.label(batch.obs), "return": batch.values + batch.advantages}
        self.learner.replay.add(batch.obs | labels)
        self._model.update_normalizers(batch.obs)
        return rollout, metrics | self.learner.learn(rollout.size, progress)


class _MixedPolicy(ActorCritic):
    """The expert in some of the envs, and the student in the others."""

    def __init__(self, student: Student, expert_share: float) -> None:
        super().__init__()
        self.student, self.expert_share = student, expert_share

    def forward(self, obs: Observation) -> Prediction:
        prediction = self.student(obs)
        own, count = prediction.distribution, len(prediction.value)
        assert isinstance(own, SquashedGaussian)
        envs = torch.arange(count, device=self.device)[:, None]
        by_expert = envs < self.expert_share * count
        mean = torch.where(by_expert, self.student.label(obs), own.mean) if self.expert_share else own.mean
        # Action noise hides the states in which the student would stall, so half of the envs have almost none.
        log_std = torch.where(envs % 2 == 0, own.log_std, _QUIET_LOG_STD)
        return prediction._replace(
            distribution=SquashedGaussian(mean, torch.where(by_expert, _EXPERT_LOG_STD, log_std))
        )
