"""Telling the cubes from look-alikes, on desks that training's rasteriser draws."""

import numpy as np
import pytest
import torch
import trimesh

from common.errors import RunError
from stack_cube.assets.chain import HAND
from stack_cube.deployment import Controller
from stack_cube.deployment.attempt import Attempt
from stack_cube.deployment.controller import KEYS, Units
from stack_cube.models.rig import packing
from stack_cube.models.rig.tracking import Tracks
from stack_cube.sim.desk import looks
from stack_cube.sim.desk.webcams import Webcams

RED, GREEN, AWAY = (0.27, -0.04, 0.015), (0.27, 0.04, 0.015), (2, 0, 0.015)
NOTE, ERASER, BLOCK = (0.035, 0.035, 0.003), (0.05, 0.02, 0.012), (0.055, 0.055, 0.055)


@pytest.fixture(scope="module")
def controller():
    return Controller()


class Desk:
    """An arm that follows its commands at once, and moves nothing. `boxes` are each a colour, a place and a size."""

    def __init__(self, policy, red, green, boxes=()):
        self._webcams, self._units, self._rng = (
            Webcams(policy.rig, policy.arm, policy.objects, 96),
            Units(policy.rig),
            np.random.default_rng(0),
        )
        self.cubes, self.covered, self._desk = [red, green], None, self._webcams.nominal_desk()
        for index, (colour, place, size) in enumerate(boxes):
            self._desk.clutter[0, index] = trimesh.transformations.scale_and_translate(size, (*place, size[2] / 2))
            self._desk.appearance[0][0, looks.FIRST_CLUTTER + index] = self._desk.appearance[0][0, colour]
        self.positions, self.tool_path = dict(zip(KEYS, (0, -46, 46, 52, 0, 36), strict=True)), []

    def get_observation(self):
        angles, chain = self._units.to_angles(torch.tensor(list(self.positions.values()))), self._webcams.chain
        self.tool_path.append(chain.tool(chain(angles[None]))[0].tolist())
        scene = np.concatenate([angles.numpy(), *((*cube, 1, 0, 0, 0, 1) for cube in self.cubes)])
        images = dict(
            zip(("front", "wrist"), self._webcams.images(scene[None], self._desk, self._rng)[0].numpy(), strict=True)
        )
        return self.positions | {
            key: (key != self.covered) * (image // 10 * 9) + self._rng.integers(0, 4, image.shape, np.uint8)
            for key, image in images.items()
        }

    def send_action(self, action):
        self.positions = action

    def wait(self):
        pass


def run_until(controller, desk, condition):
    for _ in range(100):
        desk.send_action(controller(desk.get_observation()))
        if condition():
            return
    pytest.fail(f"it is still in the phase {controller.phase}: {controller.problem}")


@pytest.mark.parametrize(
    ("red", "green", "boxes", "covered", "message"),
    [
        (RED, AWAY, [], None, "^the cameras see no green cube;"),
        (
            AWAY,
            AWAY,
            [(looks.FIRST_PART, RED[:2], NOTE), (looks.FIRST_PART + 1, GREEN[:2], BLOCK)],
            None,
            "no red cube.*no green cube",
        ),
        (RED, AWAY, [(looks.FIRST_PART + 1, GREEN[:2], NOTE)], None, "^the cameras see no green cube"),
        (RED, AWAY, [(looks.PRINTED, GREEN[:2], (0.03, 0.03, 0.03))], None, "^the cameras see no green cube"),
        (RED, GREEN, [], "wrist", "'wrist' shows a blank image"),
    ],
)
def test_it_stays_high_and_says_what_it_cannot_see(controller, red, green, boxes, covered, message):
    desk, attempt = Desk(controller.policy, red, green, boxes), Attempt(controller)
    desk.covered = covered
    with pytest.raises(RunError, match=message):
        attempt.run(desk)
    assert attempt.seconds < 5
    assert np.array(desk.tool_path)[:, 2].min() > 0.08
    assert not controller.done


def test_it_goes_for_the_cube_among_look_alikes_and_backs_off_when_a_camera_is_covered(controller):
    desk = Desk(
        controller.policy, RED, GREEN, [(looks.FIRST_PART, (0.21, 0), ERASER), (looks.FIRST_PART, (0.32, 0), NOTE)]
    )
    controller.reset()
    run_until(controller, desk, lambda: desk.tool_path[-1][2] < 0.03)
    assert desk.tool_path[-1][:2] == pytest.approx(RED[:2], abs=0.015)
    assert controller.problem is None
    desk.covered = "front"
    run_until(controller, desk, lambda: controller.phase == "home")
    assert "'front' shows a blank image" in controller.problem


@pytest.mark.parametrize(
    ("offset_m", "is_tower"), [((0, 0, 0.03), True), ((-0.042, -0.016, 0), False), ((0.03, 0, 0.03), False)]
)
def test_a_cube_behind_the_other_is_no_tower_although_the_fixed_camera_sees_it_so(controller, offset_m, is_tower):
    policy, green = controller.policy, np.array([0.25, 0, 0.015])
    tracker, webcams, angles = (
        policy.tracker,
        Webcams(policy.rig, policy.arm, policy.objects, 96),
        np.array([0, -0.4, 0.3, 1.35, 0, 0.5]),
    )
    scene = np.concatenate([angles, *((*cube, 1, 0, 0, 0, 1) for cube in (green + offset_m, green))])
    detections = webcams.labelled_images(scene[None], webcams.nominal_desk(), np.random.default_rng(0))[1][0]
    cameras = tracker.pinholes.frames(webcams.chain(torch.tensor(angles).float()[None])[0, HAND])
    tracks = Tracks(*packing.unpack(torch.zeros(packing.packed_size(tracker.shapes)), tracker.shapes))
    claimed = torch.tensor(np.array([green + np.array([0, 0, 0.03]), green])).float()
    tracks = tracks._replace(identified=torch.ones(2), centres_m=claimed)
    assert tracker.confirms(tracks, cameras, detections, claimed[0] - claimed[1]) == is_tower


@pytest.mark.parametrize(("shift_m", "is_kept"), [(0.03, True), (0.09, False)])
def test_a_target_that_seems_to_wander_must_be_identified_again(controller, shift_m, is_kept):
    tracker, centres = controller.policy.tracker, torch.tensor([RED, (0.25, -0.04, 0.015)])
    tracks = Tracks(*packing.unpack(torch.zeros(packing.packed_size(tracker.shapes)), tracker.shapes))
    tracks, cameras = (
        tracks._replace(identified=torch.ones(2), evidence=torch.ones(2, 2)),
        tracker.pinholes.frames(torch.eye(4)),
    )
    for shift in (0, shift_m):
        tracks = tracker.locate(tracks, cameras, torch.zeros(2, 2, 7), centres + torch.tensor([0, shift, 0]))
    assert tracks.identified.tolist() == tracks.evidence[0].tolist() == [1, is_kept]
