"""Whole episodes in the ManiSkill env itself, from which every reported figure comes."""

from typing import Any

import gymnasium
import torch
from torch import Tensor

from common.envs.base import VecEnv
from common.envs.maniskill import ManiSkillEnv
from common.envs.parallel import JoinedEnv
from common.evaluation import Report, rows_from_columns
from stack_cube.config import ENV_ID
from stack_cube.task.rules import CONFIRM_STEPS
from stack_cube.variants import make_env

_INFO_KEYS = ("success", "grasped", "start_m", "off_centre_m")


class ConfirmSuccess(gymnasium.Wrapper):
    """At a success, hold the arm still for a second, and keep `success` only if the tower is still there."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        task: Any = self.unwrapped
        self._start_m = torch.cat([task.red_cube.pose.p[:, :2], task.green_cube.pose.p[:, :2]], 1)
        self._grasped = torch.zeros_like(info["grasping"])
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        task: Any = self.unwrapped
        self._grasped = self._grasped | info["grasping"]
        if terminated:
            for _ in range(CONFIRM_STEPS):
                task.hold_still()
            info["success"] = task.snapshot().stacked
        off_centre_m = (task.red_cube.pose.p - task.green_cube.pose.p)[:, :2].norm(dim=1)
        extra = {"grasped": self._grasped, "start_m": self._start_m, "off_centre_m": off_centre_m}
        return obs, reward, terminated, truncated, info | extra


def evaluation_envs(env_kwargs: dict[str, Any], count: int, env_id: str = ENV_ID) -> VecEnv:
    """`count` envs on the CPU backend."""
    envs = [ConfirmSuccess(make_env(env_id, **env_kwargs)) for _ in range(count)]
    return JoinedEnv([ManiSkillEnv(env, info_keys=_INFO_KEYS) for env in envs])


def report(outcomes: dict[str, Tensor]) -> Report:
    success, steps = outcomes["success"], outcomes["length"].long()
    columns = {"success": success, "steps": steps, "grasped": outcomes["grasped"]}
    figures: dict[str, float | None] = {
        "mean_steps": steps.double().mean().item(),
        "grasp_rate": outcomes["grasped"].double().mean().item(),
    }
    if "start_m" in outcomes:
        columns |= dict(zip(("red_x_m", "red_y_m", "green_x_m", "green_y_m"), outcomes["start_m"].T, strict=True))
        columns["off_centre_m"] = outcomes["off_centre_m"]
        figures["mean_off_centre_mm"] = (
            1000 * outcomes["off_centre_m"][success].mean().item() if success.any() else None
        )
    return Report(rows_from_columns(columns), figures)
