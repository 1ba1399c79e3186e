"""The work of `deploy`, on a real arm or in the rehearsal."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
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
from stack_cube.config.deployment import DeployConfig
from stack_cube.deployment import calibration, motion
from stack_cube.deployment.controller import Controller, middle_square, read_images
from stack_cube.deployment.follower import Follower
from stack_cube.deployment.rig_fit import MARKS_M
from stack_cube.deployment.safety import Robot, SafeRobot
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.policy import load_rig_policy
from stack_cube.task.rig import ATTEMPT_S, Rig, require_real

UNCHECKED_ZEROS_DEG = (7, 7, 7, 7, 12, 2)
"""How far off the rehearsal's zeros are for --check, as owners' are before it."""
_VIDEO_PIXELS, _VIDEOS = 288, 3


def deploy(config: DeployConfig) -> str:
    """Do what `config` says, and return what to print."""
    policy = load_rig_policy(config.checkpoint, config.rig)
    # The tensors are too small to gain from more threads, and the cameras' threads need the other cores.
    with torch_threads(1):
        if config.rehearse or config.port is None:
            return _rehearse_check(config, policy) if config.check_rig else rehearse(config, policy).text(config.json)
        require_real(policy.rig)
        follower = Follower(policy.rig, config.port, config.id, with_cameras=not config.park)
        if config.park:
            with _started(follower, "Clear the desk. The arm will rise, fold and go limp."):
                motion.fold(follower, policy.rig, policy.arm)
                follower.release()
            return "The arm is folded, and its torque is off."
        policy = policy.on_rig(_with_gripper_travel(policy.rig, follower.gripper_travel_deg, config.check_rig))
        if config.check_rig:
            red, green = (
                f"{100 * x:g} cm ahead and {100 * abs(y):g} cm {'left' if y > 0 else 'right'}" for x, y in MARKS_M
            )
            folder = make_folder(config.out or "rig_check")
            with _started(follower, f"Put the red cube's centre {red}, and the green one's {green}."):
                offsets = _check(follower, policy, folder)
            return f"{_table(offsets)}\n\nFrom now on, pass --rig {folder / 'rig.toml'}"
        return _stack(follower, Controller(policy), config)


def _with_gripper_travel(rig: Rig, travel_deg: float, refitting: bool) -> Rig:
    """An offset that was fitted while the travel was unknown makes up for it, so the two are only replaced together."""
    if rig.joints.gripper_travel_deg is not None or not rig.joints.offsets_deg.get("gripper"):
        return rig.changed(joints={"gripper_travel_deg": travel_deg})
    return rig.changed(joints={"gripper_travel_deg": travel_deg, "offsets_deg": {"gripper": 0}}) if refitting else rig


def _stack(follower: Follower, controller: Controller, config: DeployConfig) -> str:
    frames = _frames(config, 0)
    with _started(follower, "Lay the two cubes in front of the arm."):
        steps = attempt(follower, controller, frames)
    if config.out is not None:
        with output_folder(config.out) as new:
            imageio.mimwrite(new / "attempt_0.mp4", frames, fps=controller.hz)
    if not controller.done:
        raise RunError(f"no tower after {ATTEMPT_S} s, in the phase `{controller.phase}`; check the rig with --check")
    return f"The tower stands, as far as the cameras show, after {steps / controller.hz:.1f} s. --park folds the arm."


def attempt(robot: Robot, controller: Controller, frames: Any = None) -> int:
    """Run until the controller is done or the time is up, and return the steps. Images are added to a list `frames`."""
    controller.reset()
    steps, policy = 0, controller.policy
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


def rehearse(config: DeployConfig, policy: RigPolicy) -> Report:
    """Attempts in MuJoCo, each on another desk."""
    from stack_cube.deployment.rehearsal.robot import RehearsalRobot

    controller = Controller(policy)
    arm, first_seed = _rehearsal_arm(config, policy), derive_seed(Stream.EVALUATION, config.seed)
    rows, videos, progress = [], [], Progress("rehearsing")
    for index in range(config.episodes):
        videos.append(_frames(config, index))
        with RehearsalRobot(policy.rig, arm, first_seed + index, desk=config.desk) as robot:
            rows.append(rehearse_attempt(robot, controller, videos[-1]))
        progress.show(len(rows) / config.episodes)
    progress.close()
    report = Report(rows, _figures(rows))
    if config.out is not None:
        with output_folder(config.out, "attempt_[0-9]*.mp4") as new:
            report.write(new)
            for index, frames in enumerate(videos[:_VIDEOS]):
                imageio.mimwrite(new / f"attempt_{index}.mp4", frames, fps=controller.hz)
    return report


def rehearse_attempt(robot: Any, controller: Controller, frames: Any = None) -> dict[str, Any]:
    """The outcome of an attempt by a `RehearsalRobot`. It counts if the tower stands clear a second after `done`."""
    try:
        steps, stop = attempt(robot, controller, frames), ""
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


def _check(robot: Robot, policy: RigPolicy, folder: Path) -> dict[str, np.ndarray]:
    """Write the fitted rig and the overlay, and return the joints' offsets before and after."""
    check = calibration.RigCheck(policy)
    try:
        with SafeRobot(robot, policy.rig, policy.arm) as safe:
            fitted = check.run(safe)
    finally:
        # The overlay is most needed when the fit has failed. An earlier rig.toml then stays where it is.
        if check.captures:
            with output_folder(folder) as new:
                calibration.draw_overlay(policy, check.rigs, check.captures[-1], new / "overlay.png")
            notice(f"{folder / 'overlay.png'} has the simulated views over the cameras' own.")
    with output_folder(folder) as new:
        (new / "rig.toml").write_text(fitted.as_toml(), encoding="utf-8")
    return {f"offset {name}, °": np.degrees(rig.joints.offsets_rad) for name, rig in check.rigs.items()}


def _rehearse_check(config: DeployConfig, policy: RigPolicy) -> str:
    from stack_cube.deployment.rehearsal.robot import RehearsalRobot

    folder, rig = make_folder(config.out or "rehearsed_check"), policy.rig.changed(rehearsed=True)
    arm, seed = _rehearsal_arm(config, policy), derive_seed(Stream.EVALUATION, config.seed)
    with RehearsalRobot(rig, arm, seed, MARKS_M, UNCHECKED_ZEROS_DEG) as robot:
        offsets = _check(robot, policy.on_rig(rig), folder)
    offsets["true offset, °"] = np.degrees(rig.joints.offsets_rad) + robot.zero_errors_deg
    return f"{_table(offsets)}\n\n{folder / 'rig.toml'} describes this simulated desk, so a real arm refuses it."


def _table(offsets: dict[str, Any]) -> str:
    return tabulate({"joint": JOINTS} | offsets, "keys", floatfmt=".1f")


def _rehearsal_arm(config: DeployConfig, policy: RigPolicy) -> ArmModel:
    return policy.arm if config.robot_urdf is None else load_arm(config.robot_urdf)


@contextlib.contextmanager
def _started(follower: Follower, task: str) -> Iterator[None]:
    notice(f"{task} Ctrl-C stops the arm.")
    if sys.stdin.isatty():
        input("Press Enter to start. ")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with follower.connected():
            yield
    finally:
        signal.signal(signal.SIGTERM, before)
