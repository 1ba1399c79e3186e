"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347). Equation numbers are the paper's.

`PPO.iterate` is one iteration of its Algorithm 1, and `PPO.losses` is its objective.
"""

import copy
import math
import time
from typing import Any

import torch
from torch import Tensor

from common import ranks
from common.advantages import estimate_advantages
from common.config import PPOConfig
from common.logs.metrics import Means, Metrics
from common.model import ActorCritic
from common.optimizer import Optimizer, linear_schedule
from common.rollout import Collector, Rollout
from common.rollout.batch import Batch, flatten_rollout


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
            name=config.optimizer,
        )

    def iterate(
        self, collector: Collector, progress: float = 0.0, num_steps: int | None = None
    ) -> tuple[Rollout, Metrics]:
        """Collect a rollout and learn from it. `progress`, from 0 to 1, drives the schedules."""
        storage = torch.device("cpu") if self.config.buffer_on_cpu else self.model.device
        started = time.perf_counter()
        rollout = collector.collect(self.model, num_steps or self.config.num_steps, storage, self.optimizer.autocast)
        collected = time.perf_counter()
        batch = self.prepare(rollout)
        metrics = self.update(batch, progress)
        self.model.update_normalizers(rollout.obs)
        times = {"time/rollout_s": collected - started, "time/update_s": time.perf_counter() - collected}
        return rollout, metrics | times

    def prepare(self, rollout: Rollout) -> Batch:
        """Estimate each step's advantage (equations 11 and 12)."""
        advantages = estimate_advantages(
            rewards=rollout.rewards * self.config.reward_scale,
            values=rollout.values,
            next_values=rollout.next_values,
            terminated=rollout.terminated,
            truncated=rollout.truncated,
            gamma=self.config.gamma,
            gae_lambda=self.config.gae_lambda,
            kind=self.config.advantage,
            bootstrap_terminal=self.config.bootstrap_terminal,
        )
        return flatten_rollout(rollout, advantages, self.model)

    def update(self, batch: Batch, progress: float = 0.0) -> Metrics:
        """Learn from one batch, at the learning rate that the schedule or the last update's divergence has set."""
        config = self.config
        share = linear_schedule(progress, config.final_lr_share) if config.anneal_lr else 1.0
        if config.anneal_lr and not config.adaptive_lr:
            self.optimizer.scale_rate(share)
        metrics = self._run_epochs(batch, progress)
        if config.adaptive_lr:
            # An update that the guard cut short went too far, even if it has been rolled back.
            rows = batch.shuffled_rows(config.num_minibatches, config.minibatch_size)[0]
            kl = math.inf if metrics["ppo/skipped_updates"] else self._divergence(batch, rows)
            self.optimizer.adapt_rate(kl, share * config.target_kl)
        return metrics

    def _run_epochs(self, batch: Batch, progress: float) -> Metrics:
        """Optimise the objective for several epochs of minibatches, unless the KL guard ends that early."""
        config, guard = self.config, self.config.kl_guard
        means, steps_kept, restore_point = Means(), 0, None
        for epoch in range(config.update_epochs):
            if guard == "rollback_epoch" or (guard == "rollback_update" and epoch == 0):
                restore_point = copy.deepcopy(self.state_dict()), steps_kept
            minibatches = batch.shuffled_rows(config.num_minibatches, config.minibatch_size)
            steps_planned = config.update_epochs * len(minibatches)

            for rows in minibatches:
                with self.optimizer.autocast():
                    terms = self.losses(batch.select(rows, self.model.device), progress)
                means.add(terms)
                if guard == "stop_minibatch" and ranks.mean(terms["kl"].item()) > config.target_kl:
                    return self._metrics(batch, means, steps_planned - steps_kept)
                self.optimizer.minimize(terms["loss"])
                steps_kept += 1

            if guard not in ("off", "stop_minibatch") and self._divergence(batch, minibatches[0]) > config.target_kl:
                if restore_point is not None:
                    state, steps_kept = restore_point
                    self.load_state_dict(state)
                break
        return self._metrics(batch, means, steps_planned - steps_kept)

    def losses(self, batch: Batch, progress: float = 0.0) -> dict[str, Tensor]:
        """The `loss` to minimise on one minibatch, with its terms and diagnostics."""
        config, epsilon = self.config, self.config.clip_coef
        distribution, value, extra_loss = self.model(batch.obs)

        # The clipped surrogate objective (equation 7).
        advantages = batch.advantages
        if config.norm_adv:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_ratio = distribution.log_prob(batch.samples) - batch.log_probs
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - epsilon, 1 + epsilon)
        policy_loss = -torch.min(ratio * advantages, clipped_ratio * advantages).mean()

        # The value function's squared error. Clipping it is not in the paper, but is in the authors' code.
        value, returns = value.float(), batch.values + batch.advantages
        squared_error = (value - returns).square()
        if config.clip_vloss:
            clipped_value = batch.values + (value - batch.values).clamp(-epsilon, epsilon)
            squared_error = torch.max(squared_error, (clipped_value - returns).square())
        value_loss = 0.5 * squared_error.mean()

        # The whole objective (equation 9), negated.
        entropy = distribution.entropy().mean()
        ent_coef = config.ent_coef * linear_schedule(progress, config.final_ent_share)
        loss = policy_loss + config.vf_coef * value_loss - ent_coef * entropy

        terms = {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": _approximate_kl(log_ratio.detach()),
            "old_approx_kl": -log_ratio.detach().mean(),
            "clip_fraction": (clipped_ratio != ratio).float().mean(),
        }
        if extra_loss is not None:
            terms |= {"loss": loss + extra_loss, "extra_loss": extra_loss}
        return terms

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    @torch.no_grad()
    def _divergence(self, batch: Batch, rows: Tensor) -> float:
        """The KL divergence of the present policy from the rollout's, so that an epoch's last step counts too."""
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
    """An unbiased estimate of KL(old ‖ new) that is never negative: the mean of (r - 1) - log r."""
    return (log_ratio.expm1() - log_ratio).mean()
