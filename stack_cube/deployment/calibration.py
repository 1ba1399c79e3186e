"""`deploy --check`: look at two cubes on known marks from many poses, and show and save the fitted rig."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.optimize import least_squares
from torch import Tensor

from common.errors import UserError
from stack_cube.assets.arm_model import REST_POSE
from stack_cube.assets.chain import Chain
from stack_cube.deployment.controller import Units, middle_square, read_images, read_positions
from stack_cube.deployment.motion import Mover
from stack_cube.deployment.rig_fit import MARKS_M, Capture, find_roll_offset_deg, fit_rig
from stack_cube.deployment.safety import Robot
from stack_cube.deployment.silhouettes import seen_silhouette
from stack_cube.models.rig.policy import RigPolicy
from stack_cube.sim.desk.webcams import Webcams
from stack_cube.task.rig import RECALIBRATE_ROLL, Rig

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
_JAW_RAD, _LARGEST_ROLL_OFFSET_DEG = 0.5, 120
_TILE, _OUTLINE_PIXELS = 288, 128


class RigCheck:
    """`rigs` and `captures` hold what has been found so far, so that a check that fails still has its overlay."""

    def __init__(self, policy: RigPolicy) -> None:
        self._policy, self.rigs = policy, {"as given": policy.rig}
        self.captures: list[Capture] = []

    def run(self, robot: Robot) -> Rig:
        # A roll whose zero is far off would be driven into its stop, so it stays still until its zero has been seen.
        arm, rig = self._policy.arm, self._policy.rig
        self._look(robot, rig, _ROUNDS[0][:3], hold_roll=True)
        offset_deg = find_roll_offset_deg(arm, rig, self.captures)
        if abs(offset_deg) > _LARGEST_ROLL_OFFSET_DEG:
            raise UserError(f"wrist_roll's zero is about {abs(offset_deg):.0f}° off; {RECALIBRATE_ROLL}")
        fitted = rig = rig.changed(joints={"offsets_deg": {"wrist_roll": offset_deg}})
        Units(rig).require_unwrapped(self.captures[-1].positions)
        for poses in _ROUNDS:
            self._look(robot, fitted, poses)
            self.rigs["as fitted"] = fitted = fit_rig(arm, rig, self.captures)
        return fitted

    def _look(self, robot: Robot, rig: Rig, poses: Sequence[tuple[float, ...]], hold_roll: bool = False) -> None:
        """Move the arm through `poses`, by the zeros of `rig`, and keep what it sees at each."""
        mover, chain = Mover(robot, rig, self._policy.arm), Chain(self._policy.arm)
        targets = torch.stack([torch.tensor(REST_POSE), *(_reach(chain, *pose) for pose in poses)])
        targets[:, 4] = mover.pose[4] if hold_roll else targets[:, 4].clamp(*rig.joints.roll_range_rad)
        mover.move_to(targets[0], settle=False)
        for target in targets[1:]:
            mover.move_to(target)
            self.captures.append(
                see(self._policy, read_positions(mover.observation), read_images(mover.observation, rig))
            )


def see(policy: RigPolicy, positions: Tensor, images: list[Tensor]) -> Capture:
    small = torch.stack([middle_square(image, policy.image_size) for image in images])
    with torch.no_grad():
        detections = policy.perception.detect(small[None])[0]
    squares = [middle_square(image, _OUTLINE_PIXELS).numpy() for image in images]
    silhouettes = [
        [seen_silhouette(square, cube) for cube in cubes]
        for square, cubes in zip(squares, detections[:, :2].numpy(), strict=True)
    ]
    return Capture(positions, images, detections, np.array(silhouettes))


def draw_overlay(policy: RigPolicy, rigs: dict[str, Rig], capture: Capture, path: Path) -> None:
    """A row for each camera: its image, and that blended with the simulated view by each of `rigs`."""
    real = [middle_square(image, _TILE).numpy() for image in capture.images]
    columns = {"camera": np.vstack(real)}
    for name, rig in rigs.items():
        webcams, side_m = Webcams(rig, policy.arm, policy.objects, _TILE), rig.cubes.side_m
        cubes = [(*mark, side_m / 2, 1, 0, 0, 0, 1) for mark in MARKS_M]
        scene = np.concatenate([Units(rig).to_angles(capture.positions).numpy(), *cubes])[None]
        simulated = webcams.images(scene, webcams.nominal_desk(), np.random.default_rng(0))[0].flatten(0, 1).numpy()
        columns[name] = columns["camera"] // 2 + simulated // 2
    sheet = Image.fromarray(np.hstack(list(columns.values())))
    for index, name in enumerate(columns):
        ImageDraw.Draw(sheet).text((index * _TILE + 6, 4), name, "white", font_size=16, stroke_width=2, stroke_fill=0)
    sheet.save(path)


def _reach(chain: Chain, x_m: float, y_m: float, z_m: float, lean: float, roll: float) -> Tensor:
    def pose(joints: np.ndarray) -> Tensor:
        return torch.tensor([*joints, np.pi / 2 - lean - joints[1] - joints[2], roll, _JAW_RAD], dtype=torch.float32)

    def miss(joints: np.ndarray) -> np.ndarray:
        return chain.tool(chain(pose(joints)[None]))[0].numpy() - (x_m, y_m, z_m)

    return pose(least_squares(miss, (0.1, -0.3, 0.3), diff_step=1e-2, max_nfev=20).x).clamp(chain.lower, chain.upper)
