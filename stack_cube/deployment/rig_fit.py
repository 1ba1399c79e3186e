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
from stack_cube.task.rig import Camera, Rig

MARKS_M = np.array([(0.2, 0.04), (0.27, -0.04)])
"""Where the centres of the red cube and the green one go."""

_KEYPOINT_ERROR, _SILHOUETTE_ERRORS = 0.02, np.array([0.004, 0.004, 0.006])
_LEAST_SIGHTINGS, _WORST_FIT = 4, 3.0


class View(NamedTuple):
    positions: Tensor
    """As LeRobot reported them."""
    images: list[Tensor]
    detections: Tensor
    silhouettes: np.ndarray
    """[camera, cube, 3], with NaN for a cube that has none."""


class _Unknowns(NamedTuple):
    """Differences from the given rig. Only zeros and cameras are kept, but the rest would pass for errors in them."""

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


def fit_rig(arm: ArmModel, rig: Rig, views: list[View]) -> Rig:
    """`rig`, with fitted offsets and cameras. Keypoints give a first fit, and silhouettes refine it."""
    chain, detections = Chain(arm).double(), torch.stack([view.detections for view in views]).numpy()
    angles = Units(rig).to_angles(torch.stack([view.positions for view in views])).double()
    silhouettes, found = np.stack([view.silhouettes for view in views]), detections[..., CONFIDENCE] > 0.7
    outlined = found[:, :, :2] & np.isfinite(silhouettes).all(3)
    for camera, counts in zip(rig.cameras.both, found[:, :, :2].sum((0, 2)), strict=True):
        if counts < _LEAST_SIGHTINGS:
            raise UserError(f"the camera {camera.key!r} hardly sees the cubes; aim it as the simulated view shows")

    def errors(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the keypoints and of the silhouettes, with a row for each sighting."""
        keypoints, outlines = _expected(chain, rig, angles, _unknowns(scores))
        keypoints = (keypoints - detections[..., PLACE]) / _KEYPOINT_ERROR
        outlines = (outlines - silhouettes) / _SILHOUETTE_ERRORS
        # What looks the same in every pose counts as few sightings: fingertips from the wrist, and cubes from afar.
        for repeated in (keypoints[:, 1, 2:], keypoints[:, 0, :2], outlines[:, 0]):
            repeated /= np.sqrt(len(views)) / 2
        return keypoints[found], outlines[outlined]

    def residuals(scores: np.ndarray) -> np.ndarray:
        return np.concatenate([*map(_forgiving, errors(scores)), scores], None)

    start = least_squares(lambda x: np.append(errors(x)[0], x), np.zeros(_ENDS[-1]), loss="soft_l1", ftol=1e-2).x
    best = least_squares(residuals, start, ftol=1e-4).x
    if np.percentile(np.abs(errors(best)[0]), 75) > _WORST_FIT:
        raise UserError("the views fit no rig near this one; check the cubes' marks, and which camera has which key")
    unknowns, fitted = _unknowns(best), rig.model_dump()
    offsets_deg = np.degrees(rig.joints.offsets_rad + unknowns.zeros).round(1).tolist()
    fitted["cameras"] = dict(zip(("base", "wrist"), _moved_cameras(rig, unknowns.cameras), strict=True))
    fitted["joints"]["offsets_deg"] = dict(zip(JOINTS, offsets_deg, strict=True))
    return Rig.model_validate(fitted)


def _unknowns(scores: np.ndarray) -> _Unknowns:
    """From standard scores, whose prior is a unit Gaussian."""
    parts = zip(np.split(scores, _ENDS[:-1]), _SPREADS, strict=True)
    return _Unknowns(*(part.reshape(spread.shape) * spread for part, spread in parts))


def _forgiving(errors: np.ndarray) -> np.ndarray:
    """Rows whose squares sum to the Cauchy loss, which forgives a wrong detection or a half-hidden cube."""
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


def _moved_cameras(rig: Rig, changes: np.ndarray) -> list[Camera]:
    cameras = []
    for camera, change in zip(rig.cameras.both, changes, strict=True):
        ahead, up = Rotation.from_rotvec(change[3:6]).apply([np.subtract(camera.target_m, camera.eye_m), camera.up])
        points = {"eye_m": camera.eye_m + change[:3], "target_m": camera.eye_m + change[:3] + ahead, "up": up}
        fields = {name: tuple(point.tolist()) for name, point in points.items()}
        cameras.append(camera.model_copy(update=fields | {"fov_deg": float(camera.fov_deg + np.degrees(change[6]))}))
    return cameras
