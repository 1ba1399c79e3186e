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


class ManiSkillEnv(VecEnv):
    """An env from `gymnasium.make`, whose wrapper reports truncation, on either simulation backend.

    `to_groups` picks the groups from the env's nested observation. Without `partial_reset`, termination is ignored
    and all episodes run to the time limit.
    """

    def __init__(
        self,
        env: Any,
        to_groups: Callable[[Any], Observation] = flatten_groups,
        info_keys: Sequence[str] = ("success",),
        partial_reset: bool = True,
    ) -> None:
        self.env, self.num_envs = env, env.unwrapped.num_envs
        self._to_groups, self._info_keys, self._partial_reset = to_groups, info_keys, partial_reset

    def reset(self, seed: int) -> Observation:
        return self._copy(self.env.reset(seed=[seed + index for index in range(self.num_envs)])[0])

    def step(self, actions: Tensor) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(actions.to(self.env.unwrapped.device))
        terminated = terminated & self._partial_reset
        step = Step(
            self._copy(obs),
            reward.float(),
            terminated,
            torch.as_tensor(truncated, device=terminated.device).expand_as(terminated),
            None,
            {key: info[key].clone() for key in self._info_keys},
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
