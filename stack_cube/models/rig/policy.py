"""From two images and six angles to six joint commands."""

import torch
from torch import Tensor, nn

from common.envs.base import Observation
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.chain import Chain
from stack_cube.models.rig.keypoints import KeypointDetector
from stack_cube.models.rig.planner import DONE, MEMORY_SIZE, Planner, PlannerState
from stack_cube.models.rig.triangulation import CubeEstimate, Triangulation
from stack_cube.task.rig import Rig


class RigPolicy(nn.Module):
    """Its weights are the detectors' and the triangulation's. The rig's figures are not among them."""

    def __init__(self, rig: Rig, arm: ArmModel, image_size: int) -> None:
        super().__init__()
        self.rig, self.arm, self.image_size, chain = rig, arm, image_size, Chain(arm)
        self.detectors = nn.ModuleList(KeypointDetector(image_size) for _ in rig.cameras.both)
        self.triangulation, self.planner = Triangulation(rig, chain), Planner(rig, chain)

    def on_rig(self, rig: Rig) -> "RigPolicy":
        """The same weights, for another rig."""
        policy = RigPolicy(rig, self.arm, self.image_size)
        policy.load_state_dict(self.state_dict())
        return policy.eval()

    def forward(self, images: Tensor, angles: Tensor, memory: Tensor) -> PlannerState:
        """`images` are bytes [B, 2, side, side, 3], `angles` are radians, and `memory` is the last result, packed."""
        remembered = self.planner.remember(memory, angles)
        return self.planner(remembered, self.estimate(images, remembered))

    def detect(self, images: Tensor) -> Tensor:
        return torch.stack([detector(images[:, view]) for view, detector in enumerate(self.detectors)], 1)

    def estimate(self, images: Tensor, memory: PlannerState) -> CubeEstimate:
        return self.triangulation(self.detect(images), self.planner.angles_when_seen(memory))


class Actor:
    """Runs a policy in a `DeskEnv`, and keeps each env's memory."""

    def __init__(self, policy: RigPolicy) -> None:
        self._policy, self._device = policy, next(policy.parameters()).device
        self._memory = torch.zeros(1, MEMORY_SIZE, device=self._device)

    @torch.no_grad()
    def __call__(self, obs: Observation) -> Tensor:
        planner = self._policy.eval().planner
        memory = planner.remember(
            self._memory * ~obs["first"][:, None].to(self._device), obs["angles"].to(self._device)
        )
        memory = planner(memory, self._estimate(obs, memory))
        self._memory = memory.pack()
        return torch.column_stack([memory.command, memory.phase == DONE])

    def _estimate(self, obs: Observation, memory: PlannerState) -> CubeEstimate:
        return self._policy.estimate(obs["images"].to(self._device), memory)
