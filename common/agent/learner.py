"""An agent's model, optimiser and envs: what `Agent` and the command line both train."""

import contextlib
import dataclasses
import math
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from common import ranks
from common.agent.config import Config
from common.agent.envs import AgentEnv
from common.agent.evaluation import ReturnReport, evaluate
from common.agent.networks import build_network, has_images
from common.agent.spaces import ObservationGroups, describe, rebuild
from common.checkpoint import Checkpoint, load_weights
from common.config import PPOConfig
from common.errors import RunError, UserError
from common.evaluation import seeded_sampling
from common.logs.metrics import Metrics
from common.model import ActorCritic, RecurrentActorCritic
from common.normalizer import Normalizer
from common.parallel.hardware import configure_hardware, torch_threads
from common.ppo import PPO, Batch
from common.rollout import Collector, Rollout
from common.run.seeds import Stream, derive_seed, seed_everything

_LARGEST_VALUE = 5.0
_EVALUATION_ENVS = 16
_SPACES = "observation_space", "action_space"


class ScaledPPO(PPO):
    """PPO that can divide rewards by the running standard deviation of the discounted return.

    Returns that lie far from 0 are divided by more, so that the critic can reach them and nothing has to be clipped.
    """

    def __init__(self, model: ActorCritic, config: PPOConfig, normalize_reward: bool) -> None:
        super().__init__(model, config)
        self.returns, self._normalize_reward = Normalizer("return", 1), normalize_reward
        self._running = np.zeros(config.num_envs, np.float32)

    def prepare(self, rollout: Rollout) -> Batch:
        # One such value would spoil a normaliser for good.
        for name, values in (*rollout.obs.items(), ("reward", rollout.rewards)):
            if values.is_floating_point() and not values.sum().isfinite():
                raise RunError(f"the env's {name} was NaN or infinite; mend the env, or clip it with a wrapper")
        if not self._normalize_reward:
            return super().prepare(rollout)
        returns, ended = rollout.rewards.cpu().numpy().copy(), (rollout.terminated | rollout.truncated).cpu().numpy()
        for row, row_ended in zip(returns, ended, strict=True):
            row += self.config.gamma * self._running
            self._running = row * ~row_ended
        self.returns.update(torch.from_numpy(returns))
        scale = math.hypot(self.returns.variance.sqrt().item(), self.returns.mean.item() / _LARGEST_VALUE) or 1.0
        return super().prepare(dataclasses.replace(rollout, rewards=rollout.rewards / scale))


