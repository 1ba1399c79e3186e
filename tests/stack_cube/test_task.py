import dataclasses
import math

import numpy as np
import pytest
import torch

from stack_cube.assets.built_in import built_in_arm
from stack_cube.assets.kinematics import Kinematics
from stack_cube.config import TaskConfig
from stack_cube.task.base import TASKS, total
from stack_cube.task.rules import Snapshot, spawn_cubes

GRIP = torch.tensor([[[5.0, 0, 0], [-5.0, 0, 0]]])
WEIGHT = torch.tensor([[0, 0, 0.26]])
STACK = TASKS["stack"](TaskConfig())
staged, original = STACK.reward_terms, TASKS["stack"](TaskConfig(reward="original")).reward_terms


def scene(red=(0.2, 0, 0.045), gripper=0.7, **changes):
    """By default, a finished tower."""
    joints, still = torch.tensor([[0, -0.05, 0.35, 1.27, 0, gripper]]), torch.zeros(1, 3)
    pose, green = torch.tensor([[*red, 1, 0, 0, 0]]), torch.tensor([[0.2, 0, 0.015]])
    snapshot = Snapshot(
        Kinematics(built_in_arm()),
        STACK.object,
        joints,
        0 * joints,
        joints,
        pose,
        still,
        green,
        0 * GRIP,
        0 * GRIP,
        WEIGHT,
        0 * WEIGHT,
        torch.full((1, 2), 0.03),
    )
    return dataclasses.replace(snapshot, **changes)


def test_success_needs_every_condition():
    assert STACK.success(scene())
    assert not STACK.success(scene(thicknesses=torch.tensor([[0.034, 0.033]])))
    assert STACK.success(scene(red=(0.2, 0, 0.0475)))
    assert not STACK.success(scene(red=(0.2, 0, 0.0485)))
    assert not STACK.success(scene(gripper=0.59))
    assert not STACK.success(scene(object_model=dataclasses.replace(STACK.object, width_m=0.054)))
    assert not STACK.success(scene(support_force=0 * WEIGHT))
    assert not STACK.success(scene(object_velocity=torch.tensor([[0.11, 0, 0]])))


def test_a_grasp_needs_both_fingers_against_each_other():
    assert scene(finger_forces=GRIP).grasping
    assert not scene(finger_forces=GRIP.abs()).grasping
    assert not scene(finger_forces=GRIP.clamp(min=0)).grasping


def test_our_reward_rises_through_the_task_and_pays_for_letting_go():
    apart = {"support_force": 0 * WEIGHT, "gripper": 0.2}
    stages = [
        scene((0.28, 0.05, 0.015), **apart),
        scene((0.28, 0.05, 0.015), finger_forces=GRIP, **apart),
        scene((0.2, 0, 0.05), finger_forces=GRIP, **apart),
        scene(gripper=0.2, finger_forces=GRIP),
        scene(gripper=0.5),
        scene(),
    ]
    rewards = [total(staged(stage)).item() for stage in stages]
    assert rewards == sorted(set(rewards))
    assert rewards[-1] == 1


def test_the_originals_reward():
    carrying = scene((0.21, 0, 0.055), 0.2, finger_forces=GRIP, support_force=0 * WEIGHT)
    expected = 1.5 + 4 * (0.2 + 0.8 * (1 - math.tanh(0.05))) + 4 * (1 - math.tanh(0.1))
    assert total(original(carrying)).item() == pytest.approx(expected / 15, abs=1e-5)
    assert total(original(scene(gripper=0.5))) == 0
    assert total(original(scene())) == 1


def test_the_arms_own_state_says_nothing_of_the_cubes():
    other = scene((0.3, 0.05, 0.015), finger_forces=GRIP, target_position=torch.zeros(1, 3), support_force=0 * WEIGHT)
    assert torch.equal(other.state(), scene().state())
    assert not torch.equal(other.truth(), scene().truth())


def test_the_cubes_spawn_apart_within_their_square():
    poses = spawn_cubes(torch.full((500, 2), 0.03), torch.Generator().manual_seed(0)).numpy()
    assert 0.059 < np.abs(poses[..., :2] - (0.235, 0)).max() <= 0.06
    assert np.linalg.norm(poses[:, 0, :2] - poses[:, 1, :2], axis=1).min() >= 0.05
    assert np.ptp(2 * np.arctan2(poses[:, 0, 6], poses[:, 0, 3])) > 6.1


def test_a_real_arm_has_finished_a_tower_only_with_its_hand_clear_and_a_lift_only_with_it_closed():
    assert STACK.is_finished(scene())
    assert not STACK.is_finished(scene(finger_forces=GRIP.clamp(min=0)))
    lift, aloft = TASKS["lift"](TaskConfig()), {"red": (0.2, 0, 0.06), "support_force": 0 * WEIGHT}
    assert lift.is_finished(scene(finger_forces=GRIP, **aloft))
    assert not lift.is_finished(scene(**aloft))
