"""The work of `deploy`, on a real arm or in the rehearsal."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from common.errors import RunError, UserError, notice
from common.parallel.hardware import torch_threads
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder
from common.storage.outputs import output_folder
from stack_cube.assets.arm_model import JOINTS
from stack_cube.assets.from_urdf import load_arm
from stack_cube.config.deployment import DeployConfig
from stack_cube.deployment import calibration, motion
from stack_cube.deployment.attempt import Attempt
from stack_cube.deployment.controller import Controller
from stack_cube.deployment.follower import Follower
from stack_cube.deployment.rig_fit import MARKS_M
from stack_cube.deployment.safety import Robot, SafeRobot, sigterm_as_ctrl_c
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.policy import load_rig_policy, task_of
from stack_cube.task.rig import ATTEMPT_S, Rig, require_real

UNCHECKED_ZEROS_DEG = (7, 7, 7, 7, 12, 2)
"""How far off the rehearsal's zeros are for --check, as owners' are before it."""


def deploy(config: DeployConfig) -> str:
    """Do what `config` says, and return what to print."""
    policy = load_rig_policy(config.checkpoint, config.rig, config.planner)
    if config.check_rig and not (policy.objects.object.is_cube and policy.objects.target.is_cube):
        raise UserError("--check measures two cubes; drop --checkpoint, or give one that was trained on cubes")
    # The tensors are too small to gain from more threads, and the cameras' threads need the other cores.
    with torch_threads(1):
        if config.rehearse or config.port is None:
            return _rehearse(config, policy)
        require_real(policy.rig)
        follower = Follower(policy.rig, config.port, config.id, with_cameras=not config.park)
        if config.park:
            with _started(follower, "Clear the desk. The arm will rise, fold and go limp."):
                motion.fold(follower, policy.rig, policy.arm)
                follower.release()
            return "The arm is folded, and its torque is off."
        policy = policy.on_rig(_with_gripper_travel(policy.rig, follower.gripper_travel_deg, config.check_rig))
        if config.check_rig:
            first, second = (
                f"the {cube.label}'s centre {100 * x:g} cm ahead and {100 * abs(y):g} cm {'left' if y > 0 else 'right'}"
                for cube, (x, y) in zip(policy.objects.both, MARKS_M, strict=True)
            )
            folder = make_folder(config.out or "rig_check")
            with _started(follower, f"Put {first}, and {second}."):
                offsets = _check(follower, policy, folder)
            return f"{_table(offsets)}\n\nFrom now on, pass --rig {folder / 'rig.toml'}"
        return _attempt(follower, Controller(policy), config)


def _with_gripper_travel(rig: Rig, travel_deg: float, refitting: bool) -> Rig:
    """An offset that was fitted while the travel was unknown makes up for it, so the two are only replaced together."""
    if rig.joints.gripper_travel_deg is not None or not rig.joints.offsets_deg.get("gripper"):
        return rig.changed(joints={"gripper_travel_deg": travel_deg})
    return rig.changed(joints={"gripper_travel_deg": travel_deg, "offsets_deg": {"gripper": 0}}) if refitting else rig


def _attempt(follower: Follower, controller: Controller, config: DeployConfig) -> str:
    folder = config.out and make_folder(config.out)
    attempt = Attempt(controller, with_video=bool(folder))
    objects = controller.policy.objects
    needed = " and the ".join(model.label for model in objects.both[: 1 + objects.needs_target])
    try:
        with _started(follower, f"Lay the {needed} in front of the arm."):
            attempt.run(follower)
    finally:
        if folder and attempt.seconds:
            with output_folder(folder) as new:
                attempt.write_video(new / "attempt_0.mp4")
    if not controller.done:
        raise RunError(f"not done after {ATTEMPT_S} s, in the phase `{controller.phase}`; check the rig with --check")
    return f"The task is done, as far as the cameras show, after {attempt.seconds:.1f} s. --park folds the arm."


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


def _rehearse(config: DeployConfig, policy: RigPolicy) -> str:
    from stack_cube.deployment.rehearsal.robot import RehearsalRobot
    from stack_cube.deployment.rehearsal.trials import rehearse

    arm = policy.arm if config.robot_urdf is None else load_arm(config.robot_urdf)
    task = task_of(policy, config.task)
    if not config.check_rig:
        return rehearse(config, Controller(policy), arm, task).text(config.json)
    folder, rig = make_folder(config.out or "rehearsed_check"), policy.rig.changed(rehearsed=True)
    seed = derive_seed(Stream.EVALUATION, config.seed)
    with RehearsalRobot(rig, arm, task, seed, MARKS_M, UNCHECKED_ZEROS_DEG) as robot:
        offsets = _check(robot, policy.on_rig(rig), folder)
    offsets["true offset, °"] = np.degrees(rig.joints.offsets_rad) + robot.zero_errors_deg
    return f"{_table(offsets)}\n\n{folder / 'rig.toml'} describes this simulated desk, so a real arm refuses it."


def _table(offsets: dict[str, Any]) -> str:
    return tabulate({"joint": JOINTS} | offsets, "keys", floatfmt=".1f")


@contextlib.contextmanager
def _started(follower: Follower, task: str) -> Iterator[None]:
    notice(f"{task} Ctrl-C stops the arm.")
    if sys.stdin.isatty():
        input("Press Enter to start. ")
    with sigterm_as_ctrl_c(), follower.connected():
        yield
