"""Labelled images for perception to learn from.

Physics is slow, and its scenes differ little from step to step, so each is varied and then drawn on a random desk.
"""

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from common.envs.base import Observation
from stack_cube.assets.arm_model import FOLDED_POSE, REST_POSE
from stack_cube.assets.chain import HAND, Chain, heading
from stack_cube.assets.kinematics import Kinematics
from stack_cube.sim.desk.webcams import ANGLES, OBJECTS, Webcams
from stack_cube.task.rig import RigObjects
from stack_cube.task.rules import grasp_yaw

_ABSENT, _FAR_AWAY_M = 0.12, 3.0
_RESTING, _HOVERING, _RAISED = 0.15, 0.2, 0.2
"""The shares of frames in which an empty hand is moved to where it looks for the objects, and checks its work."""


def labelled_frames(
    samples: Observation, webcams: Webcams, kinematics: Kinematics, hovering: Tensor, rng: np.random.Generator
) -> Observation:
    """`samples` have a `scene`, the joints' `motion` in it, and `grasping`. `hovering` are poses above the desk."""
    scenes, grasping = samples["scene"].numpy().copy(), samples["grasping"].numpy()
    scenes[~grasping, ANGLES] = _looking(scenes[~grasping][:, ANGLES], kinematics, hovering.numpy(), rng)
    scenes = _nudged(scenes, grasping, webcams.chain, rng)
    images, keypoints = webcams.labelled_images(scenes, webcams.random_desks(rng, scenes), rng)
    heights_m = np.maximum(scenes[:, OBJECTS][:, [2, 10]], [model.thickness_m / 2 for model in webcams.objects.both])
    frames = {
        "heights_m": torch.tensor(heights_m).float(),
        "images": images,
        "keypoints": keypoints,
        "angles": torch.from_numpy(scenes[:, ANGLES]),
    }
    return (
        frames | {"motion": samples["motion"]} | relative_to_hand(torch.tensor(scenes), webcams.chain, webcams.objects)
    )


def relative_to_hand(scenes: Tensor, chain: Chain, objects: RigObjects) -> Observation:
    """The true `offsets` of the object and its goal from the tool, and the object's `turn` against the hand."""
    frames, bodies = chain(scenes[:, ANGLES]), scenes[:, OBJECTS].reshape(-1, 2, 8)
    offsets = bodies[..., :3] - chain.tool(frames)[:, None]
    offsets[:, 1, 2] += (bodies[..., 7] * scenes.new_tensor([model.thickness_m for model in objects.both])).mean(1)
    if not (order := objects.object.symmetry):
        return {"offsets": offsets, "turn": scenes.new_zeros(len(scenes))}
    return {"offsets": offsets, "turn": grasp_yaw(bodies[:, 0, 3:7], order) - heading(frames[:, HAND])}


def _looking(angles: np.ndarray, kinematics: Kinematics, hovering: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count, raised = len(angles), torch.from_numpy(angles.copy())
    rise = torch.tensor(rng.uniform((-0.003, -0.003, 0.005), (0.003, 0.003, 0.04), (count, 3))).float()
    for _ in range(2):
        raised[:, :5] = kinematics.move(raised, kinematics.forward(raised), rise, torch.zeros_like(rise))
    resting = REST_POSE + rng.random((count, 1)) ** 4 * np.subtract(FOLDED_POSE, REST_POSE)
    resting += rng.normal(0, (0.08, 0.05, 0.05, 0.1, 0.2, 0.1), (count, 6))
    kind = rng.random((count, 1))
    kinds = [kind < share for share in np.cumsum([_RESTING, _HOVERING, _RAISED])]
    return np.select(kinds, [resting, rng.choice(hovering, count), raised.numpy()], angles)


def _nudged(scenes: np.ndarray, in_hand: np.ndarray, chain: Chain, rng: np.random.Generator) -> np.ndarray:
    """Shift and turn the objects, so that their places cannot be guessed from the arm's, and take a few away."""
    bodies, count = scenes[:, OBJECTS].reshape(-1, 2, 8).copy(), len(scenes)
    bodies[:, 0, :3] += rng.normal(0, 0.002, (count, 3)) * np.where(in_hand[:, None], (0.5, 0.5, 1), (2, 2, 0))
    bodies[:, 1, :2] += rng.normal(0, 0.004, (count, 2))
    turned = np.column_stack([~in_hand & (rng.random(count) < 0.5), rng.random(count) < 0.6])
    angles = turned * np.column_stack([rng.normal(0, 0.3, count), rng.uniform(0, 2 * np.pi, count)])
    # Panning the arm and its objects together gives another scene that could have happened.
    panned = scenes[:, ANGLES] + np.pad(rng.normal(0, 0.07, (count, 1)), ((0, 0), (0, 5))).astype(np.float32)
    old, new = (chain(torch.from_numpy(joints))[:, 0].numpy() for joints in (scenes[:, ANGLES], panned))
    pan = new @ np.linalg.inv(old)
    bodies[..., :3] = bodies[..., :3] @ pan[:, :3, :3].swapaxes(1, 2) + pan[:, None, :3, 3]
    angles += np.arctan2(pan[:, 1, :1], pan[:, 0, :1])
    before = Rotation.from_quat(bodies[..., 3:7].reshape(-1, 4), scalar_first=True)
    after = Rotation.from_rotvec(angles.reshape(-1, 1) * (0, 0, 1)) * before
    bodies[..., 3:7] = after.as_quat(scalar_first=True).reshape(-1, 2, 4)
    bodies[..., 2] -= _FAR_AWAY_M * (rng.random((count, 2)) < _ABSENT)
    return np.column_stack([panned, bodies.reshape(count, -1)])
