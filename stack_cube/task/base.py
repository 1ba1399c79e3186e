"""What a task is, and the registry in which `--task` finds it."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from common.envs.base import VecEnv
from common.registry import Registry
from stack_cube.assets.object_model import COLOURS, cube
from stack_cube.config import TaskConfig
from stack_cube.task.rules import SPAWN_GAP_M, Snapshot
from stack_cube.task.start_states import StartState


class Task(abc.ABC):
    """What the arm must do with an object and a target. It knows no simulator, so every env steps the same rules.

    Each method takes B scenes and returns tensors [B]. It must keep nothing between calls.
    """

    object = cube("red_cube", COLOURS["red"])
    """What the arm moves."""
    target = cube("green_cube", COLOURS["green"])
    """Where the object goes."""
    spawn_gap_m = SPAWN_GAP_M
    """The least distance between the two at the start."""
    expert: ClassVar[Any] = None
    """What `--teacher scripted` imitates: a subclass of `stack_cube.models.expert.Expert`."""
    start_states: ClassVar[Mapping[str, StartState]] = {}
    """Starts nearer the goal, by name, for `--near-goal-share`."""
    shaping: ClassVar[Callable[[VecEnv], VecEnv] | None] = None
    """A wrapper that rewards each step's progress, for `--teacher ppo` and `--progress-reward`."""

    def __init__(self, settings: TaskConfig) -> None:
        self.settings = settings

    @abc.abstractmethod
    def success(self, state: Snapshot) -> Tensor:
        """Whether the task is done."""

    @abc.abstractmethod
    def reward_terms(self, state: Snapshot) -> dict[str, Tensor]:
        """Named terms, whose sum runs from 0 to 1. Training logs each, and adds a bonus at success."""

    def lasting_success(self, state: Snapshot) -> Tensor:
        """What must hold after the arm has been still for a second, for a success to count. Default: `success`."""
        return self.success(state)

    def failure(self, state: Snapshot) -> Tensor:
        """Whether the episode ends without success. Default: never."""
        return torch.zeros_like(state.grasping)

    def measures(self, state: Snapshot) -> dict[str, Tensor]:
        """What else `evaluate` reports of a success: stricter conditions, and lengths whose names end in `_m`."""
        return {}


TASKS: Registry[type[Task]] = Registry("task", "stack_cube.tasks")


def env_kwargs(settings: TaskConfig) -> dict[str, Any]:
    """The env's arguments, with the task's class in place of its name: a worker process may not know the name."""
    return {name: TASKS[value] if name == "task" else value for name, value in settings.env_kwargs().items()}


def total(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(terms.values())).sum(0)


def nearness(distance_m: Tensor, steepness: float) -> Tensor:
    """A reward that is 1 at a distance of 0, and a quarter at a distance of 1 / `steepness`."""
    return 1 - torch.tanh(steepness * distance_m)
