"""From few objects to many."""

from typing import Any

from torch import Tensor

from cluttergen.config import Config
from common.logs.metrics import EpisodeWindow
from common.run.budget import stage_progress


class Curriculum:
    """A stage ends as soon as its running success reaches the mark, so the next begins with that stage's best model."""

    def __init__(self, config: Config, budget_ratio: float = 1.0) -> None:
        self._config, self._task, self._num_steps = config.curriculum, config.task, config.ppo.num_steps
        first = self._config.min_num_placing_objs if self._config.use_curriculum else config.task.num_objects
        self.num_objects = min(first, config.task.num_objects)
        self.milestones: list[dict[str, float]] = []
        self._began, self._budget_ratio = 0.0, budget_ratio
        self._window = EpisodeWindow(self._config.reward_episodes)

    @property
    def num_steps(self) -> int:
        """Steps of each env in a rollout."""
        return max(self._num_steps, self._config.rollout_episodes * self._task.max_trials * self.num_objects)

    def schedule(self, progress: float) -> float:
        """The rate schedule restarts with each stage, and runs to the end of the whole budget."""
        return stage_progress(progress, self._began, 1.0)

    def update(self, successes: Tensor, progress: float, global_step: int) -> bool:
        """Take in finished episodes. Returns whether a new stage has begun."""
        self._window.add({"success": successes})
        if self.num_objects == self._task.num_objects or len(self._window) < self._config.reward_episodes:
            return False
        success_rate = self._window.means()["success_rate"]
        if success_rate < self._config.promotion_success:
            return False
        self.milestones.append({"objects": self.num_objects, "success_rate": success_rate, "global_step": global_step})
        self.num_objects = min(self.num_objects + self._config.train_step, self._task.num_objects)
        self._began = progress
        self._window.clear()
        return True

    def state_dict(self) -> dict[str, Any]:
        stage = {"num_objects": self.num_objects, "began": self._began, "window": self._window.state_dict()}
        return stage | {"milestones": self.milestones}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.num_objects, self.milestones = state["num_objects"], state["milestones"]
        self._began = state["began"] * self._budget_ratio
        self._window.load_state_dict(state["window"])
