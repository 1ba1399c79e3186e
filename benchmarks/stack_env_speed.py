"""How fast the stacking task steps in one process with two lit 64 px cameras: with the full meshes, and with ours."""

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import torch
import tyro
from tabulate import tabulate

from benchmarks import commands
from common import cli
from common.envs.base import VecEnv
from common.envs.maniskill import ManiSkillEnv
from common.hardware import torch_threads
from common.urdf import Urdf
from stack_cube import ENV_ID
from stack_cube.config import TaskConfig
from stack_cube.expert import Expert
from stack_cube.lean import LeanEnvs
from stack_cube.robot.from_urdf import load_arm, prepare_arm
from stack_cube.robot.kinematics import Kinematics
from stack_cube.robot.model import ArmModel


def measure(
    robot_urdf: str = f"{commands.DATA}/so101/so101_new_calib.urdf", seconds: float = 10.0, out: Path = commands.OUT
) -> None:
    """Step each env with the scripted expert, whose own time does not count.

    Args:
        robot_urdf: The official model.
        seconds: Of stepping, for each env.
        out: Where stack_env_speed.json goes.
    """
    path = Path(os.path.expandvars(robot_urdf))
    ours = load_arm(path)
    builders: dict[str, Callable[[], VecEnv]] = {
        "ManiSkill env, full meshes": lambda: _whole(prepare_arm(Urdf(path), full_meshes=True)),
        "ManiSkill env, our meshes": functools.partial(_whole, ours),
        "lean path, our meshes": functools.partial(LeanEnvs, TaskConfig(), ours, 0.0, 8),
    }
    speeds = {
        name: _steps_per_s(build(), Expert(Kinematics(ours), "top_down"), seconds) for name, build in builders.items()
    }
    result = {**commands.provenance(), "steps_per_s": speeds}
    commands.keep_result(out / "stack_env_speed.json", path.name, result)
    rows = [(name, speed, speed / next(iter(speeds.values()))) for name, speed in speeds.items()]
    print(tabulate(rows, ["env", "steps a second", "times as fast"], floatfmt=".1f"))


def _whole(arm: ArmModel) -> VecEnv:
    return ManiSkillEnv(gymnasium.make(ENV_ID, robot_urdf=arm, obs_mode="rgb+state"))


@torch.no_grad()
def _steps_per_s(env: VecEnv, expert: Expert, seconds: float) -> float:
    with env, torch_threads(1):
        obs, steps, spent_s = env.step(expert(env.reset(0))).obs, 0, 0.0
        while spent_s < seconds:
            actions, started = expert(obs), time.perf_counter()
            obs = env.step(actions).obs
            steps, spent_s = steps + env.num_envs, spent_s + time.perf_counter() - started
    return steps / spent_s


if __name__ == "__main__":
    with cli.reporting_errors():
        tyro.cli(measure)
