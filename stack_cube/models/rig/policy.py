"""From two images and six angles to six joint commands."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from common.envs.base import Observation
from stack_cube.assets.arm_model import ArmModel
from stack_cube.assets.chain import HAND, Chain, register_constants
from stack_cube.models.rig import packing
from stack_cube.models.rig.learned_motion import LearnedMotion
from stack_cube.models.rig.motion_policy import MotionPolicy
from stack_cube.models.rig.perception import Perception
from stack_cube.models.rig.planner import Planner
from stack_cube.models.rig.servoing import MEMORY_SIZE, Memory
from stack_cube.models.rig.supervisor import DONE, HOME, LOOK, Checks, Supervisor
from stack_cube.models.rig.tracking import CANDIDATES, Tracker, Tracks
from stack_cube.models.rig.triangulation import Estimate
from stack_cube.task.rig import Rig, RigObjects

_LOOK_STEPS = 24
"""After this long a look, a thing that still does not fit gives way to the next candidate."""
_ASIDE_M = 0.1


class RigPolicy(nn.Module):
    """Without a `network` for the motion, the scripted planner stacks."""

    seats_m: Tensor
    """From each object's origin to its place in an `Estimate`."""

    def __init__(
        self, rig: Rig, arm: ArmModel, objects: RigObjects, image_size: int, network: MotionPolicy | None, task: str
    ) -> None:
        super().__init__()
        self.rig, self.arm, self.image_size, self.task, chain = rig, arm, image_size, task, Chain(arm)
        self.objects = objects = objects.on(rig)
        self.perception = Perception(rig, chain, objects, image_size)
        self.tracker = Tracker(rig, objects, self.perception.verifier)
        self.motion: Supervisor = (
            Planner(rig, chain, objects) if network is None else LearnedMotion(rig, chain, objects, network)
        )
        self.memory_size = MEMORY_SIZE + packing.packed_size(self.tracker.shapes)
        register_constants(self, seats_m=((0, 0, 0), (0, 0, objects.rise_m)))

    def on_rig(self, rig: Rig) -> "RigPolicy":
        """The same weights, for another rig."""
        network = self.motion.policy if isinstance(self.motion, LearnedMotion) else None
        policy = RigPolicy(rig, self.arm, self.objects, self.image_size, network, self.task)
        policy.perception.load_state_dict(self.perception.state_dict())
        return policy.eval()

    def forward(self, images: Tensor, angles: Tensor, memory: Tensor) -> tuple[Tensor, ...]:
        """One arm's command in radians, whether it is done, and its next memory, which starts as zeros.

        `images` are bytes [2, side, side, 3].
        """
        servoing, tracker, tracks = self.motion.servoing, self.tracker, self.unpack(memory)[1]
        before = servoing.remember(Memory.unpack(memory[None, :MEMORY_SIZE]), angles[None])
        angles, detectors = servoing.angles_when_seen(before), self.perception.detectors
        cameras = tracker.pinholes.frames(servoing.chain(angles)[0, HAND])
        middles, radii = tracker.search_areas(tracks, cameras)
        # The fingertips may be anywhere.
        middles, radii = functional.pad(middles, (0, 0, 0, 2)), functional.pad(radii, (0, 2), value=9.0)
        found = torch.cat(
            [detectors[n].candidates(images[n, None], middles[n, None], radii[n, None], CANDIDATES) for n in range(2)]
        )
        tracks, chosen = tracker(tracks, images, cameras, found[:, :2])
        estimate = self.perception.triangulation(torch.cat([chosen, found[:, 2:, 0]], 1)[None], angles)
        tracks = tracker.locate(tracks, cameras, chosen, estimate.places[0] - self.seats_m)
        has_looked = (before.phase[0] == LOOK) & (before.clock[0] % _LOOK_STEPS == _LOOK_STEPS - 1)
        tracks = tracker.pass_over(tracks, cameras, has_looked)
        offset_m = before.places[0, 0] - before.places[0, 1] + self.seats_m[1]
        known = tracker.known(tracks)
        checks = *known, ~tracks.covered.any(), tracker.confirms(tracks, cameras, chosen, offset_m)
        if not self.objects.needs_target:
            estimate = _with_a_target(estimate, tracks)
        after = self.motion(before, estimate, Checks(*(check[None] for check in checks)))
        # Back at home, or when an object has gone from view there, the search begins afresh.
        restarts = (after.phase[0] == HOME) & ((before.phase[0] != HOME) | (known.identified & ~known.in_view).any())
        tracks = Tracks(*(part * ~restarts for part in tracks))._replace(blank_steps=tracks.blank_steps)
        return after.command[0], after.phase[0] == DONE, torch.cat([after.pack()[0], packing.pack(tracks)])

    def unpack(self, memory: Tensor) -> tuple[Memory, Tracks]:
        return Memory.unpack(memory[:MEMORY_SIZE]), Tracks(*packing.unpack(memory[MEMORY_SIZE:], self.tracker.shapes))


class Actor:
    """Runs a policy on the CPU in each env of a `RigVecEnv`, and keeps their memories."""

    def __init__(self, policy: RigPolicy) -> None:
        self._policy, self._memories = policy.eval(), dict[int, Tensor]()

    @torch.no_grad()
    def __call__(self, obs: Observation) -> Tensor:
        policy, actions = self._policy, []
        images = torch.stack([obs["base_rgb"], obs["wrist_rgb"]], 1)
        for row, (angles, first) in enumerate(zip(obs["angles"], obs["first"], strict=True)):
            memory = angles.new_zeros(policy.memory_size) if first else self._memories[row]
            command, done, self._memories[row] = policy(images[row], angles, memory)
            actions.append(torch.cat([command, command.new_zeros(5), command[5:], done[None]]))
        return torch.stack(actions)


def _with_a_target(estimate: Estimate, tracks: Tracks) -> Estimate:
    """For a task that needs none. Unless one has been identified, it is taken to lie out of the way."""
    place, goal = estimate.places.unbind(1)
    aside = torch.stack([place[:, 0], place[:, 1] - _ASIDE_M * place[:, 1].sign(), 0 * place[:, 2] + 0.045], 1)
    places = torch.stack([place, torch.where(tracks.identified[1] > 0, goal, aside)], 1)
    return estimate._replace(places=places, confidence=functional.pad(estimate.confidence[:, :1], (0, 1), value=1.0))
