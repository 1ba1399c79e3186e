"""Collecting experience."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv, concatenate, select
from common.model import ActorCritic, SeparateActorCritic, to_device
from common.parallel.hardware import require_memory, torch_threads

_VALUE_BATCH = 128


@dataclass
class Rollout:
    """T steps of N envs. Tensors begin with [T, N], except for `episodes`."""

    obs: Observation
    samples: Tensor
    """What the distribution drew, before `to_env`."""
    log_probs: Tensor
    values: Tensor
    next_values: Tensor
    """The value of the state that the step led to; at an episode's end, of its final observation."""
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    info: dict[str, Tensor]
    episodes: dict[str, Tensor]
    """The `return`, the `length` and the last info of each episode that ended."""

    @property
    def size(self) -> int:
        return self.rewards.numel()


class Collector:
    """Steps a vector env, and carries its episodes over from one rollout to the next."""

    def __init__(self, env: VecEnv, seed: int) -> None:
        self.env = env
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Drop the episodes that are under way."""
        self.obs = self.env.reset(seed)
        # Small arrays cost a fraction of what small tensors do.
        self._returns, self._lengths = np.zeros((2, self.env.num_envs), np.float32)

    def step(self, actions: Tensor) -> tuple[Step, dict[str, Tensor]]:
        """Step the envs. Also returns the outcomes of the episodes that ended, if any did."""
        step = self.env.step(actions)
        self.obs = step.obs
        self._returns += step.reward.numpy(force=True)
        self._lengths += 1
        if step.final_obs is None:
            return step, {}
        (ended,) = step.done.numpy(force=True).nonzero()
        totals = {"return": torch.from_numpy(self._returns[ended]), "length": torch.from_numpy(self._lengths[ended])}
        self._returns[ended] = self._lengths[ended] = 0
        return step, totals | {name: values.cpu()[ended] for name, values in step.info.items()}

    @torch.no_grad()
    def collect(
        self,
        model: ActorCritic,
        num_steps: int,
        storage: torch.device,
        autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> Rollout:
        """Run `model` for `num_steps` steps, keeping the rollout on the device `storage`."""
        device, obs = model.device, self._allocate(num_steps, storage)
        columns: list[tuple[Tensor, ...]] = []
        step_values, infos, episodes, final_obs = [], [], [], []
        # Idle torch threads spin, on the cores that worker processes need.
        with torch_threads(1) if self.env.has_workers else nullcontext():
            for t in range(num_steps):
                for name, group in self.obs.items():
                    obs[name][t] = group
                with autocast():
                    if isinstance(model, SeparateActorCritic):
                        distribution = model.distribution(to_device(self.obs, device))
                    else:
                        distribution, value, _ = model(to_device(self.obs, device))
                        step_values.append(value)
                sample = distribution.sample()
                step, ended = self.step(distribution.to_env(sample))
                if step.final_obs is not None:
                    final_obs.append(to_device(step.final_obs, storage))
                    episodes.append(ended)
                log_prob = distribution.log_prob(sample)
                columns.append((sample, log_prob, step.reward, step.terminated, step.truncated))
                infos.append(step.info)

        def value_of(states: Observation) -> Tensor:
            chunks = torch.arange(len(next(iter(states.values())))).split(max(self.env.num_envs, _VALUE_BATCH))
            critic = model.value if isinstance(model, SeparateActorCritic) else lambda chunk: model(chunk).value
            with autocast():
                parts = [critic(to_device(select(states, rows), device)) for rows in chunks]
            return torch.cat(parts).to(storage).float()

        samples, log_probs, rewards, terminated, truncated = (
            torch.stack(column).to(storage) for column in zip(*columns, strict=True)
        )
        if step_values:
            values = torch.stack(step_values).to(storage).float()
        else:
            values = value_of({name: group.flatten(0, 1) for name, group in obs.items()}).view(num_steps, -1)
        next_values = torch.cat([values[1:], value_of(self.obs)[None]])
        if final_obs:
            next_values[terminated | truncated] = value_of(concatenate(final_obs))
        info = {name: torch.stack([step_info[name] for step_info in infos]) for name in infos[0]}
        return Rollout(
            obs, samples, log_probs, values, next_values, rewards, terminated, truncated, info, concatenate(episodes)
        )

    def _allocate(self, num_steps: int, storage: torch.device) -> Observation:
        if storage.type == "cpu":
            size_bytes = num_steps * sum(group.nbytes for group in self.obs.values())
            require_memory(size_bytes, "a rollout", "lower --num-envs or --num-steps")
        return {name: group.new_empty(num_steps, *group.shape, device=storage) for name, group in self.obs.items()}

    def state_dict(self) -> dict[str, Any]:
        """The episodes under way. They can be restored only together with the env's own state."""
        return {"obs": self.obs, "returns": torch.tensor(self._returns), "lengths": torch.tensor(self._lengths)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.obs, self._returns, self._lengths = state["obs"], state["returns"].numpy(), state["lengths"].numpy()
