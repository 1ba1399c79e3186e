"""From two images and six angles to six joint commands."""

from typing import Any

import torch
import trimesh
from torch import Tensor, nn
from torch.nn import functional

from common.envs.base import Observation
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.chain import HAND, Chain, register_constants
from stack_cube.models.rig import packing
from stack_cube.models.rig.keypoints import KeypointDetector
from stack_cube.models.rig.outlines import KnownObject
from stack_cube.models.rig.planner import DONE, HOME, LOOK, MEMORY_SIZE, Checks, Planner, PlannerState
from stack_cube.models.rig.tracking import CANDIDATES, Tracker, Tracks
from stack_cube.models.rig.triangulation import CubeEstimate, Triangulation
from stack_cube.task.rig import Rig

OUTLINE_PIXELS = 160
_LOOK_STEPS = 24
"""After this long a look, a thing that still does not fit gives way to the next candidate."""
_HUES_DEG = {"red cube": (-32, 22), "green cube": (75, 176)}
"""Those that the detector is trained on, widened by a webcam's error of white balance."""


class RigPolicy(nn.Module):
    """Its weights are the detectors' and the triangulation's. The rig's figures are not among them."""

    task = "Stack the red cube on the green cube."
    seats_m: Tensor
    """From each cube's centre to its place in a `CubeEstimate`."""

    def __init__(self, rig: Rig, arm: ArmModel, image_size: int) -> None:
        super().__init__()
        self.rig, self.arm, self.image_size, chain = rig, arm, image_size, Chain(arm)
        self.detectors = nn.ModuleList(KeypointDetector(image_size) for _ in rig.cameras.both)
        self.triangulation, self.planner = Triangulation(rig, chain), Planner(rig, chain)
        cube = trimesh.creation.box([rig.cubes.side_m] * 3)
        self.tracker = Tracker(rig, [KnownObject(name, cube, 4, hues) for name, hues in _HUES_DEG.items()])
        self.memory_size = MEMORY_SIZE + packing.packed_size(self.tracker.shapes)
        register_constants(self, seats_m=((0, 0, 0), (0, 0, rig.cubes.side_m)))

    def on_rig(self, rig: Rig) -> "RigPolicy":
        """The same weights, for another rig."""
        policy = RigPolicy(rig, self.arm, self.image_size)
        policy.load_state_dict(self.state_dict())
        return policy.eval()

    def forward(self, images: Tensor, sharp_images: Tensor, angles: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        """One arm's command in radians, whether it is done, and its next memory, which starts as zeros.

        `images` are bytes [2, side, side, 3], and `sharp_images` the same at `OUTLINE_PIXELS`.
        """
        planner, tracker, tracks = self.planner, self.tracker, self.unpack(memory)[1]
        before = planner.remember(memory[None, :MEMORY_SIZE], angles[None])
        angles = planner.angles_when_seen(before)
        cameras = tracker.cameras(planner.chain(angles)[0, HAND])
        middles, radii = tracker.search_areas(tracks, cameras)
        detectors: Any = self.detectors
        # The fingertips may be anywhere.
        middles, radii = functional.pad(middles, (0, 0, 0, 2)), functional.pad(radii, (0, 2), value=9.0)
        found = torch.cat(
            [detectors[n].candidates(images[n, None], middles[n, None], radii[n, None], CANDIDATES) for n in range(2)]
        )
        tracks, cubes = tracker(tracks, sharp_images, cameras, found[:, :2])
        estimate = self.triangulation(torch.cat([cubes, found[:, 2:, 0]], 1)[None], angles)
        tracks = tracker.locate(tracks, cameras, cubes, estimate.places[0] - self.seats_m)
        has_looked = (before.phase[0] == LOOK) & (before.clock[0] % _LOOK_STEPS == _LOOK_STEPS - 1)
        tracks = tracker.pass_over(tracks, cameras, has_looked)
        identified, has_tower = tracks.identified > 0, tracker.confirms(tracks, cameras, cubes, self.seats_m[1])
        checks = tracks.plausible, identified, tracks.in_view, ~tracks.covered.any(), has_tower
        after = planner(before, estimate, Checks(*(check[None] for check in checks)))
        # Back at home, or when a cube has gone from view there, the search begins afresh.
        restarts = (after.phase[0] == HOME) & ((before.phase[0] != HOME) | (identified & ~tracks.in_view).any())
        return after.command[0], after.phase[0] == DONE, torch.cat([after.pack()[0], packing.pack(tracks) * ~restarts])

    def unpack(self, memory: Tensor) -> tuple[PlannerState, Tracks]:
        tracks = Tracks(*packing.unpack(memory[MEMORY_SIZE:], self.tracker.shapes))
        return PlannerState.unpack(memory[:MEMORY_SIZE]), tracks

    def detect(self, images: Tensor) -> Tensor:
        return torch.stack([detector(images[:, view]) for view, detector in enumerate(self.detectors)], 1)

    def estimate(self, images: Tensor, memory: PlannerState) -> CubeEstimate:
        return self.triangulation(self.detect(images), self.planner.angles_when_seen(memory))


class Actor:
    """Runs a policy in a `DeskEnv`, and keeps each env's memory. Those desks have no look-alikes to track."""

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
