"""The limits and rules around a real arm's motion policy."""

import pytest
import torch
import trimesh

from common.envs.base import select
from stack_cube import train
from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.chain import Chain
from stack_cube.assets.object_files import load_objects
from stack_cube.models.rig.exploring_policy import make_motion_policy
from stack_cube.models.rig.learned_motion import LearnedMotion
from stack_cube.models.rig.servoing import MEMORY_SIZE, Memory, turned
from stack_cube.models.rig.supervisor import ACT, DONE, RETREAT, Checks
from stack_cube.models.rig.triangulation import Estimate
from stack_cube.task.rig import Rig, RigObjects
from stack_cube.task.rules import OPEN_RAD

LOW = (0, 0.1, 0.3, 1.17, 0, -0.1)
PLACES = ((0.24, 0.0, 0.015), (0.24, 0.07, 0.045))


def new_motion(flags="", objects=None):
    torch.manual_seed(0)
    policy = make_motion_policy(train.parse(f"--rig standard {flags}".split())[0])
    return LearnedMotion(Rig(), Chain(built_in_arm()), objects or RigObjects(), policy)


def fix_output(network, values):
    *_, weight, bias = network.parameters()
    weight.data.zero_()
    bias.data[:] = torch.tensor(values)


@torch.no_grad()
def attempt(motion, steps, least_jaw_rad=-1.0):
    """The memories of an arm that follows its plans at once, and is sure of where the objects are."""
    angles, yes = torch.tensor([LOW]), torch.ones(1, 2, dtype=torch.bool)
    memory = motion.servoing.remember(Memory.unpack(torch.zeros(1, MEMORY_SIZE)), angles)
    memories = [memory._replace(phase=torch.tensor([float(ACT)]))]
    estimate = Estimate(torch.tensor([PLACES]), torch.full((1, 2), 0.002), torch.eye(2)[:1], torch.ones(1, 2))
    for _ in range(steps):
        angles = memories[-1].plans[:, 0].clone()
        angles[:, 5].clamp_(min=least_jaw_rad)
        memory = motion.servoing.remember(memories[-1], angles)
        memories.append(motion(memory, estimate, Checks(yes, yes, yes, yes[:, 0], yes[:, 0])))
    return memories


@pytest.mark.parametrize(("sideways", "stalls"), [(0.0, True), (0.15, False)])
def test_a_stalled_hand_backs_away_and_a_slow_one_does_not(sideways, stalls):
    motion = new_motion()
    fix_output(motion.policy.actor, (0, sideways, 0, 0, 0))
    fix_output(motion.policy.success_judge, [-9])
    assert any(memory.phase == RETREAT for memory in attempt(motion, 90)) == stalls


def test_a_hand_that_lost_the_object_in_the_right_place_opens_before_it_is_done():
    motion = new_motion()
    for judge in (motion.policy.success_judge, motion.policy.lasting_judge):
        fix_output(judge, [9])
    done = next(memory for memory in attempt(motion, 70) if memory.phase == DONE)
    assert done.angles[0, 0, 5] > OPEN_RAD


def test_the_thinnest_object_is_squeezed_enough_to_feel_it(tmp_path):
    trimesh.creation.box((10.5, 40, 20)).export(tmp_path / "thin.stl")
    motion = new_motion(objects=RigObjects(**load_objects(object=tmp_path / "thin.stl")))
    fix_output(motion.policy.actor, (0, 0, 0, 0, -9))
    fix_output(motion.policy.success_judge, [-9])
    assert motion.holds(attempt(motion, 12, least_jaw_rad=motion.servoing.holding_rad - 0.02)[-1])


def test_a_policy_with_no_expert_acts_alike_when_the_whole_scene_is_turned():
    motion, pan = new_motion("--teacher ppo"), torch.tensor([[0.0], [0.5]])
    angles = torch.tensor([LOW]) + pan * torch.eye(6)[0]
    memory = motion.servoing.remember(Memory.unpack(torch.zeros(2, MEMORY_SIZE)), angles)
    arm = motion.servoing.locate(memory)
    # A positive pan turns the arm clockwise.
    offsets = [torch.cat([turned(torch.tensor([way]), pan), 0 * pan], 1) for way in ((0.02, 0.01), (-0.03, 0.06))]
    inputs = motion.sense(memory._replace(places=arm.measured[:, None] + torch.stack(offsets, 1)), arm)
    first, second = (motion.policy.distribution(select(inputs, torch.tensor([row]))).mode() for row in range(2))
    assert not torch.allclose(first[:, :2], second[:, :2], rtol=0.2)
    torch.testing.assert_close(turned(first, pan[1:]), second[:, :2], atol=0.05 * first[:, :2].norm().item(), rtol=0)
