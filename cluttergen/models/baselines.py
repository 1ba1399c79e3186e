"""Ways to place objects that need no training. Each maps a batch of observations to actions."""

import torch
from torch import Tensor

from cluttergen.task.candidates import FAILURES
from cluttergen.task.observations import ACTION_SIZE, OBJECT_RADIUS, OBSTACLE, REGION_HALF_EXTENTS, RESTING_ACTION
from common.envs.base import Observation

_CANDIDATES = 128


def random(obs: Observation, action_size: int = ACTION_SIZE) -> Tensor:
    return torch.rand(len(obs["context"]), action_size)


def rejection_sampling(obs: Observation) -> Tensor:
    """Any place and yaw, at the object's resting height."""
    actions = random(obs)
    actions[:, 2] = obs["context"][:, RESTING_ACTION]
    return actions


def free_spot(obs: Observation) -> Tensor:
    """A spot that is farther from all placed objects than the object's radius, or else the clearest one found."""
    actions, scene = rejection_sampling(obs), obs["scene"]
    candidates = torch.rand(len(actions), _CANDIDATES, 2)
    spots_m = (2 * candidates - 1) * obs["context"][:, None, REGION_HALF_EXTENTS][..., :2]
    distances_m = torch.cdist(spots_m, scene[..., :2]).masked_fill(scene[:, None, :, 3] != OBSTACLE, torch.inf)
    radii_m = obs["context"][:, OBJECT_RADIUS, None]
    # All clear spots tie, and the first of them is as random as any.
    actions[:, :2] = candidates[torch.arange(len(actions)), distances_m.amin(2).minimum(radii_m).argmax(1)]
    return actions


def next_uniform_candidate(obs: Observation) -> Tensor:
    """Any place, yaw and stable face, at the height at which the object lands there. No draw is tried twice."""
    return obs["anchors"][torch.arange(len(obs["anchors"])), obs["context"][:, FAILURES].long()]
