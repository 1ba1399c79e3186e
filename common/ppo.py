"""Proximal policy optimisation (Schulman et al., 2017)."""

import copy
import time
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from common import ranks
from common.advantages import estimate_advantages
from common.config import PPOConfig
from common.envs.base import Observation, select
from common.logs.metrics import Means, Metrics
from common.model import ActorCritic, to_device
from common.optimizer import Optimizer, linear_schedule, split_evenly
from common.rollout import Collector, Rollout


class Batch(NamedTuple):
    """B steps to learn from."""

    obs: Observation
    samples: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor

    def select(self, rows: Tensor, device: torch.device) -> "Batch":
        columns = (column.index_select(0, rows.to(column.device)).to(device) for column in self[1:])
        return Batch(to_device(select(self.obs, rows), device), *columns)


class PPO:
    """Trains `model`. The caller owns the loop, and calls `iterate` until its budget is spent."""

    def __init__(self, model: ActorCritic, config: PPOConfig) -> None:
        self.model, self.config = model, config
        self.optimizer = Optimizer(
            model.parameters(),
            config.learning_rate,
            config.max_grad_norm,
            clipped_apart=model.critic_parameters() if config.clip_separately else (),
            use_bf16=config.use_bf16,
        )

    def iterate(
        self, collector: Collector, progress: float = 0.0, num_steps: int | None = None
    ) -> tuple[Rollout, Metrics]:
        """Collect a rollout and learn from it. `progress`, from 0 to 1, drives the schedules."""
        started = time.perf_counter()
        storage = torch.device("cpu") if self.config.buffer_on_cpu else self.model.device
        rollout = collector.collect(self.model, num_steps or self.config.num_steps, storage, self.optimizer.autocast)
        collected = time.perf_counter()
        metrics = self.update(self.prepare(rollout), progress)
        self.model.update_normalizers(rollout.obs)
        times = {"time/rollout_s": collected - started, "time/update_s": time.perf_counter() - collected}
        return rollout, metrics | times

    def prepare(self, rollout: Rollout) -> Batch:
        config = self.config
        advantages = estimate_advantages(
            rewards=rollout.rewards * config.reward_scale,
            values=rollout.values,
            next_values=rollout.next_values,
            terminated=rollout.terminated,
            truncated=rollout.truncated,
            gamma=config.gamma,
            gae_lambda=config.gae_lambda,
            kind=config.advantage,
            bootstrap_terminal=config.bootstrap_terminal,
        )
        columns = (rollout.samples, rollout.log_probs, rollout.values, advantages)
        obs = {name: group.flatten(0, 1) for name, group in rollout.obs.items()}
        return Batch(obs, *(column.flatten(0, 1) for column in columns))

    def update(self, batch: Batch, progress: float = 0.0) -> Metrics:
        config, guard = self.config, self.config.kl_guard
        if config.anneal_lr:
            self.optimizer.scale_rate(linear_schedule(progress, config.final_lr_share))
        means, planned, kept = Means(), 0, 0
        restore_point = None
        for epoch in range(config.update_epochs):
            minibatches = self._shuffle(len(batch.samples))
            planned = config.update_epochs * len(minibatches)
            if guard == "rollback_epoch" or (guard == "rollback_update" and epoch == 0):
                restore_point = copy.deepcopy(self.state_dict()), kept
            for rows in minibatches:
                with self.optimizer.autocast():
                    terms = self.losses(batch.select(rows, self.model.device), progress)
                means.add(terms)
                if guard == "stop_minibatch" and ranks.mean(terms["kl"].item()) > config.target_kl:
                    return self._metrics(batch, means, planned - kept)
                self.optimizer.minimize(terms["loss"])
                kept += 1
            if guard not in ("off", "stop_minibatch") and self._divergence(batch, minibatches[0]) > config.target_kl:
                if restore_point is not None:
                    state, kept = restore_point
                    self.load_state_dict(state)
                break
        return self._metrics(batch, means, planned - kept)

    def losses(self, batch: Batch, progress: float = 0.0) -> dict[str, Tensor]:
        """The `loss` to minimise on one minibatch, with its terms and diagnostics."""
        config, clip = self.config, self.config.clip_coef
        distribution, value, extra_loss = self.model(batch.obs)
        log_ratio = distribution.log_prob(batch.samples) - batch.log_probs
        ratio = log_ratio.exp()

        advantages = batch.advantages
        if config.norm_adv:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        gain, clipped_gain = advantages * ratio, advantages * ratio.detach().clamp(1 - clip, 1 + clip)
        # Their minimum. Where the clipped one is less it has no gradient, and saying so shortens the backward pass.
        policy_loss = -torch.where(clipped_gain < gain, clipped_gain, gain).mean()

        value, returns = value.float(), batch.values + batch.advantages
        squared_error = functional.mse_loss(value, returns, reduction="none")
        if config.clip_vloss:
            clipped_value = batch.values + (value - batch.values).clamp(-clip, clip)
            squared_error = torch.max(squared_error, (clipped_value - returns).square())
        value_loss = 0.5 * squared_error.mean()

        entropy = distribution.entropy().mean()
        ent_coef = config.ent_coef * linear_schedule(progress, config.final_ent_share)
        terms = {
            "loss": policy_loss + config.vf_coef * value_loss - ent_coef * entropy,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": _approximate_kl(log_ratio.detach()),
            "clip_fraction": ((ratio.detach() - 1).abs() > clip).float().mean(),
        }
        if extra_loss is not None:
            terms |= {"loss": terms["loss"] + extra_loss, "extra_loss": extra_loss}
        return terms

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _shuffle(self, size: int) -> tuple[Tensor, ...]:
        order, largest = torch.randperm(size), self.config.minibatch_size
        return split_evenly(order, largest) if largest else order.tensor_split(self.config.num_minibatches)

    @torch.no_grad()
    def _divergence(self, batch: Batch, rows: Tensor) -> float:
        """How far the present weights are from the rollout's, so that an epoch's last step counts too."""
        batch = batch.select(rows, self.model.device)
        with self.optimizer.autocast():
            log_probs = self.model(batch.obs).distribution.log_prob(batch.samples)
        return ranks.mean(_approximate_kl(log_probs - batch.log_probs).item())

    def _metrics(self, batch: Batch, means: Means, skipped: int) -> Metrics:
        return_variance = (batch.values + batch.advantages).var().item()
        return {f"ppo/{name}": value for name, value in means.result().items()} | {
            "ppo/explained_variance": 1 - batch.advantages.var().item() / return_variance if return_variance else 0.0,
            "ppo/learning_rate": self.optimizer.learning_rate,
            "ppo/skipped_updates": skipped,
        }


def _approximate_kl(log_ratio: Tensor) -> Tensor:
    """An unbiased estimate of KL(old ‖ new) that is never negative."""
    return (log_ratio.expm1() - log_ratio).mean()
