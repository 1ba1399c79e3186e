"""The three-line way to train PPO."""

import contextlib
import os
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch

from common.agent.config import DEFAULTS, PROJECT, Config
from common.agent.defaults import fitted_rollout, fitted_settings
from common.agent.envs import AgentEnv, EnvLike, uses_float64
from common.agent.trainer import AgentTrainer
from common.checkpoint import Checkpoint, load_checkpoint
from common.cli.settings import Count, PositiveCount, validated
from common.config import Launch
from common.envs.base import Observation
from common.envs.spaces import ActionDecoder
from common.errors import UserError
from common.evaluation import Report
from common.model import MEMORY, ActorCritic, RecurrentActorCritic
from common.run import Run
from common.run.folder import last_checkpoint
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder, user_path

_SET_ELSEWHERE = {
    "env_id": "give the id as the first argument",
    "checkpoint": "use Agent.load(path, env)",
    **dict.fromkeys(("total_timesteps", "minutes"), "give the budget to learn(steps)"),
    **dict.fromkeys(("run_dir", "save_dir", "exp_name"), "give the folder to learn(steps, run_dir)"),
}


class Agent:
    """PPO with a network, normalisers and action scaling that fit the env's spaces.

    - `env`: a Gymnasium id, a function that makes an env, an env, or a vector env.
    - `recurrent` gives the policy a memory: True or "lstm" for an LSTM, "gru" for a GRU.
    - `seed` seeds the weights, the envs and the training.
    - `model`: your own network. Its continuous actions run from -1 to 1, and its discrete ones count from 0.
    - `settings`: those that `python -m common.train --help` lists, such as `learning_rate` or `num_envs`.
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        recurrent: bool | Literal["lstm", "gru"] = False,
        seed: int = 0,
        model: ActorCritic | None = None,
        **settings: Any,
    ) -> None:
        for name in settings.keys() & _SET_ELSEWHERE:
            raise UserError(f"{name} is not a setting of an agent; {_SET_ELSEWHERE[name]}")
        settings |= {"recurrent": True, "memory_cell": recurrent} if isinstance(recurrent, str) else {}
        settings = {"recurrent": recurrent, "seed": seed, "env_id": env if isinstance(env, str) else None} | settings
        with _as_library():
            # The budget is not known until `learn`.
            config = DEFAULTS.replace(**settings, total_timesteps=sys.maxsize)
            envs = AgentEnv(env, config.ppo.num_envs, uses_float64(model))
            if "num_envs" in settings and config.ppo.num_envs != envs.num_envs:
                raise UserError(f"the env that you gave holds {envs.num_envs} envs; drop num_envs, or give a function")
            settings = fitted_settings(config.ppo, envs, envs.num_envs) | settings
            self._start(config.replace(**settings), envs, model)

    @classmethod
    def load(cls, path: str | os.PathLike, env: EnvLike | None = None, *, model: ActorCritic | None = None) -> Self:
        """Open a saved agent, a checkpoint, or a run folder's best checkpoint.

        It acts without an env. To learn or evaluate it needs `env`, unless it was made from an id.
        An agent with a network of your own needs a `model` of that kind, which receives the weights.
        """
        saved, agent = load_checkpoint(Path(path), PROJECT), cls.__new__(cls)
        with _as_library():
            config = saved.settings(DEFAULTS).replace(
                total_timesteps=sys.maxsize, minutes=None, checkpoint=None, cpus=()
            )
            envs = None if env is None else AgentEnv(env, config.ppo.num_envs, uses_float64(model))
            if envs is not None:
                rollout = fitted_rollout(config.ppo, envs.num_envs)
                config = config.replace(env_id=env if isinstance(env, str) else None, **rollout)
            agent._start(config, envs, model, saved)
        return agent

    @property
    def model(self) -> ActorCritic:
        """The network, with its normalisers."""
        return self._trainer.model

    @property
    def steps(self) -> int:
        """The env steps that it has learned from."""
        return self._trainer.steps

    def learn(self, steps: int, run_dir: str | os.PathLike | None = None) -> Self:
        """Train for `steps` more env steps, rounded up to whole rollouts. The learning rate anneals over each call.

        `run_dir` receives logs, curves and checkpoints. If it holds a run of this agent, training carries on from
        there, and the steps of a call that was stopped count towards `steps`.
        """
        with _as_library():
            if steps := validated("steps", steps, Count):
                self._trainer.open_env()
                self._begin_run(steps, None if run_dir is None else user_path(run_dir))
                self._trainer.train()
        self.reset()
        return self

    def act(self, observation: Any, deterministic: bool = True) -> Any:
        """A member of the env's action space for one raw observation: the most likely, or else a sample."""
        obs = self._trainer.groups.checked(observation) | self._memory
        actions = self.model.act(obs, deterministic)
        self._memory: Observation = {MEMORY: obs[MEMORY]} if MEMORY in obs else {}
        return self._decoder.each(actions)[0]

    def reset(self) -> None:
        """Clear the memory that `act` keeps for a recurrent policy. Call it when an episode begins."""
        self._memory = {}

    def evaluate(self, episodes: int = 100, seed: int = 0, deterministic: bool = True) -> Report:
        """Run whole episodes, from seeds that training never uses. `summary["mean_return"]` has the result."""
        episodes, seed = validated("episodes", episodes, PositiveCount), validated("seed", seed, Count)
        with _as_library():
            return self._trainer.play(episodes, derive_seed(Stream.EVALUATION, seed), deterministic)

    def save(self, path: str | os.PathLike) -> None:
        """Write the settings, spaces, weights, normalisers and optimiser to one file, which holds no code."""
        trainer, path = self._trainer, user_path(path)
        if path.is_dir():
            raise UserError(f"{path} is a folder; name a file, such as {path / 'agent.pt'}")
        make_folder(path.parent)
        training = {"learner": trainer.training_state()}
        Checkpoint(PROJECT, trainer.config.to_dict(), trainer.policy_state(), {}, training).save(path)

    def close(self) -> None:
        """Close the envs that the agent made, as leaving a `with` block does. It can still act."""
        self._trainer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start(
        self, config: Config, envs: AgentEnv | None, model: ActorCritic | None, saved: Checkpoint | None = None
    ) -> None:
        kind = RecurrentActorCritic if config.agent.recurrent else ActorCritic
        if model is not None and not isinstance(model, kind):
            raise UserError(
                f"the model is of type {type(model).__name__}; give an instance of common.model.{kind.__name__}"
            )
        self._trainer = AgentTrainer(config, Run(PROJECT, config, Launch(in_memory=True)), envs, model, saved)
        self._decoder = ActionDecoder(self._trainer.action_space, rescale=True)
        self.reset()

    def _begin_run(self, steps: int, folder: Path | None) -> None:
        """Begin a run of `steps` steps, or the one in `folder` with its budget extended to cover this call."""
        config, first_step, done = self._trainer.config, 0, 0
        resume = folder is not None and (folder / "config.json").is_file()
        if folder is not None and resume and (last := last_checkpoint(folder, PROJECT)) and last.training:
            _require_same_settings(last.settings(DEFAULTS), config, folder)
            done = last.run["global_step"]
            first_step = done if last.run["finished"] else last.training["learner"]["first_step"]
        total = max(first_step + steps, done + 1, config.ppo.batch_size)
        launch = Launch(resume, in_memory=folder is None)
        self._trainer.take_run(Run(PROJECT, config.replace(run_dir=folder, total_timesteps=total), launch), first_step)


def _require_same_settings(saved: Config, own: Config, folder: Path) -> None:
    theirs, ours = (vars(config.ppo) | vars(config.agent) | {"seed": config.run.seed} for config in (saved, own))
    for name, value in theirs.items():
        if value != ours[name] and not (name == "env_id" and None in (value, ours[name])):
            raise UserError(f"{folder} holds a run with {name}={value!r}, not {ours[name]!r}; choose another run_dir")


@contextlib.contextmanager
def _as_library() -> Iterator[None]:
    """Leave the caller's process as it was, and name settings in errors as Python spells them."""
    with _restoring_process_state():
        try:
            yield
        except UserError as error:
            message = re.sub(r"(?<!\S)--(?!help|env-id)([\w-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
            message = re.sub(", or carry on with resume .*", "", message)
            error.args = (message.replace("--help", "`python -m common.train --help`"),)
            raise


@contextlib.contextmanager
def _restoring_process_state() -> Iterator[None]:
    """Put back the global seeds and the settings of torch that training changes."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=range(torch.cuda.device_count())))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_flush_denormal, sys.float_info.min / 2 == 0)
        stack.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
        yield
