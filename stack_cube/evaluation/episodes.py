"""Whole episodes in the ManiSkill env itself, from which every reported figure comes."""

from typing import Any, cast

import gymnasium
import torch
from torch import Tensor

from common.envs.base import VecEnv
from common.envs.maniskill import ManiSkillEnv
from common.envs.parallel import JoinedEnv
from common.evaluation import Report, rows_from_columns, wilson_interval
from stack_cube.config import ENV_ID
from stack_cube.task.rules import CONFIRM_STEPS, TOUCH_N
from stack_cube.variants import make_env

_INFO_KEYS, _TOWER_KEYS = ("success", "grasped", "start_m"), ("strict_success", "off_centre_m")


class ConfirmSuccess(gymnasium.Wrapper):
    """At a success, hold the arm still for a second, and keep `success` only if the tower is still there.

    `strict_success` also needs both fingers clear of both cubes, and the cubes' centres within half a cube.
    """

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        task: Any = self.unwrapped
        self._start_m = torch.cat([task.red_cube.pose.p[:, :2], task.green_cube.pose.p[:, :2]], 1)
        self._grasped = torch.zeros_like(task.latest.grasping)
        return obs, info

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        task: Any = self.unwrapped
        self._grasped = self._grasped | task.latest.grasping
        if terminated and info["success"]:
            for _ in range(CONFIRM_STEPS):
                task.hold_still()
            info["success"] = task.lasting_success(task.get_info())
        off_centre_m = (task.red_cube.pose.p - task.green_cube.pose.p)[:, :2].norm(dim=1)
        strict = info["success"] & (off_centre_m < task.cube_sides_m[:, 1] / 2)
        for cube in (task.red_cube, task.green_cube) if terminated else ():
            strict &= (task.agent.finger_forces(cube).norm(dim=2) <= TOUCH_N).all(1)
        extra = {
            "strict_success": strict,
            "grasped": self._grasped,
            "start_m": self._start_m,
            "off_centre_m": off_centre_m,
        }
        return obs, reward, terminated, truncated, info | extra


def evaluation_envs(env_kwargs: dict[str, Any], count: int, env_id: str = ENV_ID) -> VecEnv:
    """`count` envs on the CPU backend."""
    envs = [ConfirmSuccess(make_env(env_id, **env_kwargs)) for _ in range(count)]
    keys = _INFO_KEYS if cast(Any, envs[0].unwrapped).overrides("evaluate") else (*_INFO_KEYS, *_TOWER_KEYS)
    return JoinedEnv([ManiSkillEnv(env, info_keys=keys) for env in envs])


def report(outcomes: dict[str, Tensor]) -> Report:
    success, steps = outcomes["success"], outcomes["length"].long()
    columns = {"success": success, "steps": steps, "grasped": outcomes["grasped"]}
    figures: dict[str, Any] = {
        "mean_steps": steps.double().mean().item(),
        "grasp_rate": outcomes["grasped"].double().mean().item(),
    }
    if "start_m" in outcomes:
        columns |= dict(zip(("red_x_m", "red_y_m", "green_x_m", "green_y_m"), outcomes["start_m"].T, strict=True))
    if "strict_success" in outcomes:
        strict = outcomes["strict_success"]
        columns |= {"off_centre_m": outcomes["off_centre_m"], "strict_success": strict}
        figures["strict_success_rate"] = strict.double().mean().item()
        figures["strict_success_ci95"] = list(wilson_interval(int(strict.sum()), len(strict)))
        figures["mean_off_centre_mm"] = (
            1000 * outcomes["off_centre_m"][success].mean().item() if success.any() else None
        )
    return Report(rows_from_columns(columns), figures)
