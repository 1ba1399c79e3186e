"""The work of `deploy`, on a real arm or in the rehearsal."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any

import imageio.v2 as imageio
import numpy as np
from tabulate import tabulate

from common.errors import RunError, notice
from common.evaluation import Report
from common.logs.console import Progress
from common.parallel.hardware import torch_threads
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder
from common.storage.outputs import output_folder
from stack_cube.assets.arm_model import JOINTS, ArmModel
from stack_cube.assets.from_urdf import load_arm
from stack_cube.config import DeployConfig
from stack_cube.deployment import calibration, follower
from stack_cube.deployment.controller import Controller, middle_square, read_images
from stack_cube.deployment.rig_fit import MARKS_M, fit_rig
from stack_cube.deployment.safety import Robot, SafeRobot
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.policy import load_rig_policy
from stack_cube.task.rig import ATTEMPT_S, Rig

UNCHECKED_ZEROS_DEG = (7, 7, 7, 7, 12, 2)
"""How far off the rehearsal's zeros are for --check, as owners' are before it."""
_VIDEO_PIXELS, _VIDEOS = 288, 3


def deploy(config: DeployConfig) -> str:
    """Do what `config` says, and return what to print."""
    policy = load_rig_policy(config.checkpoint, config.rig)
    if not config.rehearse:
        follower.require_lerobot()
    # The tensors are too small to gain from more threads, and the cameras' threads need the other cores.
    with torch_threads(1):
        if config.check_rig:
            return _check(config, policy)
        if config.rehearse:
            return rehearse(config).text(config.json)
        controller, frames = Controller(config.checkpoint, config.rig), _frames(config, 0)
        with _real_arm(config, policy.rig, "Lay the two cubes in front of the arm.") as robot:
            steps = attempt(robot, controller, policy, frames)
    if config.out is not None:
        with output_folder(config.out) as new:
            imageio.mimwrite(new / "attempt_0.mp4", frames, fps=controller.hz)
    if not controller.done:
        raise RunError(f"no tower after {ATTEMPT_S} s, in the phase `{controller.phase}`; check the rig with --check")
    return f"The tower stands, as far as the cameras show, after {steps / controller.hz:.1f} s."


def attempt(robot: Robot, controller: Controller, policy: RigPolicy, frames: Any = None) -> int:
    """Run until the controller is done or the time is up, and return the steps. Images are added to a list `frames`."""
    controller.reset()
    steps = 0
    with SafeRobot(robot, policy.rig, policy.arm) as safe:
        while not controller.done and steps < ATTEMPT_S * controller.hz:
            observation = safe.get_observation()
            safe.send_action(controller(observation))
            if frames is not None:
                images = read_images(observation, policy.rig)
                frames.append(np.hstack([middle_square(image, _VIDEO_PIXELS).numpy() for image in images]))
            safe.wait()
            steps += 1
    return steps


def rehearse(config: DeployConfig) -> Report:
    """Attempts in MuJoCo, each on another desk."""
    from stack_cube.deployment.rehearsal.robot import RehearsalRobot

    policy, controller = load_rig_policy(config.checkpoint, config.rig), Controller(config.checkpoint, config.rig)
    arm, first_seed = _rehearsal_arm(config, policy), derive_seed(Stream.EVALUATION, config.seed)
    rows, videos, progress = [], [], Progress("rehearsing")
    for index in range(config.episodes):
        videos.append(_frames(config, index))
        with RehearsalRobot(policy.rig, arm, first_seed + index) as robot:
            rows.append(rehearse_attempt(robot, controller, policy, videos[-1]))
        progress.show(len(rows) / config.episodes)
    progress.close()
    report = Report(rows, _figures(rows))
    if config.out is not None:
        with output_folder(config.out, "attempt_[0-9]*.mp4") as new:
            report.write(new)
            for index, frames in enumerate(videos[:_VIDEOS]):
                imageio.mimwrite(new / f"attempt_{index}.mp4", frames, fps=controller.hz)
    return report


def rehearse_attempt(robot: Any, controller: Controller, policy: RigPolicy, frames: Any = None) -> dict[str, Any]:
    """The outcome of an attempt by a `RehearsalRobot`. It counts if the tower stands clear a second after `done`."""
    try:
        steps, stop = attempt(robot, controller, policy, frames), ""
    except RunError as error:
        steps, stop = ATTEMPT_S * controller.hz, str(error)
    for _ in range(controller.hz):
        robot.wait()
    outcome = robot.outcome()
    row = {"success": controller.done and outcome["stands"] and outcome["hand_clear"], "phase": controller.phase}
    row |= {"seconds": steps / controller.hz, "table": robot.table, "at_torque_limit_s": robot.at_torque_limit_s}
    return row | outcome | {"safety_stop": stop}


def _figures(rows: list[dict[str, Any]]) -> dict[str, Any]:
    towers = [row for row in rows if row["success"]]
    return {
        "mean_seconds": float(np.mean([row["seconds"] for row in towers])) if towers else None,
        "mean_off_centre_mm": 1000 * float(np.mean([row["off_centre_m"] for row in towers])) if towers else None,
        "wrongly_done": sum(row["phase"] == "done" for row in rows) - len(towers),
        "safety_stops": sum(bool(row["safety_stop"]) for row in rows),
        "longest_at_torque_limit_s": max(row["at_torque_limit_s"] for row in rows),
    }


def _frames(config: DeployConfig, index: int) -> Any:
    return [] if config.out is not None and index < _VIDEOS and make_folder(config.out) else None


def _check(config: DeployConfig, policy: RigPolicy) -> str:
    folder, rigs, views = make_folder(config.out or "rig_check"), {"as given": policy.rig}, []
    red, green = (f"{100 * x:g} cm ahead and {100 * abs(y):g} cm {'left' if y > 0 else 'right'}" for x, y in MARKS_M)
    robots: Any = _real_arm(config, policy.rig, f"Put the red cube's centre {red}, and the green one's {green}.")
    if config.rehearse:
        from stack_cube.deployment.rehearsal.robot import RehearsalRobot

        arm, seed = _rehearsal_arm(config, policy), derive_seed(Stream.EVALUATION, config.seed)
        robots = RehearsalRobot(policy.rig, arm, seed, MARKS_M, UNCHECKED_ZEROS_DEG)
    try:
        with robots as robot, SafeRobot(robot, policy.rig, policy.arm) as safe:
            for index in range(2):
                views += calibration.look(safe, policy, rigs.get("as fitted", policy.rig), index)
                rigs["as fitted"] = fit_rig(policy.arm, policy.rig, views)
    finally:
        # The overlay is most needed when the fit has failed.
        if views:
            with output_folder(folder, "rig.toml") as new:
                calibration.draw_overlay(policy, rigs, views[-1], new / "overlay.png")
            notice(f"{folder / 'overlay.png'} has the simulated views over the cameras' own.")
    with output_folder(folder) as new:
        (new / "rig.toml").write_text(calibration.rig_as_toml(rigs["as fitted"]), encoding="utf-8")
    offsets = {f"offset {name}, °": np.degrees(rig.joints.offsets_rad) for name, rig in rigs.items()}
    if config.rehearse:
        offsets["true offset, °"] = np.degrees(policy.rig.joints.offsets_rad) + robot.zero_errors_deg
    table = tabulate({"joint": JOINTS} | offsets, "keys", floatfmt=".1f")
    return f"{table}\n\nFrom now on, pass --rig {folder / 'rig.toml'}"


def _rehearsal_arm(config: DeployConfig, policy: RigPolicy) -> ArmModel:
    return policy.arm if config.robot_urdf is None else load_arm(config.robot_urdf)


@contextlib.contextmanager
def _real_arm(config: DeployConfig, rig: Rig, task: str) -> Iterator[Robot]:
    assert config.port is not None
    notice(f"{task} Connecting drops the torque for a moment, so fold or support the arm. Ctrl-C stops it.")
    if sys.stdin.isatty():
        input("Press Enter to start. ")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with follower.connect(rig, config.port, config.id) as robot:
            yield robot
    finally:
        signal.signal(signal.SIGTERM, before)
