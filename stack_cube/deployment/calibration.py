"""`deploy --check`: look at two cubes on known marks from many poses, and fit the joints' zeros and the cameras."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from torch import Tensor

from common.errors import UserError
from stack_cube.assets.arm_model import JOINTS, REST_POSE
from stack_cube.assets.chain import HAND, Chain
from stack_cube.deployment.controller import KEYS, Units, middle_square, read_images, read_positions
from stack_cube.deployment.safety import Robot
from stack_cube.models.rig.keypoints import CONFIDENCE, PLACE
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.sim.desk.webcams import Webcams
from stack_cube.task.rig import Camera, Rig

MARKS_M = np.array([(0.2, 0.04), (0.27, -0.04)])
"""Where the centres of the red cube and the green one go."""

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
        (0.17, 0, 0.065, 0, -1.4),
        (0.19, 0.03, 0.065, 0.5, -0.8),
        (0.3, -0.04, 0.065, 0.1, -0.6),
        (0.28, -0.04, 0.07, 0.7, 0),
        (0.29, 0.04, 0.065, 0.1, 0.3),
        (0.23, 0, 0.06, 0, 1.2),
        (0.17, 0.05, 0.06, -0.1, 0.3),
        (0.22, -0.05, 0.06, 0, 0),
    ],
)
_STEP_RAD, _SETTLING_STEPS, _JAW_RAD = 0.03, 12, 0.5
_PIXEL_ERROR, _LEAST_SIGHTINGS, _WORST_FIT = 0.02, 4, 3.0
# How far off each unknown may be: the zeros; each camera's place, turn and field of view; and the cubes on their marks.
_SPREADS = np.concatenate(
    [
        (0.08, 0.08, 0.08, 0.08, 0.25, 0.03),
        [0.015] * 3,
        [0.06] * 3,
        [0.09],
        [0.003] * 3,
        [0.03] * 3,
        [0.09],
        [0.0015] * 4,
    ]
)
_TILE = 288


class View(NamedTuple):
    positions: Tensor
    """As LeRobot reported them."""
    images: list[Tensor]
    detections: Tensor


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
        command, images = goal, read_images(observation, rig)
        with torch.no_grad():
            detections = policy.detect(torch.stack([middle_square(image, policy.image_size) for image in images])[None])
        views.append(View(read_positions(observation), images, detections[0]))
    return views[1:]


def fit_rig(policy: RigPolicy, rig: Rig, views: list[View]) -> Rig:
    """`rig`, with the offsets and the cameras that best explain where the cubes and the fingertips were seen."""
    chain, detections = Chain(policy.arm).double(), torch.stack([view.detections for view in views]).numpy()
    angles = Units(rig).to_angles(torch.stack([view.positions for view in views])).double()
    found = detections[..., CONFIDENCE] > 0.7
    for camera, counts in zip(rig.cameras.both, found[:, :, :2].sum((0, 2)), strict=True):
        if counts < _LEAST_SIGHTINGS:
            raise UserError(f"the camera {camera.key!r} hardly sees the cubes; aim it as the simulated view shows")

    def pixel_errors(unknowns: np.ndarray) -> np.ndarray:
        zeros, base, wrist, marks = np.split(unknowns * _SPREADS, [6, 13, 20])
        frames, cameras = chain(angles - torch.from_numpy(zeros)), _moved_cameras(rig, base, wrist)
        cubes = np.column_stack([MARKS_M + marks.reshape(2, 2), [rig.cubes.side_m / 2] * 2])
        points = np.concatenate([np.tile(cubes, (len(views), 1, 1)), chain.fingertips(frames).numpy()], 1)
        poses = np.stack(np.broadcast_arrays(cameras[0].pose, frames[:, HAND].numpy() @ cameras[1].pose), 1)
        local = (points[:, None] - poses[:, :, None, :3, 3]) @ poses[..., :3, :3]
        scales = local[..., 2:].clip(0.01) * np.array([camera.half_height for camera in cameras])[:, None, None]
        errors = (local[..., :2] / scales - detections[..., PLACE]) / _PIXEL_ERROR
        # The wrist camera sees the fingertips the same way in every pose, so that counts as one sighting.
        errors[:, 1, 2:] /= np.sqrt(len(views)) / 2
        return errors[found].ravel()

    def residuals(unknowns: np.ndarray) -> np.ndarray:
        """The Cauchy loss on the pixels forgives a wrong detection. The priors stay Gaussian."""
        errors = pixel_errors(unknowns)
        return np.concatenate([np.sign(errors) * 2 * np.sqrt(np.log1p(errors**2 / 4)), unknowns])

    start = least_squares(lambda x: np.concatenate([pixel_errors(x), x]), 0 * _SPREADS, loss="soft_l1", ftol=1e-2).x
    best = least_squares(residuals, start, ftol=1e-4).x
    if np.percentile(np.abs(pixel_errors(best)), 75) > _WORST_FIT:
        raise UserError("the views fit no rig near this one; check the cubes' marks, and which camera has which key")
    zeros, base, wrist, _ = np.split(best * _SPREADS, [6, 13, 20])
    fitted, offsets_deg = rig.model_dump(), np.degrees(rig.joints.offsets_rad + zeros).round(1).tolist()
    fitted["cameras"] = dict(zip(("base", "wrist"), _moved_cameras(rig, base, wrist), strict=True))
    fitted["joints"]["offsets_deg"] = dict(zip(JOINTS, offsets_deg, strict=True))
    return Rig.model_validate(fitted)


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


def _moved_cameras(rig: Rig, *changes: np.ndarray) -> list[Camera]:
    """Each change is a shift, a rotation vector and a widening of the field of view."""
    cameras = []
    for camera, change in zip(rig.cameras.both, changes, strict=True):
        ahead, up = Rotation.from_rotvec(change[3:6]).apply([np.subtract(camera.target_m, camera.eye_m), camera.up])
        points = {"eye_m": camera.eye_m + change[:3], "target_m": camera.eye_m + change[:3] + ahead, "up": up}
        fields = {name: tuple(point.tolist()) for name, point in points.items()}
        cameras.append(camera.model_copy(update=fields | {"fov_deg": float(camera.fov_deg + np.degrees(change[6]))}))
    return cameras


def _reach(chain: Chain, x_m: float, y_m: float, z_m: float, lean: float, roll: float) -> Tensor:
    def pose(joints: np.ndarray) -> Tensor:
        return torch.tensor([*joints, np.pi / 2 - lean - joints[1] - joints[2], roll, _JAW_RAD], dtype=torch.float32)

    def miss(joints: np.ndarray) -> np.ndarray:
        return chain.tool(chain(pose(joints)[None]))[0].numpy() - (x_m, y_m, z_m)

    return pose(least_squares(miss, (0.1, -0.3, 0.3), diff_step=1e-2, max_nfev=20).x).clamp(chain.lower, chain.upper)
