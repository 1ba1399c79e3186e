"""The training loop: the discriminator and the explorer take turns."""

import contextlib
import time
from pathlib import Path
from typing import Any

import torch

from common import ranks
from common.checkpoint import load_checkpoint, load_networks
from common.config import Launch
from common.errors import UserError, notice
from common.logs.metrics import Metrics
from common.parallel.hardware import require_memory, usable_cores
from common.ppo import PPO
from common.rollout import Collector
from common.run import Run
from common.run.seeds import Stream, derive_seed
from common.run.trainer import Trainer
from common.storage.files import make_folder
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import PROJECT, Config
from tactile_explorer.evaluation.episodes import play
from tactile_explorer.models.agent import Agent, variants, with_bare_names
from tactile_explorer.models.explorers.base import ExplorerInput
from tactile_explorer.models.fitting.evidence import EVIDENCE_SIZE
from tactile_explorer.sim.backends import open_simulator
from tactile_explorer.sim.part_checks import check_parts, placed_parts
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.training.discriminator_trainer import DiscriminatorTrainer
from tactile_explorer.training.exploration_env import ExplorationEnv
from tactile_explorer.training.grid_buffer import EvidenceBuffer, GridBuffer

_LEAST_VALIDATION_S = 8.0
_ROLLOUT_STEP_BYTES = 1000
"""One env step of the small explorer, in a rollout and in the update's copies."""


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    # This imports the modules of a user's own variants, which a stored run must never make us do.
    if not (launch and launch.resume):
        variants(config)
    run = Run(PROJECT, config := with_bare_names(config), launch)
    # A grid, the copies of it that a step makes, and the env's share of a rollout.
    env_bytes = 6 * config.task.cells**2 + config.ppo.num_steps * _ROLLOUT_STEP_BYTES
    require_memory(config.ppo.num_envs * env_bytes, "the envs", "lower --num-envs")
    parts = Parts.from_state(run.resumed.policy["parts"]) if run.resumed else placed_parts(config.task)
    if not run.resumed:
        check_parts(parts, config.task)
    agent = Agent(config, parts)
    seed, workers = derive_seed(Stream.TRAINING, config.run.seed), usable_cores() * config.cotraining.multiprocess
    with contextlib.closing(open_simulator(parts, config.task, seed, workers)) as simulator:
        return CoTrainer(agent, simulator, run).train()


class CoTrainer(Trainer):
    length_figure, saved_attributes = "mean_actions", ("turn_steps", "filling")

    def __init__(self, agent: Agent, simulator: Simulator, run: Run) -> None:
        config = agent.config
        self._agent, self._simulator, self._config = agent, simulator, config.cotraining
        super().__init__(run, agent.modules, {"parts": agent.parts.to_state()})
        if not run.resumed:
            self._load_start_weights()
        self._ppo = None if agent.explorer.network is None else PPO(agent.explorer.network, config.ppo)
        self._buffer: GridBuffer | None = None
        self._discriminator: DiscriminatorTrainer | None = None
        if agent.discriminator.classifier is not None and self._config.train_discriminator:
            if not agent.discriminator.learns_from_grids:
                # Turning a grid changes no fit.
                unturned = self._config.replace(rotate=False, num_rotations=1)
                self._buffer = EvidenceBuffer(unturned, (len(agent.parts), EVIDENCE_SIZE))
            else:
                self._buffer = GridBuffer(self._config, (config.task.cells, config.task.cells))
            self._discriminator = DiscriminatorTrainer(agent.discriminator.classifier, self._buffer, config)
        elif self._ppo is None:
            raise UserError("neither this explorer nor this discriminator learns; run evaluate on them instead")
        self._env = ExplorationEnv(agent, simulator, config.ppo.num_envs, self._buffer)
        self.filling = self._env.filling = self._buffer is not None and self._config.collect_initial_batch
        if self.filling and config.run.total_timesteps < self._config.buffer_size / self._config.num_rotations:
            notice("Warning: this budget ends before the buffer is full, so nothing will learn; lower --buffer-size.")
        self._collector, self.turn_steps = Collector(self._env, run.env_seed), 0

    def worth_keeping(self) -> bool:
        means = self.window.means()
        short_enough = means.get("episode/length", 0.0) <= self._config.save_length
        return short_enough and means.get("success_rate", 0.0) >= self._config.save_success

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        """One rollout of the explorer's turn, or one slice of the discriminator's."""
        if self._discriminator is not None and self._discriminator.busy:
            return 0, self._discriminator.work()
        steps, self._env.filling = self._agent.config.ppo.batch_size, self.filling
        reward = self._agent.config.reward
        self._env.contact_bonus = reward.contact_bonus * max(1 - progress / reward.contact_bonus_share, 0.0)
        if self._ppo is None or self.filling:
            metrics = self._follow_rule()
        else:
            in_rounds = self._config.restart_each_round and self._discriminator is not None
            schedule = self.turn_steps / self._config.explorer_steps if in_rounds else progress
            rollout, metrics = self._ppo.iterate(self._collector, schedule)
            self.window.add(rollout.episodes)
        self.turn_steps += steps
        if self.filling or self.turn_steps >= self._config.explorer_steps:
            self._end_turn(progress)
        rounds = {} if self._discriminator is None else {"round": self._discriminator.rounds}
        return steps, metrics | rounds

    def evaluate(self, episodes: int, seed: int) -> Metrics:
        # An untrained CNN would take minutes over its 2,000-move episodes, whatever the time budget.
        limit_s = max(2 * self.run.validation_allowance_s, _LEAST_VALIDATION_S)
        return play(self._agent, self._simulator, episodes, seed, limit_s=limit_s).report().scalars()

    def stateful(self) -> dict[str, Any]:
        parts = {"env": self._env, "collector": self._collector, "buffer": self._buffer}
        return parts | {"optimizer": self._ppo and self._ppo.optimizer, "discriminator_trainer": self._discriminator}

    def _load_start_weights(self) -> None:
        config, networks = self._config, self._agent.modules
        for role, source in {"explorer": config.explorer_path, "discriminator": config.discriminator_path}.items():
            if source is not None:
                load_networks({role: networks[role]} if role in networks else {}, load_checkpoint(source, PROJECT))
        if "discriminator" in networks and not (
            config.train_discriminator or config.discriminator_path or self.run.warm_start
        ):
            raise UserError("the discriminator would stay untrained; add --discriminator-path or --train-discriminator")

    def _follow_rule(self) -> Metrics:
        """A rollout that only feeds the buffer."""
        env, agent, started = self._env, self._agent, time.perf_counter()
        for _ in range(agent.config.ppo.num_steps):
            if env.filling and self._config.initial_batch_policy == "random" and agent.explorer.network is not None:
                moves = env.rng.integers(4, size=env.num_envs)
            else:
                moves = agent.explorer.act(
                    ExplorerInput(env.probes, agent.discriminator, env.scenes, env.rng, env.belief)
                )
            self.window.add(self._collector.step(torch.from_numpy(moves))[1])
        return {"time/rollout_s": time.perf_counter() - started}

    def _end_turn(self, progress: float) -> None:
        if self._discriminator is None or self._buffer is None or not all(ranks.gather(self._buffer.full)):
            return
        if self.filling:
            self.filling = self._env.filling = False
            self.window.clear()
            self._collector.restart(int(self._env.rng.integers(2**28)))
        if self._config.save_discriminator_data and ranks.is_main_process():
            self._buffer.export(
                make_folder(self.run.folder / "discriminator_data" / f"round_{self._discriminator.rounds + 1}")
            )
        self.turn_steps = 0
        self._discriminator.begin_turn(progress)
