"""Proximal policy optimisation (Schulman et al., 2017)."""

import copy
import math
import time
from typing import Any, NamedTuple

import torch
from torch import Tensor

from common import ranks
from common.advantages import estimate_advantages
from common.config import PPOConfig
from common.envs.base import RESETTING, Observation, select
from common.logs.metrics import Means, Metrics
from common.model import STARTS, ActorCritic, RecurrentActorCritic, to_device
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
        batch = Batch(obs, *(column.flatten(0, 1) for column in columns))
        rows = torch.arange(rollout.size).view(rollout.rewards.shape)
        if isinstance(self.model, RecurrentActorCritic):
            starts = (rollout.terminated | rollout.truncated).roll(1, 0)
            if RESETTING in rollout.info:
                starts |= rollout.info[RESETTING].roll(1, 0).to(starts.device)
            starts[:: self.model.sequence_length] = True
            # Order the rows by env, so that each sequence's steps follow one another.
            obs[STARTS], rows = starts.flatten(), rows.T
        elif RESETTING not in rollout.info:
            return batch
        rows = rows.flatten()
        if RESETTING in rollout.info:
            rows = rows[~rollout.info[RESETTING].flatten()[rows]]
        return batch.select(rows, advantages.device)

    def update(self, batch: Batch, progress: float = 0.0) -> Metrics:
        config, guard = self.config, self.config.kl_guard
        if config.anneal_lr:
            self.optimizer.scale_rate(linear_schedule(progress, config.final_lr_share))
        means, planned, kept = Means(), 0, 0
        restore_point, device = None, self.model.device
        for epoch in range(config.update_epochs):
            minibatches = self._shuffle(batch)
            planned = config.update_epochs * len(minibatches)
            if guard == "rollback_epoch" or (guard == "rollback_update" and epoch == 0):
                restore_point = copy.deepcopy(self.state_dict()), kept
            for rows in minibatches:
                with self.optimizer.autocast():
                    terms = self.losses(batch.select(rows, device), progress)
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
            advantages = _standardized(advantages)
        clipped_ratio = ratio.detach().clamp(1 - clip, 1 + clip)
        gain, clipped_gain = advantages * ratio, advantages * clipped_ratio

        value, returns = value.float(), batch.values + batch.advantages
        error = value - returns
        squared_error = error * error
        if config.clip_vloss:
            clipped_value = batch.values + (value - batch.values).clamp(-clip, clip)
            squared_error = torch.max(squared_error, (clipped_value - returns).square())

        ent_coef = config.ent_coef * linear_schedule(progress, config.final_ent_share)
        with torch.set_grad_enabled(torch.is_grad_enabled() and ent_coef > 0):
            entropy = distribution.entropy()
        steps = {
            # The minimum. Where the clipped gain is less it has no gradient, and saying so shortens the backward pass.
            "policy_loss": torch.where(clipped_gain < gain, clipped_gain, gain),
            "value_loss": squared_error,
            "entropy": entropy if entropy.shape == gain.shape else entropy.mean().expand_as(gain),
            "kl": _approximate_kl(log_ratio.detach()),
            "clip_fraction": clipped_ratio != ratio,
        }
        # On a small network each operation counts, so all terms are averaged and weighed at once.
        share = 1 / len(gain)
        means = torch.stack(list(steps.values())).sum(1) * gain.new_tensor([-share, share / 2, share, share, share])
        loss = (means * means.new_tensor([1, config.vf_coef, -ent_coef, 0, 0])).sum()
        terms = {"loss": loss} | dict(zip(steps, means.unbind(), strict=True))
        if extra_loss is not None:
            terms |= {"loss": terms["loss"] + extra_loss, "extra_loss": extra_loss}
        return terms

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _shuffle(self, batch: Batch) -> tuple[Tensor, ...]:
        """The rows of each minibatch. A recurrent model's sequences are shuffled whole."""
        order, largest = torch.randperm(len(batch.samples)), self.config.minibatch_size
        if STARTS in batch.obs:
            order = order[batch.obs[STARTS].cpu().cumsum(0) - 1].argsort(stable=True)
        if largest:
            return split_evenly(order, largest)
        return order.tensor_split(max(1, min(self.config.num_minibatches, len(order) // 2)))

    @torch.no_grad()
    def _divergence(self, batch: Batch, rows: Tensor) -> float:
        """How far the present weights are from the rollout's, so that an epoch's last step counts too."""
        batch = batch.select(rows, self.model.device)
        with self.optimizer.autocast():
            log_probs = self.model(batch.obs).distribution.log_prob(batch.samples)
        return ranks.mean(_approximate_kl(log_probs - batch.log_probs).mean().item())

    def _metrics(self, batch: Batch, means: Means, skipped: int) -> Metrics:
        return_variance = (batch.values + batch.advantages).var().item()
        return {f"ppo/{name}": value for name, value in means.result().items()} | {
            "ppo/explained_variance": 1 - batch.advantages.var().item() / return_variance if return_variance else 0.0,
            "ppo/learning_rate": self.optimizer.learning_rate,
            "ppo/skipped_updates": skipped,
        }


def _standardized(values: Tensor) -> Tensor:
    """(values - mean) / std, in one operation. The weight makes up for layer_norm's biased variance."""
    unbiased = torch.full_like(values, math.sqrt(1 - 1 / len(values)))
    return torch.layer_norm(values, values.shape, unbiased, eps=1e-16)


def _approximate_kl(log_ratio: Tensor) -> Tensor:
    """For each step, an unbiased estimate of KL(old ‖ new) that is never negative."""
    return log_ratio.expm1() - log_ratio
