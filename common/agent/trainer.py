"""The training loop of `Agent` and of `common.train`."""

import contextlib
from pathlib import Path
from typing import Any

import torch

from common import ranks
from common.agent.config import PROJECT, Config
from common.agent.envs import AgentEnv, EnvLike, uses_float64
from common.agent.evaluation import ReturnReport, evaluate
from common.agent.networks import build_network
from common.agent.reward_scaling import ScaledPPO
from common.agent.spaces import ObservationGroups, describe, has_images, rebuild
from common.checkpoint import Checkpoint, load_weights
from common.config import Launch
from common.errors import UserError
from common.evaluation import seeded_sampling
from common.logs.metrics import Metrics
from common.model import ActorCritic
from common.parallel.hardware import torch_threads
from common.rollout import Collector
from common.run import Run
from common.run.budget import stage_progress
from common.run.seeds import Stream, derive_seed, seed_everything
from common.run.trainer import Trainer

_EVALUATION_ENVS = 16
_SPACES = "observation_space", "action_space"


def train(config: Config, launch: Launch) -> Path:
    """What `python -m common.train` does."""
    run = Run(PROJECT, config, launch)
    with contextlib.closing(AgentTrainer(config, run)) as trainer:
        return trainer.train()


class AgentTrainer(Trainer):
    """An `Agent` keeps one trainer for life, and gives it a new `run` for each call of `learn`.

    Without `env` it takes the spaces from `saved`, and makes envs from the config's id when it needs them.
    """

    def __init__(
        self,
        config: Config,
        run: Run,
        env: AgentEnv | None = None,
        model: ActorCritic | None = None,
        saved: Checkpoint | None = None,
    ) -> None:
        self.config, self._model_class = config, None if model is None else type(model).__name__
        self.steps = 0
        """The env steps that it has learned from, in all its runs."""
        self.first_step: int = run.learner_state["first_step"] if run.learner_state else 0
        """The step of the run at which the present call of `learn`, and so the schedules, began."""
        self._use_float64 = uses_float64(model)
        self._env, self._source = env, config.agent.env_id if env is None else env.source
        self._evaluation_env: AgentEnv | None = None
        self._collector: Collector | None = None
        if saved is not None and env is None:
            self.observation_space, self.action_space = (rebuild(saved.policy[name]) for name in _SPACES)
        else:
            self._env = env or self._make_env(config.ppo.num_envs)
            self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        self.groups = ObservationGroups(self.observation_space, self._use_float64)
        # A small MLP is quickest on one thread, and its result then does not depend on the number of cores.
        is_narrow = max(config.agent.hidden_sizes, default=0) <= 128
        self._is_small = model is None and is_narrow and not has_images(self.groups.spaces)
        if model is None:
            with seeded_sampling(config.run.seed), torch_threads(1):
                model = build_network(self.groups.spaces, self.action_space, config.agent)
        self.model = model
        if start := saved or run.resumed or run.warm_start:
            self._require_match(start)
        super().__init__(run, {"model": model})
        self._ppo = ScaledPPO(model, config.ppo, config.agent.normalize_reward)
        if saved is not None:
            load_weights(model, saved.policy["model"])
            self._take_progress(saved)

    def take_run(self, run: Run, first_step: int) -> None:
        """Train in `run` next. If its folder has come further than this agent, take its weights."""
        if run.resumed is not None:
            self._require_match(run.resumed)
            if self._is_behind(run.resumed):
                load_weights(self.model, run.resumed.policy["model"])
        self.run, self.first_step = run, first_step

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        settings = self.run.config.run
        if self.first_step and settings.minutes is None:
            progress = stage_progress(self.run.global_step, self.first_step, settings.total_timesteps)
        # Seeding each iteration makes the result the same with and without a run folder.
        seed = derive_seed(Stream.TRAINING, settings.seed, ranks.rank(), self.steps)
        seed_everything(seed)
        # An iteration that is broken off leaves no collector, so the next one resets the envs.
        env = self.open_env()
        collector, self._collector = self._collector or Collector(env, seed), None
        with self._threads(), torch.enable_grad():
            rollout, metrics = self._ppo.iterate(collector, progress)
        self._collector, self.steps = collector, self.steps + rollout.size * ranks.count()
        self.window.add(env.outcomes(rollout.episodes))
        return rollout.size, metrics

    def evaluate(self, episodes: int, seed: int) -> Metrics:
        report = self.play(episodes, seed)
        low, high = report.figures["return_ci95"]
        return report.scalars() | {"return_low": low, "return_high": high}

    def score_interval(self, figures: Metrics) -> tuple[float, float]:
        return figures["return_low"], figures["return_high"]

    def play(self, episodes: int, seed: int, deterministic: bool = True) -> ReturnReport:
        """Run whole episodes, in envs of their own if more can be made."""
        env = self.open_env()
        if not env.can_make_more:
            self._collector = None
        elif self._evaluation_env is None:
            self._evaluation_env = self._make_env(min(env.num_envs, _EVALUATION_ENVS))
        with self._threads():
            limit = self.config.agent.max_eval_steps
            return evaluate(self.model, self._evaluation_env or env, episodes, seed, deterministic, limit)

    def stateful(self) -> dict[str, Any]:
        return {"optimizer": self._ppo.optimizer, "returns": self._ppo.returns}

    def policy_state(self) -> dict[str, Any]:
        spaces = {name: describe(getattr(self, name)) for name in _SPACES}
        return super().policy_state() | spaces | {"model_class": self._model_class, "steps": self.steps}

    def training_state(self) -> dict[str, Any]:
        return super().training_state() | {"first_step": self.first_step}

    def restore(self, state: dict[str, Any]) -> None:
        """Carry on from the folder's last checkpoint, unless this agent has itself come as far."""
        assert self.run.resumed is not None
        if self._is_behind(self.run.resumed):
            self._take_progress(self.run.resumed)

    def open_env(self) -> AgentEnv:
        """The training envs, which are made anew after `close`."""
        if self._env is None:
            env = self._make_env(self.config.ppo.num_envs)
            self._require_spaces({name: describe(getattr(env, name)) for name in _SPACES}, "the env")
            self._env = env
        return self._env

    def close(self) -> None:
        for env in self._env, self._evaluation_env:
            if env is not None:
                env.close()
        self._env = self._evaluation_env = self._collector = None

    def _is_behind(self, saved: Checkpoint) -> bool:
        return not self.steps or saved.policy["steps"] > self.steps

    def _take_progress(self, saved: Checkpoint) -> None:
        self.steps, self._collector = saved.policy["steps"], None
        if saved.training is not None:
            super().restore(saved.training["learner"])

    def _require_match(self, saved: Checkpoint) -> None:
        if (name := saved.policy["model_class"]) and not self._model_class:
            raise UserError(f"that agent has a model of your own; load it with Agent.load(path, model={name}(...))")
        self._require_spaces(saved.policy, "the saved agent")

    def _require_spaces(self, described: dict[str, Any], whose: str) -> None:
        for name in _SPACES:
            if describe(theirs := rebuild(described[name])) != describe(own := getattr(self, name)):
                raise UserError(" ".join(f"{whose} has the {name} {theirs}, not {own}; use the same env".split()))

    def _make_env(self, num_envs: int) -> AgentEnv:
        source: EnvLike | None = self._source
        if source is None:
            raise UserError("this agent's env has no id; give one, as in Agent.load(path, env) or with --env-id")
        return AgentEnv(source, num_envs, self._use_float64)

    def _threads(self) -> contextlib.AbstractContextManager[None]:
        return torch_threads(1) if self._is_small else contextlib.nullcontext()