class Learner:
    """Without `env` it takes the spaces from `saved`, and makes envs from the config's id when it needs them."""

    def __init__(
        self,
        config: Config,
        env: AgentEnv | None = None,
        model: ActorCritic | None = None,
        saved: Checkpoint | None = None,
    ) -> None:
        if model is not None and not isinstance(model, RecurrentActorCritic if config.agent.recurrent else ActorCritic):
            kind = "RecurrentActorCritic" if config.agent.recurrent else "ActorCritic"
            raise UserError(f"the model is of type {type(model).__name__}; give an instance of common.model.{kind}")
        self.config, self.steps, self._env = config, 0, env
        self._source = config.agent.env_id if env is None else env.source
        self._evaluation_env: AgentEnv | None = None
        self._collector: Collector | None = None
        if saved is not None and env is None:
            self.observation_space, self.action_space = (rebuild(saved.policy[name]) for name in _SPACES)
        else:
            self._env = env or self._make_env()
            self.observation_space, self.action_space = self._env.observation_space, self._env.action_space
        self.groups = ObservationGroups(self.observation_space)
        self._model_class = None if model is None else type(model).__name__
        # A small MLP is quickest on one thread, and its result then does not depend on the number of cores.
        self._is_small = (
            model is None and not has_images(self.groups.spaces) and max((0, *config.agent.hidden_sizes)) <= 128
        )
        if model is None:
            with seeded_sampling(config.run.seed), torch_threads(1):
                model = build_network(self.groups.spaces, self.action_space, config.agent)
        self.model = model.to(configure_hardware(config.run))
        self.ppo = ScaledPPO(self.model, config.ppo, config.agent.normalize_reward)
        if saved is not None:
            self.load(saved)

    def open_env(self) -> AgentEnv:
        """The training envs, which are made anew after `close`."""
        if self._env is None:
            env = self._make_env()
            self._require_spaces(env.observation_space, env.action_space, "the env")
            self._env = env
        return self._env

    def iterate(self, progress: float) -> tuple[int, dict[str, Tensor], Metrics]:
        """Collect a rollout and learn from it. Returns its steps, its finished episodes, and the metrics."""
        # Seeding each iteration makes the result the same with and without a run folder.
        seed = derive_seed(Stream.TRAINING, self.config.run.seed, ranks.rank(), self.steps)
        seed_everything(seed)
        # An iteration that is broken off leaves no collector, so the next one resets the envs.
        env = self.open_env()
        collector, self._collector = self._collector or Collector(env, seed), None
        with self._threads(), torch.enable_grad():
            rollout, metrics = self.ppo.iterate(collector, progress)
        self._collector, self.steps = collector, self.steps + rollout.size * ranks.count()
        return rollout.size, env.outcomes(rollout.episodes), metrics

    def evaluate(self, episodes: int, seed: int, deterministic: bool = True) -> ReturnReport:
        """Run whole episodes, in envs of their own if more can be made."""
        env = self.open_env()
        if not env.can_make_more:
            self._collector = None
        elif self._evaluation_env is None:
            self._evaluation_env = AgentEnv(env.source, min(env.num_envs, _EVALUATION_ENVS))
        with self._threads():
            limit = self.config.agent.max_eval_steps
            return evaluate(self.model, self._evaluation_env or env, episodes, seed, deterministic, limit)

    def policy_state(self) -> dict[str, Any]:
        described = {name: describe(getattr(self, name)) for name in _SPACES}
        return {"model": self.model.state_dict(), "model_class": self._model_class, "steps": self.steps} | described

    def training_state(self) -> dict[str, Any]:
        return {"optimizer": self.ppo.optimizer.state_dict(), "returns": self.ppo.returns.state_dict()}

    def load(self, saved: Checkpoint) -> None:
        """Take the weights in a checkpoint, and its optimiser's state if it has one."""
        self.require_match(saved)
        load_weights(self.model, saved.policy["model"])
        self.steps, self._collector = saved.policy["steps"], None
        if saved.training is not None:
            self.ppo.optimizer.load_state_dict(saved.training["learner"]["optimizer"])
            self.ppo.returns.load_state_dict(saved.training["learner"]["returns"])

    def require_match(self, saved: Checkpoint) -> None:
        if (name := saved.policy["model_class"]) and not self._model_class:
            raise UserError(f"that agent has a model of your own; load it with Agent.load(path, model={name}(...))")
        self._require_spaces(rebuild(saved.policy[_SPACES[0]]), rebuild(saved.policy[_SPACES[1]]), "the saved agent")

    def close(self) -> None:
        for env in self._env, self._evaluation_env:
            if env is not None:
                env.close()
        self._env = self._evaluation_env = self._collector = None

    def _require_spaces(self, observation_space: spaces.Space, action_space: spaces.Space, whose: str) -> None:
        for name, theirs in zip(_SPACES, (observation_space, action_space), strict=True):
            if describe(theirs) != describe(own := getattr(self, name)):
                raise UserError(" ".join(f"{whose} has the {name} {theirs}, not {own}; use the same env".split()))

    def _make_env(self) -> AgentEnv:
        if self._source is None:
            raise UserError("this agent's env has no id; give one, as in Agent.load(path, env) or with --env-id")
        return AgentEnv(self._source, self.config.ppo.num_envs)

    def _threads(self) -> contextlib.AbstractContextManager[None]:
        return torch_threads(1) if self._is_small else contextlib.nullcontext()


@contextlib.contextmanager
def restoring_process_state() -> Iterator[None]:
    """Put back the global seeds and the settings of torch that training changes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=range(torch.cuda.device_count())))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
        stack.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
        yield
