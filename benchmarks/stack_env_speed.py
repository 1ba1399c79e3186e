"""How fast the stacking task steps on one core with two lit 64 px cameras: with the full meshes, and with ours."""

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import psutil
import torch
import tyro
from tabulate import tabulate

from benchmarks import commands
from common.envs.base import Observation, VecEnv
from common.envs.maniskill import ManiSkillEnv
from common.errors import reporting_errors
from common.geometry.urdf import Urdf
from common.parallel.hardware import torch_threads
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.from_urdf import load_arm, prepare_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import ENV_ID
from stack_cube.models.expert import Expert
from stack_cube.vector.cpu_vec_env import CpuVecEnv

_TURNS = 20


def measure(
    robot_urdf: str = f"{commands.DATA}/so101/so101_new_calib.urdf", seconds: float = 10.0, out: Path = commands.OUT
) -> None:
    """Step each env with the scripted expert, whose own time does not count.

    Args:
        robot_urdf: The official model.
        seconds: Of stepping, for each env.
        out: Where stack_env_speed.json goes.
    """
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[-1:])
    path = Path(os.path.expandvars(robot_urdf))
    ours = load_arm(path)
    builders: dict[str, Callable[[], VecEnv]] = {
        "ManiSkill env, full meshes": lambda: _whole(prepare_arm(Urdf(path), full_meshes=True)),
        "ManiSkill env, our meshes": functools.partial(_whole, ours),
        "CpuVecEnv, our meshes": functools.partial(CpuVecEnv, {"robot_urdf": ours}, 0.0, 8),
    }
    with contextlib.ExitStack() as stack, torch_threads(1):
        envs = {name: stack.enter_context(build()) for name, build in builders.items()}
        speeds = _steps_per_s(envs, Expert(Kinematics(ours), "top_down"), seconds)
    result = {**commands.provenance(), "steps_per_s": speeds}
    commands.keep_result(out / "stack_env_speed.json", path.name, result)
    rows = [(name, speed, speed / next(iter(speeds.values()))) for name, speed in speeds.items()]
    print(tabulate(rows, ["env", "steps a second", "times as fast"], floatfmt=".1f"))


def _whole(arm: ArmModel) -> VecEnv:
    return ManiSkillEnv(gymnasium.make(ENV_ID, robot_urdf=arm, obs_mode="rgb"))


def _with_truth(env: VecEnv, obs: Observation) -> Observation:
    """The expert reads what a camera policy is not shown."""
    return obs | {"truth": env.env.unwrapped.snapshot().truth()} if isinstance(env, ManiSkillEnv) else obs


@torch.no_grad()
def _steps_per_s(envs: dict[str, VecEnv], expert: Expert, seconds: float) -> dict[str, float]:
    """The envs take turns, so that a machine's slow spells fall on all."""
    obs = {name: env.step(expert(_with_truth(env, env.reset(0)))).obs for name, env in envs.items()}
    steps, spent_s = dict.fromkeys(envs, 0), dict.fromkeys(envs, 0.0)
    for turn, (name, env) in itertools.product(range(1, _TURNS + 1), envs.items()):
        while spent_s[name] < seconds * turn / _TURNS:
            actions, started = expert(_with_truth(env, obs[name])), time.perf_counter()
            obs[name] = env.step(actions).obs
            spent_s[name] += time.perf_counter() - started
            steps[name] += env.num_envs
    return {name: steps[name] / spent_s[name] for name in envs}


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
