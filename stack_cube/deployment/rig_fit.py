"""The joints' zeros and the cameras that best explain what was seen of two cubes on known marks."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from torch import Tensor

from common.errors import UserError
from stack_cube.assets.arm_model import JOINTS, ArmModel
from stack_cube.assets.chain import HAND, Chain
from stack_cube.deployment.controller import Units
from stack_cube.deployment.silhouettes import CORNERS, expected_silhouettes
from stack_cube.models.rig.keypoints import CONFIDENCE, PLACE
from stack_cube.task.camera_views import View
from stack_cube.task.rig import Rig

MARKS_M = np.array([(0.2, 0.04), (0.27, -0.04)])
"""Where the centres of the red cube and the green one go."""

_KEYPOINT_ERROR, _SILHOUETTE_ERRORS = 0.02, np.array([0.004, 0.004, 0.006])
_LEAST_DETECTIONS, _WORST_FIT = 4, 3.0
_NO_FIT = "the views fit no rig near this one; check the cubes' marks, and which camera has which key"


class Capture(NamedTuple):
    """What the arm reported and saw at one pose."""

    positions: Tensor
    """As LeRobot reported them."""
    images: list[Tensor]
    detections: Tensor
    silhouettes: np.ndarray
    """[camera, cube, 3], with NaN for a cube that has none."""


class _Unknowns(NamedTuple):
    """Differences from the given rig. Only zeros and cameras are kept. The rest are fitted so as not to bias them."""

    zeros: np.ndarray
    cameras: np.ndarray
    """For each, a shift, a rotation vector and a widening of the field of view."""
    distortions: np.ndarray
    """Each lens's first radial coefficient."""
    marks: np.ndarray
    yaws: np.ndarray
    growths: np.ndarray
    """Of each cube's side, as a share."""
    margins: np.ndarray
    """What blur adds to the size of each cube's silhouette, in each camera."""


_SPREADS = _Unknowns(
    zeros=np.array([0.08, 0.08, 0.08, 0.08, 0.25, 0.03]),
    cameras=np.repeat([(0.015, 0.06, 0.09), (0.003, 0.03, 0.09)], (3, 3, 1), axis=1),
    distortions=np.full(2, 0.05),
    marks=np.full((2, 2), 0.0015),
    yaws=np.full(2, 0.5),
    growths=np.full(2, 0.06),
    margins=np.full((2, 2), 0.015),
)
_ENDS = np.cumsum([spread.size for spread in _SPREADS])


def find_roll_offset_deg(arm: ArmModel, rig: Rig, captures: list[Capture]) -> float:
    """The roll's offset to about 10°, wherever in the full turn it lies. The roll need not have moved.

    The cubes' bearing in the wrist camera shows which way the hand is turned.
    """
    chain, angles, detections, found = _observed(arm, rig, captures, least=2)
    changes, seen, costs = np.radians(np.arange(-180, 180, 3)), found[:, 1, :2], []
    for change in changes:
        unknowns = _unknowns(np.zeros(_ENDS[-1]))._replace(zeros=change * np.eye(6)[4])
        misses = (_expected(chain, rig, angles, unknowns)[0] - detections[..., PLACE])[:, 1, :2] * seen[..., None]
        # The other joints' errors shift both cubes alike, so what the two misses share counts for less.
        misses -= 0.8 * misses.sum(1, keepdims=True) / seen.sum(1).clip(1)[:, None, None]
        costs.append(np.linalg.norm(misses[seen], axis=1).clip(max=1).mean())
    best = changes[np.argmin(costs)]
    if min(costs) > 0.75 * np.min(costs, where=np.cos(changes - best) < 0, initial=1):
        raise UserError(_NO_FIT)
    return float(np.degrees(rig.joints.offsets_rad[4] + best) + 180) % 360 - 180


