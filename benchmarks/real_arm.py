"""Policies for a rig in the MuJoCo rehearsal: their success, how near `--check` gets, and the controller's time."""

import json
import os
import shlex
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tyro
from PIL import Image

from benchmarks import commands
from benchmarks.objects.arm_objects import write_coloured
from common.checkpoint import load_checkpoint
from common.errors import UserError, reporting_errors
from common.run.seeds import Stream, derive_seed
from stack_cube.config import PROJECT
from stack_cube.config.deployment import DeployConfig, DeskKind, ExportConfig
from stack_cube.deployment.attempt import Attempt
from stack_cube.deployment.controller import KEYS, Controller
from stack_cube.deployment.onnx_export import export_onnx
from stack_cube.deployment.rehearsal.robot import RehearsalRobot
from stack_cube.deployment.rehearsal.trials import run_trial
from stack_cube.deployment.session import UNCHECKED_ZEROS_DEG, deploy
from stack_cube.policy import load_rig_policy, task_of
from stack_cube.task.rig import ATTEMPT_S

_MESHES = commands.OUT / "arm_objects"
_SHIPPED = {
    "stack": "",
    "planner": "--planner",
    "official_meshes": f"--robot-urdf {commands.DATA}/so101/so101_new_calib.urdf",
}
"""The flags with which the shipped policy is rehearsed."""
_PUSH = "--task examples.stack_push_task:push"
_TRAINED = {
    "lift": "--task lift",
    "blue_on_yellow": "--object blue --target yellow",
    "push": f"{_PUSH} --teacher ppo",
    "mug": f"--task place --object {_MESHES}/mug.ply --target {_MESHES}/bowl.ply",
    "banana": f"--task place --object {_MESHES}/banana.ply --target {_MESHES}/tray.ply",
    "bracket": f"--task place --object {_MESHES}/bracket.ply --target {_MESHES}/bowl.ply",
    "other_side": "--rig benchmarks/camera_on_the_right.toml",
}
"""The flags with which other policies are trained."""


def measure(
    case: str,
    /,
    desk: DeskKind = "clear",
    episodes: int = 100,
    seed: int = 0,
    budget: str = "--minutes 45",
    out: Path = commands.OUT,
) -> None:
    """Measure one case, and add it to real_arm.json.

    Args:
        case: For the shipped policy: stack, planner, official_meshes, check (the zeros and towers after --check) or
            controller (its time and its ONNX file). For one that is trained first: lift, blue_on_yellow, push, mug,
            banana, bracket or other_side.
        desk: What lies on the desk in the attempts.
        episodes: Attempts, or for check, desks. With 0, only train.
        seed: Of the attempts. Each seed has its own desks, and its own entry in the results.
        budget: Of the training.
        out: Where the results and the runs go.
    """
    result = commands.provenance()
    if case == "check":
        result |= _checked(episodes)
    elif case == "controller":
        result |= _controller()
    elif case in _SHIPPED | _TRAINED:
        flags, folder = _SHIPPED.get(case, _PUSH * (case == "push")), out / f"real_arm_{case}"
        command = (
            f"{PROJECT}.deploy --rehearse --desk {desk} --episodes {episodes} --seed {seed} --json {flags}".strip()
        )
        result["rehearse"] = f"python -m {command}"
        if case in _TRAINED:
            result |= _trained(
                f"{'' if '--rig' in _TRAINED[case] else '--rig standard '}{_TRAINED[case]} {budget}", folder
            )
            command += f" --checkpoint {shlex.quote(str(folder))}"
        if not episodes:
            return
        result |= json.loads(commands.run_module(f"{command} --out {shlex.quote(f'{folder}_{desk}_{seed}')}")[0])
    else:
        raise UserError(f"there is no case {case!r}; --help lists them")
    commands.keep_result(out / "real_arm.json", f"{case}, {desk} desk, seed {seed}", result)
    print(json.dumps(result, indent=1))


def _trained(flags: str, folder: Path) -> dict[str, Any]:
    write_coloured(_MESHES)
    if not (record := folder / "training.json").exists():
        before, seconds = sum(os.times()[2:4]), commands.train(PROJECT, flags, folder)
        cost = {"steps": load_checkpoint(folder, PROJECT).run["global_step"], "minutes": seconds / 60}
        cost |= {"cpu_minutes": (sum(os.times()[2:4]) - before) / 60, "commit": commands.provenance()["commit"]}
        record.write_text(json.dumps({"command": f"python -m {PROJECT}.train {flags}"} | cost))
    return {"training": json.loads(record.read_text())}


def _checked(desks: int) -> dict[str, Any]:
    """An owner's way: on a desk whose zeros are far off, run --check and then make one attempt with its rig file."""
    tables, towers, given = [], 0, load_rig_policy(None)
    for seed in range(desks):
        with tempfile.TemporaryDirectory() as folder:
            tables.append(deploy(DeployConfig(rehearse=True, check_rig=True, seed=seed, out=folder)))
            controller = Controller(load_rig_policy(None, f"{folder}/rig.toml"))
        desk = derive_seed(Stream.EVALUATION, seed)
        with RehearsalRobot(given.rig, given.arm, task_of(given), desk, zero_error_deg=UNCHECKED_ZEROS_DEG) as robot:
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
    with RehearsalRobot(policy.rig, policy.arm, task_of(policy), 0) as robot:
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
        "onnx_stacked": bool(done) and outcome["finished"],
        "median_difference_deg": statistics.median(differences),
    }


if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(measure)
