"""The auxiliary loss of an `EstimatingPolicy`, which is minimised between PPO's iterations."""

import time

import torch

from common.envs.base import Observation
from common.logs.metrics import Metrics, prefixed
from common.model import to_device
from common.optimizer import Optimizer, linear_schedule
from common.supervised import fit
from stack_cube.config import Config
from stack_cube.models.estimating_policy import ESTIMATE, EstimatingPolicy
from stack_cube.training.replay import Replay


class Estimation:
    """It learns from a replay, with the settings of imitation."""

    def __init__(self, model: EstimatingPolicy, config: Config) -> None:
        self._model, self._config, self._replay = model, config.warm_start, Replay(config.warm_start.replay_size)
        self.optimizer = Optimizer(model.parameters(), self._config.imitation_lr, 1.0, use_bf16=config.ppo.use_bf16)

    @torch.no_grad()
    def observe(self, obs: Observation) -> Observation:
        """Keep the frames, and put their estimate in place of the images."""
        self._replay.add(obs)
        with self.optimizer.autocast():
            estimate = self._model.estimate(to_device(obs, self._model.device))
        return {"state": obs["state"], "truth": obs["truth"], ESTIMATE: estimate.to(obs["state"].device)}

    def learn(self, new_frames: int, progress: float) -> Metrics:
        started, size = time.perf_counter(), self._config.imitation_batch_size
        self.optimizer.scale_rate(linear_schedule(progress, 0.02))
        count = max(1, round(self._config.imitation_reuse * new_frames / size))
        losses = fit(
            self.optimizer, self._model.estimation_losses, self._replay.minibatches(count, size, self._model.device)
        )
        return prefixed("supervised", losses) | {"time/supervised_s": time.perf_counter() - started}
