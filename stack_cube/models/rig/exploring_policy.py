"""The motion's network for a task with no expert, which must find its own way by PPO."""

import torch
from torch import Tensor, nn

from common.envs.base import Observation
from common.model import mlp
from common.normalizer import Normalizer
from stack_cube.config import Config
from stack_cube.models.rig.motion_policy import MotionPolicy
from stack_cube.models.rig.servoing import turned
from stack_cube.task.rules import GRASPING, OBJECT_POSITION, TARGET_POSITION, TOOL

_ALIGNED_SIZE, _KNOWN_SIZE = 41, 7
_JUDGES_GAIN = 4.0
"""The judges share the actor's small learning rate, and see few successes."""


class ExploringPolicy(MotionPolicy):
    """It senses and acts in axes that point from the object to its goal.

    What it learns for one direction then holds for all, where a policy in the base's axes must find each anew.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.aligned_normalizer = Normalizer("aligned", _ALIGNED_SIZE, min_std=1e-3)
        self.actor = mlp([_ALIGNED_SIZE, 128, 128, len(self.log_std)], nn.ELU, output_gain=0.01)
        self.critic = mlp([_ALIGNED_SIZE + _KNOWN_SIZE, 192, 192, 1], nn.ELU)

    def value(self, obs: Observation) -> Tensor:
        truth, place = obs["truth"], obs["truth"][:, OBJECT_POSITION]
        to_object, to_target = place - obs["state"][:, TOOL], truth[:, TARGET_POSITION] - place
        lengths_m = [*(turned(way, obs["bearing"]) for way in (to_object, to_target)), to_object[:, 2:]]
        known = torch.asinh(torch.cat(lengths_m, 1) / 0.02), truth[:, GRASPING], obs["success"]
        return self.critic(torch.column_stack([self.aligned_normalizer(obs["aligned"]), *known]))[:, 0]

    def judge(self, obs: Observation) -> Tensor:
        return _JUDGES_GAIN * super().judge(obs)

    def _mean(self, obs: Observation) -> Tensor:
        mean = self.actor(self.aligned_normalizer(obs["aligned"]))
        return torch.cat([turned(mean, -obs["bearing"]), mean[:, 2:]], 1)


def make_motion_policy(config: Config) -> MotionPolicy:
    return (ExploringPolicy if config.explores_on_a_rig else MotionPolicy)(config)
