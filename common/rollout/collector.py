"""Collecting experience."""

import collections
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from common.distributions import ACTION_RANGES, Distribution
from common.envs.base import RESETTING, Observation, Step, VecEnv, concatenate
from common.errors import notice
from common.model import MEMORY, ActorCritic, RecurrentActorCritic, SeparateActorCritic, to_device
from common.parallel.hardware import require_memory, torch_threads

_VALUE_BATCH = 128
"""The states that are valued at once, or one of each env if those are more."""

Autocast = Callable[[], AbstractContextManager[Any]]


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
        self.env, self._range_is_checked = env, False
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Drop the episodes that are under way."""
        self.obs = dict(self.env.reset(seed))
        self._returns, self._lengths = np.zeros((2, self.env.num_envs), np.float32)

    def step(self, actions: Tensor) -> tuple[Step, dict[str, Tensor]]:
        """Step the envs. Also returns the outcomes of the episodes that ended, if any did."""
        step = self.env.step(actions)
        if MEMORY in self.obs:
            step = _with_memory(step, self.obs[MEMORY])
        self.obs = dict(step.obs)
        self._returns += step.reward.numpy(force=True)
        self._lengths += ~step.info[RESETTING].numpy() if RESETTING in step.info else 1
        if step.final_obs is None:
            return step, {}
        (ended,) = (step.terminated.numpy(force=True) | step.truncated.numpy(force=True)).nonzero()
        totals = {"return": torch.from_numpy(self._returns[ended]), "length": torch.from_numpy(self._lengths[ended])}
        self._returns[ended] = self._lengths[ended] = 0
        return step, totals | {name: values.cpu()[ended] for name, values in step.info.items() if name != RESETTING}

    @torch.no_grad()
    def collect(
        self, model: ActorCritic, num_steps: int, storage: torch.device, autocast: Autocast = nullcontext
    ) -> Rollout:
        """Run `model` for `num_steps` steps, keeping the rollout on the device `storage`."""
        if isinstance(model, RecurrentActorCritic):
            self.obs.setdefault(MEMORY, torch.zeros(self.env.num_envs, model.memory_size))
        obs, device = self._allocate(num_steps, storage), model.device
        columns: dict[str, list[Tensor]] = collections.defaultdict(list)
        infos, episodes, final_obs = [], [], []
        # Idle torch threads spin, on the cores that worker processes need.
        with torch_threads(1) if self.env.has_workers else nullcontext():
            for t in range(num_steps):
                for name, group in self.obs.items():
                    obs[name][t] = group
                with autocast():
                    distribution, value = self._predict(model, to_device(self.obs, device))
                sample = distribution.sample()
                step, ended = self.step(distribution.to_env(sample))
                columns["samples"].append(sample)
                columns["log_probs"].append(distribution.log_prob(sample))
                columns["rewards"].append(step.reward)
                columns["terminated"].append(step.terminated)
                columns["truncated"].append(step.truncated)
                infos.append(step.info)
                if value is not None:
                    columns["values"].append(value.float())
                if step.final_obs is not None:
                    final_obs.append(to_device(step.final_obs, storage))
                    episodes.append(ended)

        fields = {name: torch.stack(column).to(storage) for name, column in columns.items()}
        with autocast():
            if "values" not in fields:
                states = {name: group.flatten(0, 1) for name, group in obs.items()}
                fields["values"] = self._values(model, states).view(num_steps, -1).to(storage)
            next_values = torch.cat([fields["values"][1:], self._values(model, self.obs)[None].to(storage)])
            if final_obs:
                final_values = self._values(model, concatenate(final_obs)).to(storage)
                next_values[fields["terminated"] | fields["truncated"]] = final_values
        info = {name: torch.stack([step_info[name] for step_info in infos]) for name in infos[0]}
        return Rollout(obs, next_values=next_values, info=info, episodes=concatenate(episodes), **fields)

    def _values(self, model: ActorCritic, states: Observation) -> Tensor:
        size, values = max(self.env.num_envs, _VALUE_BATCH), []
        for start in range(0, len(next(iter(states.values()))), size):
            part = {name: group[start : start + size].to(model.device) for name, group in states.items()}
            values.append(model.value(part) if isinstance(model, SeparateActorCritic) else model(part).value)
        return torch.cat(values).float()

    def _predict(self, model: ActorCritic, obs: Observation) -> tuple[Distribution, Tensor | None]:
        """The policy's distribution, and the value unless that can wait. A recurrent model's state moves on."""
        if isinstance(model, RecurrentActorCritic):
            (distribution, value, _), self.obs[MEMORY] = model.unroll(obs)
        elif isinstance(model, SeparateActorCritic):
            distribution, value = model.distribution(obs), None
        else:
            distribution, value, _ = model(obs)
        if not self._range_is_checked:
            self._check_range(distribution)
        return distribution, value

    def _check_range(self, distribution: Distribution) -> None:
        own, wanted = ACTION_RANGES.get(type(distribution)), self.env.action_bounds
        if own and wanted and not all(map(np.allclose, own, wanted)):
            notice(
                f"The policy's actions lie between {own[0]} and {own[1]}, and the env's between {wanted[0]} and "
                f"{wanted[1]}. An adapter with rescale_actions=True maps [-1, 1] onto the env's bounds."
            )
        self._range_is_checked = True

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


def _with_memory(step: Step, memory: Tensor) -> Step:
    """Add a recurrent state to a step's observations. A final observation keeps it, and a new episode starts at 0."""
    done = step.done.to(memory.device)
    fresh = done | step.info[RESETTING].to(memory.device) if RESETTING in step.info else done
    final_obs = None if step.final_obs is None else step.final_obs | {MEMORY: memory[done]}
    return step._replace(obs=step.obs | {MEMORY: memory.masked_fill(fresh[:, None], 0.0)}, final_obs=final_obs)
