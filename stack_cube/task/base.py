"""What a task is, and the registry in which `--task` finds it."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from common.envs.base import Wrapper
from common.errors import UserError
from common.registry import Registry
from stack_cube.assets.object_model import COLOURS, ObjectModel, cube
from stack_cube.config import TaskConfig
from stack_cube.task.rig import RigObjects
from stack_cube.task.rules import SPAWN_GAP_M, WIDEST_SPAWN_GAP_M, Snapshot
from stack_cube.task.start_states import StartState

_CLEARANCE_M, _FINGER_ROOM_M = 0.007, 0.027
"""At the start, the least room beside an object, and beside its grasp."""


class Task(abc.ABC):
    """What the arm must do with an object and a target. It knows no simulator, so every env steps the same rules.

    Each method takes B scenes and returns tensors [B]. It must keep nothing between calls.
    """

    object = cube("red_cube", COLOURS["red"])
    """What the arm moves, unless `--object` replaces it."""
    target = cube("green_cube", COLOURS["green"])
    """Where the object goes, unless `--target` replaces it."""
    spawn_gap_m = SPAWN_GAP_M
    """The least distance between the two at the start. It grows to suit a mesh."""
    needs_target = True
    """Whether a real arm waits until it has seen the target."""
    sentence = "Move the {object} to the {target}."
    """The task in words, for recorded datasets."""
    expert: ClassVar[Any] = None
    """What `--teacher scripted` imitates: a subclass of `stack_cube.models.expert.Expert`."""
    start_states: ClassVar[Mapping[str, StartState]] = {}
    """Starts nearer the goal, by name, for `--near-goal-share`."""
    shaping: ClassVar[type[Wrapper] | None] = None
    """A wrapper that rewards each step's progress, for `--teacher ppo` and `--progress-reward`."""

    def __init__(
        self, settings: TaskConfig, object: ObjectModel | None = None, target: ObjectModel | None = None
    ) -> None:
        self.settings, self.object, self.target = settings, object or self.object, target or self.target
        if self.object.is_mesh or self.target.is_mesh:
            reach_m = max(self.object.radius_m + _CLEARANCE_M, self.object.width_m / 2 + _FINGER_ROOM_M)
            self.spawn_gap_m = max(self.spawn_gap_m, self.target.radius_m + reach_m)
        if object or target:
            self.check_objects()

    def check_objects(self) -> None:
        """Raise `UserError` if the task cannot be learned with the user's object and target."""
        if self.object.looks_like(self.target):
            raise UserError(
                "the cameras cannot tell the object from the target, since they have about the same colour and size; "
                "give one of them another colour"
            )
        if self.spawn_gap_m > WIDEST_SPAWN_GAP_M:
            raise UserError(
                f"the object and the target must start {100 * self.spawn_gap_m:.1f} cm apart, and the arm's workspace "
                f"allows {100 * WIDEST_SPAWN_GAP_M:g} cm; choose a smaller target or object"
            )

    @abc.abstractmethod
    def success(self, state: Snapshot) -> Tensor:
        """Whether the task is done."""

    @abc.abstractmethod
    def reward_terms(self, state: Snapshot) -> dict[str, Tensor]:
        """Named terms, whose sum runs from 0 to 1. Training logs each, and adds a bonus at success."""

    def lasting_success(self, state: Snapshot) -> Tensor:
        """What must hold after the arm has been still for a second, for a success to count. Default: `success`."""
        return self.success(state)

    def is_finished(self, state: Snapshot) -> Tensor:
        """Whether a real arm was right, a second ago, to say that it was done. If it can let go, it must have."""
        return self.lasting_success(state) & (state.hand_is_clear | ~self.lasting_success(state.hands_off()))

    def for_rig(self) -> RigObjects:
        return RigObjects(self.object, self.target, self.needs_target)

    def failure(self, state: Snapshot) -> Tensor:
        """Whether the episode ends without success. Default: never."""
        return torch.zeros_like(state.grasping)

    def measures(self, state: Snapshot) -> dict[str, Tensor]:
        """What else `evaluate` reports of a success: stricter conditions, and lengths whose names end in `_m`."""
        return {}


TASKS: Registry[type[Task]] = Registry("task", "stack_cube.tasks")


def env_kwargs(settings: TaskConfig, objects: dict[str, ObjectModel]) -> dict[str, Any]:
    """The env's arguments, with the task's class and the `objects` in place of names, which workers may not know."""
    task = TASKS[settings.task]
    task(settings, **objects)  # It refuses objects that do not suit it.
    return {name: task if name == "task" else value for name, value in settings.env_kwargs().items()} | objects


def total(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(terms.values())).sum(0)


def nearness(distance_m: Tensor, steepness: float) -> Tensor:
    """A reward that is 1 at a distance of 0, and a quarter at a distance of 1 / `steepness`."""
    return 1 - torch.tanh(steepness * distance_m)
