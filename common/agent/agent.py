"""The three-line way to train PPO."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from common.agent.config import DEFAULTS, PROJECT
from common.agent.defaults import fitted_rollout, fitted_settings
from common.agent.envs import AgentEnv, EnvLike
from common.agent.learner import Learner, restoring_process_state
from common.agent.trainer import learn_in_folder, learn_in_memory
from common.checkpoint import Checkpoint, load_checkpoint
from common.cli.settings import Count, PositiveCount, validated
from common.envs.base import Observation
from common.envs.spaces import ActionDecoder
from common.errors import UserError
from common.evaluation import Report
from common.model import MEMORY, ActorCritic
from common.run.seeds import Stream, derive_seed
from common.storage.files import make_folder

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
            envs = AgentEnv(env, config.ppo.num_envs)
            if "num_envs" in settings and config.ppo.num_envs != envs.num_envs:
                raise UserError(f"the env that you gave holds {envs.num_envs} envs; drop num_envs, or give a function")
            settings = fitted_settings(config.ppo, envs, envs.num_envs) | settings
            self._adopt(Learner(config.replace(**settings), envs, model))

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
            envs = None if env is None else AgentEnv(env, config.ppo.num_envs)
            if envs is not None:
                rollout = fitted_rollout(config.ppo, envs.num_envs)
                config = config.replace(env_id=env if isinstance(env, str) else None, **rollout)
            agent._adopt(Learner(config, envs, model, saved))
        return agent

    @property
    def model(self) -> ActorCritic:
        """The network, with its normalisers."""
        return self._learner.model

    @property
    def steps(self) -> int:
        """The env steps that it has learned from."""
        return self._learner.steps

    def learn(self, steps: int, run_dir: str | os.PathLike | None = None) -> Self:
        """Train for `steps` more env steps, rounded up to whole rollouts. The learning rate anneals over each call.

        `run_dir` receives logs, curves and checkpoints. If it holds a run of this agent, training carries on from
        there, and the steps of a call that was stopped count towards `steps`.
        """
        with _as_library():
            if (steps := validated("steps", steps, Count)) and run_dir is None:
                learn_in_memory(self._learner, steps)
            elif steps and run_dir is not None:
                learn_in_folder(self._learner, steps, Path(run_dir).expanduser())
        self.reset()
        return self

    def act(self, observation: Any, deterministic: bool = True) -> Any:
        """A member of the env's action space for one raw observation: the most likely, or else a sample."""
        obs = self._learner.groups.checked(observation) | self._memory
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
            return self._learner.evaluate(episodes, derive_seed(Stream.EVALUATION, seed), deterministic)

    def save(self, path: str | os.PathLike) -> None:
        """Write the settings, spaces, weights, normalisers and optimiser to one file, which holds no code."""
        learner, path = self._learner, Path(path)
        if path.is_dir():
            raise UserError(f"{path} is a folder; name a file, such as {path / 'agent.pt'}")
        make_folder(path.parent)
        training = {"learner": learner.training_state()}
        Checkpoint(PROJECT, learner.config.to_dict(), learner.policy_state(), {}, training).save(path)

    def close(self) -> None:
        """Close the envs that the agent made, as leaving a `with` block does. It can still act."""
        self._learner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adopt(self, learner: Learner) -> None:
        self._learner, self._decoder = learner, ActionDecoder(learner.action_space, rescale=True)
        self.reset()


@contextlib.contextmanager
def _as_library() -> Iterator[None]:
    """Leave the caller's process as it was, and name settings in errors as Python spells them."""
    with restoring_process_state():
        try:
            yield
        except UserError as error:
            message = re.sub(r"(?<!\S)--(?!help|env-id)([\w-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
            message = re.sub(", or carry on with resume .*", "", message)
            error.args = (message.replace("--help", "`python -m common.train --help`"),)
            raise
