"""A rig's policy on the MuJoCo rehearsal: its towers, how near `--check` gets, and the controller's time and export."""

import json
import shlex
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import onnxruntime
import tyro
from PIL import Image

from benchmarks import commands
from common.checkpoint import load_checkpoint
from common.errors import reporting_errors
from common.run.seeds import Stream, derive_seed
from stack_cube.config import PROJECT
from stack_cube.config.deployment import DeployConfig, DeskKind, ExportConfig
from stack_cube.deployment.attempt import Attempt
from stack_cube.deployment.controller import KEYS, Controller
from stack_cube.deployment.onnx_export import export_onnx
from stack_cube.deployment.rehearsal.robot import RehearsalRobot
from stack_cube.deployment.rehearsal.trials import run_trial
from stack_cube.deployment.session import UNCHECKED_ZEROS_DEG, deploy
from stack_cube.policy import load_rig_policy
from stack_cube.task.rig import ATTEMPT_S

_OTHER_RIG = "benchmarks/camera_on_the_right.toml"


def measure(
    case: Literal[
        "shipped",
        "cluttered",
        "missing",
        "look-alikes",
        "covered",
        "official_meshes",
        "other_side",
        "check",
        "controller",
    ],
    /,
    episodes: int = 100,
    seed: int = 0,
    budget: str = "--minutes 30",
    out: Path = commands.OUT,
) -> None:
    """Measure one case, and add it to real_arm.json.

    Args:
        case: The shipped policy on the usual desks, on each other kind of desk, or with the official arm's shapes; a
            policy trained with the fixed camera on the other side; the zeros and towers after --check; or the
            controller's time and its ONNX file.
        episodes: Attempts, or for check, desks.
        seed: Of the attempts. Each seed has its own desks, and its own entry in the results.
        budget: Of the training for other_side.
        out: Where the results and that run go.
    """
    rehearse, result = f"{PROJECT}.deploy --rehearse --episodes {episodes} --seed {seed} --json", commands.provenance()
    if case == "check":
        result |= _checked(episodes)
    elif case == "controller":
        result |= _controller()
    else:
        if case == "official_meshes":
            rehearse += f" --robot-urdf {commands.DATA}/so101/so101_new_calib.urdf"
        if case in get_args(DeskKind):
            rehearse += f" --desk {case}"
        result["rehearse"] = f"python -m {rehearse}"
        if case == "other_side":
            flags, folder = f"--rig {_OTHER_RIG} {budget}", out / "real_arm_other_side"
            commands.train(PROJECT, flags, folder)
            steps = load_checkpoint(folder, PROJECT).run["global_step"]
            result |= {"train": f"python -m {PROJECT}.train {flags}", "steps": steps}
            rehearse += f" --checkpoint {shlex.quote(str(folder))}"
        result |= json.loads(
            commands.run_module(f"{rehearse} --out {shlex.quote(str(out / f'rehearsal_{case}_{seed}'))}")[0]
        )
    commands.keep_result(out / "real_arm.json", f"{case}, seed {seed}", result)
    print(json.dumps(result, indent=1))


def _checked(desks: int) -> dict[str, Any]:
    """An owner's way: on a desk whose zeros are far off, run --check and then make one attempt with its rig file."""
    tables, towers, given = [], 0, load_rig_policy(None)
    for seed in range(desks):
        with tempfile.TemporaryDirectory() as folder:
            tables.append(deploy(DeployConfig(rehearse=True, check_rig=True, seed=seed, out=folder)))
            controller = Controller(load_rig_policy(None, f"{folder}/rig.toml"))
        desk = derive_seed(Stream.EVALUATION, seed)
        with RehearsalRobot(given.rig, given.arm, desk, zero_error_deg=UNCHECKED_ZEROS_DEG) as robot:
            towers += run_trial(robot, Attempt(controller))["success"]
    _, fitted, true = np.array([[row.split()[1:] for row in table.splitlines()[2:8]] for table in tables], float).T
    errors = np.abs(fitted - true)
    return {
        "desks": desks,
        "towers": towers,
        "joints": KEYS,
        "mean_error_before_deg": np.abs(true).mean(1).tolist(),
        "mean_error_deg": errors.mean(1).tolist(),
        "largest_error_deg": errors.max(1).tolist(),
        "desks_within_2_deg": (errors <= 2).sum(1).tolist(),
    }


def _controller() -> dict[str, Any]:
    """The ONNX file drives an attempt on 640 × 480 images, and the controller is timed on the same observations."""
    options, policy, controller = onnxruntime.SessionOptions(), load_rig_policy(None), Controller()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        path = export_onnx(ExportConfig(rig="standard", out=f"{folder}/controller.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    memory, done = np.zeros(session.get_inputs()[3].shape, np.float32), False
    torch_s: list[float] = []
    onnx_s, differences = [], []
    with RehearsalRobot(policy.rig, policy.arm, 0) as robot:
        while not done and len(torch_s) < ATTEMPT_S * controller.hz:
            observation = robot.get_observation()
            for key in ("front", "wrist"):
                square = np.asarray(Image.fromarray(observation[key]).resize((480, 480)))
                observation[key] = np.pad(square, ((0, 0), (80, 80), (0, 0)))
            positions = np.array([observation[key] for key in KEYS], np.float32)
            inputs = {"base_rgb": observation["front"], "wrist_rgb": observation["wrist"], "positions": positions}
            started = time.process_time()
            own = list(controller(observation).values())
            between = time.process_time()
            action, done, memory = session.run(None, inputs | {"memory": memory})
            onnx_s.append(time.process_time() - between)
            torch_s.append(between - started)
            differences.append(float(np.abs(action - own).max()))
            robot.send_action(dict(zip(KEYS, action.tolist(), strict=True)))
            robot.wait()
        outcome = robot.outcome()
    return {
        "controller_median_cpu_ms": 1000 * statistics.median(torch_s),
        "controller_95th_percentile_cpu_ms": 1000 * float(np.percentile(torch_s, 95)),
        "onnx_median_cpu_ms": 1000 * statistics.median(onnx_s),
        "onnx_stacked": bool(done) and outcome["stands"] and outcome["hand_clear"],
        "median_difference_deg": statistics.median(differences),
    }


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
