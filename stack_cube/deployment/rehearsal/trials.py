"""Attempts in MuJoCo, each on another desk, and their figures."""

from typing import Any

import numpy as np

from common.errors import RunError, notice
from common.evaluation import Report
from common.logs.console import Progress
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder
from common.storage.outputs import output_folder
from stack_cube.assets.arm_model import ArmModel
from stack_cube.config.deployment import DeployConfig
from stack_cube.deployment.attempt import Attempt
from stack_cube.deployment.controller import Controller
from stack_cube.deployment.rehearsal.robot import RehearsalRobot
from stack_cube.task.base import Task

_VIDEOS = 3


def rehearse(config: DeployConfig, controller: Controller, arm: ArmModel, task: Task) -> Report:
    folder, first_seed = config.out and make_folder(config.out), derive_seed(Stream.EVALUATION, config.seed)
    attempts = [Attempt(controller, bool(folder) and index < _VIDEOS) for index in range(config.episodes)]
    rows, progress = [], Progress("rehearsing")
    for index, attempt in enumerate(attempts):
        with RehearsalRobot(controller.policy.rig, arm, task, first_seed + index, desk=config.desk) as robot:
            rows.append(run_trial(robot, attempt))
        progress.show(len(rows) / config.episodes)
    progress.close()
    report = Report(rows, _figures(rows))
    if folder:
        with output_folder(folder, "attempt_[0-9]*.mp4") as new:
            report.write(new)
            for index, attempt in enumerate(attempts):
                attempt.write_video(new / f"attempt_{index}.mp4")
    return report


def run_trial(robot: RehearsalRobot, attempt: Attempt) -> dict[str, Any]:
    """The attempt's outcome. It counts if the task is finished a second after `done`."""
    controller, stop = attempt.controller, ""
    try:
        attempt.run(robot)
    except RunError as error:
        notice(f"After {attempt.seconds:.1f} s: {(stop := str(error))}.")
    for _ in range(controller.hz):
        robot.wait()
    outcome = robot.outcome()
    row = {"success": controller.done and outcome["finished"], "phase": controller.phase}
    row |= {"seconds": attempt.seconds, "table": robot.table, "at_torque_limit_s": robot.at_torque_limit_s}
    return row | outcome | {"touched": robot.touched, "safety_stop": stop}


def _figures(rows: list[dict[str, Any]]) -> dict[str, Any]:
    successes = [row for row in rows if row["success"]]
    return {
        "mean_seconds": float(np.mean([row["seconds"] for row in successes])) if successes else None,
        "mean_off_centre_mm": 1000 * float(np.mean([row["off_centre_m"] for row in successes])) if successes else None,
        "wrongly_done": sum(row["phase"] == "done" for row in rows) - len(successes),
        "touched_anything": sum(row["touched"] for row in rows),
        "safety_stops": sum(bool(row["safety_stop"]) for row in rows),
        "latest_stop_s": max((row["seconds"] for row in rows if row["safety_stop"]), default=None),
        "longest_at_torque_limit_s": max(row["at_torque_limit_s"] for row in rows),
    }
