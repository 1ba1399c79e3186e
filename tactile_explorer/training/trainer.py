"""The training loop: the discriminator and the explorer take turns."""

import contextlib
import time
from pathlib import Path
from typing import Any

import torch

from common import ranks
from common.checkpoint import load_checkpoint
from common.config import Launch
from common.errors import UserError
from common.logs.metrics import EpisodeWindow, Metrics
from common.parallel.hardware import require_memory, usable_cores
from common.ppo import PPO
from common.rollout import Collector
from common.run import Run
from common.run.validation import ranking
from common.storage.files import make_folder
from tactile_explorer.assets.parts import Parts, load_parts
from tactile_explorer.config import PROJECT, Config
from tactile_explorer.evaluation.episodes import play
from tactile_explorer.models import baselines
from tactile_explorer.models.agent import Agent
from tactile_explorer.models.discriminators.learned import Learned
from tactile_explorer.sim.backends import make_contacts
from tactile_explorer.sim.contact import Contacts
from tactile_explorer.sim.part_checks import check_parts
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.sim.worker_contact import WorkerContacts
from tactile_explorer.training.discriminator_trainer import DiscriminatorTrainer
from tactile_explorer.training.exploration_env import ExplorationEnv
from tactile_explorer.training.grid_buffer import GridBuffer

_BONUS_SHARE = 0.1
_SUCCESS_PER_ACTION = 0.005
"""In ranking checkpoints, two actions fewer are worth one point of success."""


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    run = Run(PROJECT, config, launch)
    # A grid, and the copies of it that a step makes.
    require_memory(config.ppo.num_envs * 4 * config.task.cells**2, "the envs", "lower --num-envs")
    agent = _starting_agent(config, run)
    with contextlib.closing(_open_contacts(agent.parts, config)) as contacts:
        trainer = CoTrainer(agent, Simulator(contacts), run)
        with run.recording(trainer):
            while run.active:
                run.record(*trainer.iterate(run.progress), keep=trainer.worth_keeping)
    return run.folder


