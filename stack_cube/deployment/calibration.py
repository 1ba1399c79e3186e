"""`deploy --check`: look at two cubes on known marks from many poses, and show and save the fitted rig."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.optimize import least_squares
from torch import Tensor

from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.chain import Chain
from stack_cube.deployment.controller import KEYS, Units, middle_square, read_images, read_positions
from stack_cube.deployment.rig_fit import MARKS_M, View
from stack_cube.deployment.safety import Robot
from stack_cube.deployment.silhouettes import seen_silhouette
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.sim.desk.webcams import Webcams
from stack_cube.task.rig import Rig

# The tool's place, the hand's lean and the wrist's roll. The first round stays high, since its zeros may be far off.
_ROUNDS = (
    [
        (0.23, 0, 0.11, 0.4, 0),
        (0.19, 0.05, 0.1, 0.15, 0.7),
        (0.27, 0.03, 0.11, 0.5, 0),
        (0.27, -0.04, 0.1, 0.4, -0.8),
        (0.2, -0.03, 0.1, 0.15, -1.4),
    ],
    [
        (0.27, -0.01, 0.12, 0.6, -1.2),
        (0.22, 0.01, 0.07, 0.1, -1.5),
        (0.17, 0, 0.065, 0, -1.4),
        (0.17, -0.02, 0.07, 0.5, -1.2),
        (0.19, 0.03, 0.065, 0.5, -0.8),
        (0.21, 0.06, 0.14, 0.8, -0.4),
        (0.25, 0, 0.08, 0.4, -0.5),
        (0.3, -0.04, 0.065, 0.1, -0.6),
        (0.28, -0.04, 0.07, 0.7, 0),
        (0.3, 0.02, 0.06, 0.5, 0.2),
        (0.29, 0.04, 0.065, 0.1, 0.3),
        (0.23, 0, 0.06, 0, 1.2),
        (0.17, 0.05, 0.06, -0.1, 0.3),
        (0.22, -0.05, 0.06, 0, 0),
    ],
)
_STEP_RAD, _SETTLING_STEPS, _JAW_RAD = 0.03, 12, 0.5
_TILE, _OUTLINE_PIXELS = 288, 128


def look(robot: Robot, policy: RigPolicy, rig: Rig, round_index: int) -> list[View]:
    """Move the arm through a round of poses, by the zeros of `rig`, and keep what it sees at each."""
    chain, units, views = Chain(policy.arm), Units(rig), []
    command = units.to_angles(read_positions(robot.get_observation()))
    poses = [_reach(chain, *pose) for pose in _ROUNDS[round_index]]
    for index, pose in enumerate([torch.tensor(REST_POSE), *poses]):
        goal = pose + chain.holding_torques(chain(pose[None]))[0] / rig.joints.gain_nm_per_rad
        steps = int((goal - command).abs().max() / _STEP_RAD) + 1
        for share in (torch.arange(1, steps + _SETTLING_STEPS * bool(index) + 1) / steps).clamp(max=1):
            robot.send_action(dict(zip(KEYS, units.to_positions(command.lerp(goal, share)).tolist(), strict=True)))
            robot.wait()
            observation = robot.get_observation()
        command = goal
        if index:
            views.append(see(policy, read_positions(observation), read_images(observation, rig)))
    return views


def see(policy: RigPolicy, positions: Tensor, images: list[Tensor]) -> View:
    with torch.no_grad():
        detections = policy.detect(torch.stack([middle_square(image, policy.image_size) for image in images])[None])[0]
    squares = [middle_square(image, _OUTLINE_PIXELS).numpy() for image in images]
    silhouettes = [
        [seen_silhouette(square, cube) for cube in cubes]
        for square, cubes in zip(squares, detections[:, :2].numpy(), strict=True)
    ]
    return View(positions, images, detections, np.array(silhouettes))


def draw_overlay(policy: RigPolicy, rigs: dict[str, Rig], view: View, path: Path) -> None:
    """A row for each camera: its image, and that blended with the simulated view by each of `rigs`."""
    real = [middle_square(image, _TILE).numpy() for image in view.images]
    columns = {"camera": np.vstack(real)}
    for name, rig in rigs.items():
        webcams, side_m = Webcams(rig, policy.arm, _TILE), rig.cubes.side_m
        cubes = [(*mark, side_m / 2, 1, 0, 0, 0, side_m) for mark in MARKS_M]
        scene = np.concatenate([Units(rig).to_angles(view.positions).numpy(), *cubes])[None]
        simulated = webcams.images(scene, webcams.nominal_desk(), np.random.default_rng(0))[0].flatten(0, 1).numpy()
        columns[name] = columns["camera"] // 2 + simulated // 2
    sheet = Image.fromarray(np.hstack(list(columns.values())))
    for index, name in enumerate(columns):
        ImageDraw.Draw(sheet).text((index * _TILE + 6, 4), name, "white", font_size=16, stroke_width=2, stroke_fill=0)
    sheet.save(path)


def rig_as_toml(rig: Rig) -> str:
    tables = rig.model_dump()
    tables = {f"cameras.{name}": camera for name, camera in tables.pop("cameras").items()} | tables
    tables["joints.offsets_deg"] = tables["joints"].pop("offsets_deg")
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )


def _toml(value: Any) -> str:
    return json.dumps(value if isinstance(value, str) else np.round(value, 4).tolist(), ensure_ascii=False)


def _reach(chain: Chain, x_m: float, y_m: float, z_m: float, lean: float, roll: float) -> Tensor:
    def pose(joints: np.ndarray) -> Tensor:
        return torch.tensor([*joints, np.pi / 2 - lean - joints[1] - joints[2], roll, _JAW_RAD], dtype=torch.float32)

    def miss(joints: np.ndarray) -> np.ndarray:
        return chain.tool(chain(pose(joints)[None]))[0].numpy() - (x_m, y_m, z_m)

    return pose(least_squares(miss, (0.1, -0.3, 0.3), diff_step=1e-2, max_nfev=20).x).clamp(chain.lower, chain.upper)
