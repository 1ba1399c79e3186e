"""ManiSkill's batched envs under the core's contract. It needs nothing of ManiSkill but the env it is given."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from common.envs.base import DEFAULT_GROUP, Observation, Step, VecEnv, select


def flatten_groups(obs: Any, prefix: str = "") -> Observation:
    """A nested observation as groups named like `sensor_data/wrist/rgb`."""
    if isinstance(obs, Tensor):
        return {prefix.rstrip("/") or DEFAULT_GROUP: obs}
    groups: Observation = {}
    for key, part in obs.items():
        groups |= flatten_groups(part, f"{prefix}{key}/")
    return groups


def is_maniskill(env: Any) -> bool:
    """Whether `env` gives ManiSkill's batches of tensors. Its `CPUGymWrapper` makes an ordinary Gymnasium env."""
    while hasattr(type(env), "unwrapped") and "env" in vars(env):
        if type(env).__name__ == "CPUGymWrapper":
            return False
        env = env.env
    return any(base.__module__.startswith("mani_skill.") for base in type(env).__mro__)


def to_numpy(obs: Any) -> Any:
    return {key: to_numpy(part) for key, part in obs.items()} if isinstance(obs, dict) else obs.numpy(force=True)


class ManiSkillEnv(VecEnv):
    """An env from `gymnasium.make`, whose wrapper reports truncation, on either simulation backend.

    `to_groups` picks the groups from the env's nested observation. Without `partial_reset`, termination is ignored
    and all episodes run to the time limit. `to_actions` turns the policy's actions into the env's.
    """

    def __init__(
        self,
        env: Any,
        to_groups: Callable[[Any], Observation] = flatten_groups,
        info_keys: Sequence[str] = ("success",),
        partial_reset: bool = True,
        to_actions: Callable[[Tensor], Any] | None = None,
    ) -> None:
        self.env, self.num_envs = env, env.unwrapped.num_envs
        self._to_groups, self._info_keys, self._partial_reset = to_groups, info_keys, partial_reset
        self._to_actions = to_actions or (lambda actions: actions.to(env.unwrapped.device))
        self.reported_keys: set[str] = set()
        """Those of `info_keys` that some step has had. One that a step lacks counts as false."""

    def reset(self, seed: int) -> Observation:
        return self._copy(self.env.reset(seed=[seed + index for index in range(self.num_envs)])[0])

    def step(self, actions: Tensor) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(self._to_actions(actions))
        self.reported_keys |= info.keys() & set(self._info_keys)
        terminated = terminated & self._partial_reset
        step = Step(
            self._copy(obs),
            reward.float(),
            terminated,
            torch.as_tensor(truncated, device=terminated.device).expand_as(terminated),
            None,
            {key: info.get(key, torch.zeros_like(terminated)).clone() for key in self._info_keys},
        )
        (ended,) = step.done.nonzero(as_tuple=True)
        if not len(ended):
            return step
        fresh = self.env.reset(options={"env_idx": ended})[0]
        return step._replace(obs=self._copy(fresh), final_obs=select(step.obs, ended))

    def close(self) -> None:
        self.env.close()

    def _copy(self, obs: Any) -> Observation:
        # On the GPU, observations are views of buffers that the next step overwrites.
        return {name: group.clone() for name, group in self._to_groups(obs).items()}