class CoTrainer:
    def __init__(self, agent: Agent, simulator: Simulator, run: Run) -> None:
        config = agent.config
        self._agent, self._simulator, self._config, self._folder = agent, simulator, config.cotraining, run.folder
        self._ppo = None if agent.network is None else PPO(agent.network, config.ppo)
        self._buffer: GridBuffer | None = None
        self._discriminator: DiscriminatorTrainer | None = None
        if isinstance(agent.discriminator, Learned) and self._config.train_discriminator:
            self._buffer = GridBuffer(self._config, config.task.cells)
            self._discriminator = DiscriminatorTrainer(agent.discriminator.network, self._buffer, config)
        elif self._ppo is None:
            raise UserError("neither this explorer nor this discriminator learns; run evaluate on them instead")
        self._env = ExplorationEnv(agent, simulator, config.ppo.num_envs, self._buffer)
        self._env.filling = self._buffer is not None and self._config.collect_initial_batch
        self._collector = Collector(self._env, run.env_seed)
        self._window = EpisodeWindow(config.run.running_stat_len)
        self._turn_steps = 0
        if run.learner_state is not None:
            self._restore(run.learner_state)

    @property
    def worth_keeping(self) -> bool:
        means = self._window.means()
        short_enough = means.get("episode/length", 0.0) <= self._config.save_length
        return short_enough and means.get("success_rate", 0.0) >= self._config.save_success

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        """One rollout of the explorer's turn, or one slice of the discriminator's."""
        if self._discriminator is not None and self._discriminator.busy:
            return 0, self._discriminator.work()
        steps, filling = self._agent.config.ppo.batch_size, self._env.filling
        self._env.contact_bonus = self._agent.config.reward.contact_bonus * max(1 - progress / _BONUS_SHARE, 0.0)
        if self._ppo is None or filling:
            metrics = self._follow_rule()
        else:
            in_rounds = self._config.restart_each_round and self._discriminator is not None
            schedule = self._turn_steps / self._config.explorer_steps if in_rounds else progress
            rollout, metrics = self._ppo.iterate(self._collector, schedule)
            self._window.add(rollout.episodes)
        self._turn_steps += steps
        if filling or self._turn_steps >= self._config.explorer_steps:
            self._end_turn(progress)
        rounds = {} if self._discriminator is None else {"round": self._discriminator.rounds}
        return steps, metrics | self._window.means() | rounds

    def validate(self, episodes: int, seed: int) -> Metrics:
        figures = play(self._agent, self._simulator, episodes, seed).report(self._agent.parts.names).scalars()
        return figures | ranking(figures["success_rate"], figures["mean_actions"], episodes, _SUCCESS_PER_ACTION)

    def policy_state(self) -> dict[str, Any]:
        return self._agent.policy_state()

    def training_state(self) -> dict[str, Any]:
        counters = {"turn_steps": self._turn_steps, "filling": self._env.filling}
        return counters | {name: part.state_dict() for name, part in self._stateful().items()}

    def _follow_rule(self) -> Metrics:
        """A rollout that only feeds the buffer."""
        env, agent, started = self._env, self._agent, time.perf_counter()
        for _ in range(agent.config.ppo.num_steps):
            if env.filling and self._config.initial_batch_policy == "random" and agent.network is not None:
                moves = baselines.random(baselines.ExplorerInput(env.probes, agent.discriminator, None, env.rng))
            else:
                moves = agent.explore(env.probes, env.belief, env.rng, env.scenes)
            self._window.add(self._collector.step(torch.from_numpy(moves))[1])
        return {"time/rollout_s": time.perf_counter() - started}

    def _end_turn(self, progress: float) -> None:
        if self._discriminator is None or self._buffer is None or not all(ranks.gather(self._buffer.full)):
            return
        if self._env.filling:
            self._env.filling = False
            self._window.clear()
            self._collector.restart(int(self._env.rng.integers(2**28)))
        if self._config.save_discriminator_data and ranks.is_main_process():
            self._buffer.export(
                make_folder(self._folder / "discriminator_data" / f"round_{self._discriminator.rounds + 1}")
            )
        if self._ppo is not None and self._config.restart_each_round:
            self._ppo.optimizer.restart()
        self._turn_steps = 0
        self._discriminator.begin_turn(progress)

    def _stateful(self) -> dict[str, Any]:
        parts = {
            "env": self._env,
            "collector": self._collector,
            "window": self._window,
            "optimizer": self._ppo and self._ppo.optimizer,
            "buffer": self._buffer,
            "supervisor": self._discriminator,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def _restore(self, state: dict[str, Any]) -> None:
        self._turn_steps, self._env.filling = state["turn_steps"], state["filling"]
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])


def _open_contacts(parts: Parts, config: Config) -> Contacts:
    if config.cotraining.multiprocess and not config.task.render_pybullet:
        return WorkerContacts(parts, config.task, usable_cores())
    return make_contacts(parts, config.task)


def _starting_agent(config: Config, run: Run) -> Agent:
    if run.resumed is not None:
        agent = Agent(config, Parts.from_state(run.resumed.policy["parts"]))
        agent.load_weights_from(run.resumed)
    else:
        parts = load_parts(config.task)
        check_parts(parts, config.task)
        agent = Agent(config, parts)
        if run.warm_start is not None:
            agent.load_weights_from(run.warm_start)
        sources = {"explorer": config.cotraining.explorer_path, "discriminator": config.cotraining.discriminator_path}
        for role, source in sources.items():
            if source is not None:
                agent.load_weights_from(load_checkpoint(source, PROJECT), (role,))
        has_weights = run.warm_start is not None or sources["discriminator"] is not None
        if "discriminator" in agent.modules and not (config.cotraining.train_discriminator or has_weights):
            raise UserError("the discriminator would stay untrained; add --discriminator-path or --train-discriminator")
    for module in agent.modules.values():
        module.to(run.device)
    return agent