def fit_rig(arm: ArmModel, rig: Rig, captures: list[Capture]) -> Rig:
    """`rig`, with fitted offsets and cameras. Keypoints give a first fit, and silhouettes refine it."""
    chain, angles, detections, found = _observed(arm, rig, captures, _LEAST_DETECTIONS)
    silhouettes = np.stack([capture.silhouettes for capture in captures])
    outlined = found[:, :, :2] & np.isfinite(silhouettes).all(3)

    def errors(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the keypoints and of the silhouettes, with a row for each detection."""
        keypoints, outlines = _expected(chain, rig, angles, _unknowns(scores))
        keypoints = (keypoints - detections[..., PLACE]) / _KEYPOINT_ERROR
        outlines = (outlines - silhouettes) / _SILHOUETTE_ERRORS
        # What looks the same in every pose counts as few detections: fingertips from the wrist, and cubes from afar.
        for repeated in (keypoints[:, 1, 2:], keypoints[:, 0, :2], outlines[:, 0]):
            repeated /= np.sqrt(len(captures)) / 2
        return keypoints[found], outlines[outlined]

    def residuals(scores: np.ndarray) -> np.ndarray:
        return np.concatenate([*map(_cauchy_residuals, errors(scores)), scores], None)

    start = least_squares(lambda x: np.append(errors(x)[0], x), np.zeros(_ENDS[-1]), loss="soft_l1", ftol=1e-2).x
    best = least_squares(residuals, start, ftol=1e-4).x
    if np.percentile(np.abs(errors(best)[0]), 75) > _WORST_FIT:
        raise UserError(_NO_FIT)
    unknowns = _unknowns(best)
    offsets_deg = np.degrees(rig.joints.offsets_rad + unknowns.zeros).round(1).tolist()
    base, wrist = (
        {name: np.round(getattr(camera, name), 4).tolist() for name in ("eye_m", "target_m", "up", "fov_deg")}
        for camera in _moved_cameras(rig, unknowns.cameras)
    )
    return rig.changed(
        cameras={"base": base, "wrist": wrist},
        joints={"offsets_deg": dict(zip(JOINTS, offsets_deg, strict=True))},
    )


def _observed(
    arm: ArmModel, rig: Rig, captures: list[Capture], least: int
) -> tuple[Chain, Tensor, np.ndarray, np.ndarray]:
    """The angles, the detections, and which of those are sure. Each camera must have `least` of the cubes."""
    detections = torch.stack([capture.detections for capture in captures]).numpy()
    found = detections[..., CONFIDENCE] > 0.7
    for camera, count in zip(rig.cameras.both, found[:, :, :2].sum((0, 2)), strict=True):
        if count < least:
            raise UserError(f"the camera {camera.key!r} hardly sees the cubes; aim it as the simulated view shows")
    angles = Units(rig).to_angles(torch.stack([capture.positions for capture in captures]))
    return Chain(arm).double(), angles.double(), detections, found


def _unknowns(scores: np.ndarray) -> _Unknowns:
    """From standard scores, whose prior is a unit Gaussian."""
    parts = zip(np.split(scores, _ENDS[:-1]), _SPREADS, strict=True)
    return _Unknowns(*(part.reshape(spread.shape) * spread for part, spread in parts))


def _cauchy_residuals(errors: np.ndarray) -> np.ndarray:
    """Rows whose squares sum to the Cauchy loss, which discounts a wrong detection or a half-hidden cube."""
    squares = (errors**2).sum(1, keepdims=True) / 4 + 1e-12
    return errors * np.sqrt(np.log1p(squares) / squares)


def _expected(chain: Chain, rig: Rig, angles: Tensor, unknowns: _Unknowns) -> tuple[np.ndarray, np.ndarray]:
    """The keypoints, [view, camera, 4, 2], and the silhouettes, [view, camera, 2, 3]."""
    frames, cameras = chain(angles - torch.from_numpy(unknowns.zeros)), _moved_cameras(rig, unknowns.cameras)
    sides_m = rig.cubes.side_m * (1 + unknowns.growths)
    centres = np.column_stack([MARKS_M + unknowns.marks, sides_m / 2])
    turned = CORNERS @ Rotation.from_rotvec(np.outer(unknowns.yaws, (0, 0, 1))).as_matrix()
    corners = centres[:, None] + sides_m[:, None, None] * turned
    still = np.tile(np.vstack([*corners, centres]), (len(angles), 1, 1))
    points = np.concatenate([still, chain.fingertips(frames).numpy()], 1)
    poses = np.stack(np.broadcast_arrays(cameras[0].pose, frames[:, HAND].numpy() @ cameras[1].pose), 1)
    local = (points[:, None] - poses[:, :, None, :3, 3]) @ poses[..., :3, :3]
    rays = local[..., :2] / local[..., 2:].clip(0.01)
    rays *= 1 + unknowns.distortions[:, None, None] * (rays**2).sum(3, keepdims=True).clip(max=1)
    places = rays / np.array([camera.half_height for camera in cameras])[:, None, None]
    outlines = expected_silhouettes(places[:, :, :-4].reshape(len(angles), 2, 2, -1, 2))
    outlines[..., 2] += unknowns.margins
    return places[:, :, -4:], outlines


def _moved_cameras(rig: Rig, changes: np.ndarray) -> list[View]:
    cameras = []
    for camera, change in zip(rig.cameras.views, changes, strict=True):
        ahead, up = Rotation.from_rotvec(change[3:6]).apply([np.subtract(camera.target_m, camera.eye_m), camera.up])
        eye_m = camera.eye_m + change[:3]
        cameras.append(View(eye_m, eye_m + ahead, camera.fov_deg + np.degrees(change[6]), up, camera.frame))
    return cameras
