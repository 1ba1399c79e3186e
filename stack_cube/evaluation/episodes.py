"""Whole episodes in the ManiSkill env itself, and the report on episodes."""

from typing import Any, cast

import gymnasium
import torch
from torch import Tensor

from common.envs.base import VecEnv
from common.envs.maniskill import ManiSkillEnv
from common.envs.parallel import JoinedEnv
from common.evaluation import Report, rows_from_columns, wilson_interval
from stack_cube import make_env
from stack_cube.config import ENV_ID

_MEASURE = "measure/"


class ConfirmSuccess(gymnasium.Wrapper):
    """At a success, hold the arm still for a second, and keep `success` only if it lasts."""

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
            info = task.confirm_success()
        return obs, reward, terminated, truncated, info | {"grasped": self._grasped, "start_m": self._start_m}


def evaluation_envs(env_kwargs: dict[str, Any], count: int, env_id: str = ENV_ID) -> VecEnv:
    """`count` envs on the CPU backend."""
    envs = [ConfirmSuccess(make_env(env_id, **env_kwargs)) for _ in range(count)]
    measures = [key for key in cast(Any, envs[0].unwrapped).get_info() if key.startswith(_MEASURE)]
    return JoinedEnv([ManiSkillEnv(env, info_keys=("success", "grasped", "start_m", *measures)) for env in envs])


def report(outcomes: dict[str, Tensor]) -> Report:
    success, steps = outcomes["success"], outcomes["length"].long()
    columns = {"success": success, "steps": steps, "grasped": outcomes["grasped"]}
    figures: dict[str, Any] = {
        "mean_steps": steps.double().mean().item(),
        "grasp_rate": outcomes["grasped"].double().mean().item(),
    }
    if "start_m" in outcomes:
        columns |= dict(zip(("red_x_m", "red_y_m", "green_x_m", "green_y_m"), outcomes["start_m"].T, strict=True))
    for name in (key.removeprefix(_MEASURE) for key in outcomes if key.startswith(_MEASURE)):
        values = columns[name] = outcomes[_MEASURE + name]
        if values.dtype == torch.bool:
            met = columns[name] = values & success
            figures[f"{name}_rate"] = met.double().mean().item()
            figures[f"{name}_ci95"] = list(wilson_interval(int(met.sum()), len(met)))
        else:
            label, scale = (f"{name}m", 1000) if name.endswith("_m") else (name, 1)
            figures[f"mean_{label}"] = scale * values[success].float().mean().item() if success.any() else None
    if "said_done" in outcomes:  # A policy for a real arm ends its own attempt.
        columns |= {name: outcomes[name] for name in ("said_done", "at_torque_limit_s")}
        figures["wrongly_done_rate"] = (outcomes["said_done"] & ~success).double().mean().item()
        figures["longest_at_torque_limit_s"] = outcomes["at_torque_limit_s"].max().item()
    return Report(rows_from_columns(columns), figures)
