"""The task as the explorer meets it in training: the discriminator ends the episodes and sets the rewards."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from common.envs.base import Observation, Step, VecEnv
from tactile_explorer.models.agent import Agent
from tactile_explorer.models.explorers.base import FIRST_ANSWER
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.sim.simulator import Simulator
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import UNKNOWN, Probes
from tactile_explorer.task.rewards import reward_level
from tactile_explorer.training.grid_buffer import GridBuffer


class ExplorationEnv(VecEnv):
    """Batched episodes, observed as the agent's network reads them. Grids with a new cell are offered to `buffer`."""

    def __init__(self, agent: Agent, simulator: Simulator, num_envs: int, buffer: GridBuffer | None = None) -> None:
        self.num_envs, self._agent, self._simulator, self._buffer = num_envs, agent, simulator, buffer
        self._task, self._reward = simulator.task, agent.config.reward
        self._labels, self.contact_bonus = simulator.sampler.labels, 0.0
        self.filling = False
        """While the buffer is first filled, the discriminator is not run, and episodes have a fixed length."""

    def reset(self, seed: int) -> Observation:
        self.rng = np.random.default_rng(seed)
        self.scenes, self.probes, self.belief, self._levels = self._start(self.num_envs)
        self._lengths = np.zeros(self.num_envs, np.int64)
        self._episode_keys = self.rng.random(self.num_envs)
        return self._observe(self.probes, self.belief, self.scenes)

    def step(self, actions: Tensor) -> Step:
        chosen, objects = actions.cpu().numpy(), self._labels(self.scenes)
        answered = chosen >= FIRST_ANSWER
        # An answer ends its episode, so the move that stands in for it has no effect on anything.
        found = self._simulator.move(self.probes, self.scenes, np.where(answered, 0, chosen), self.rng) == UNKNOWN
        self._lengths += ~answered
        self.belief = self._predict(self.probes, self.scenes, self.belief)
        if self._buffer is not None:
            kept = self.rng.random(self.num_envs) < (1.0 if self.filling else self._agent.config.cotraining.add_prob)
            inputs = self._agent.discriminator.classifier_inputs(self.probes, self.belief)
            self._buffer.add(np.flatnonzero(found & kept), inputs, objects, self.scenes.yaws, self._episode_keys)

        before, self._levels = self._levels, self._level(self.belief, objects, self._levels)
        success = np.where(answered, chosen - FIRST_ANSWER, self.belief.prediction) == objects
        reward = self._levels - before + (answered & success) - self._reward.step_cost
        reward += self.contact_bonus * (found & self.probes.last_touched & ~answered)
        reward -= self._reward.contact_cost * (self.probes.last_touched & ~answered)
        terminated = answered | (self.belief.confidence >= self._task.terminal_confidence)
        truncated = ~terminated & (self._lengths >= self._limit)

        ended, final_obs = np.flatnonzero(terminated | truncated), None
        if len(ended):
            final_obs = self._observe(self.probes[ended], self.belief[ended], self.scenes[ended])
            self.scenes[ended], self.probes[ended], self.belief[ended], self._levels[ended] = self._start(len(ended))
            self._lengths[ended], self._episode_keys[ended] = 0, self.rng.random(len(ended))
        return Step(
            self._observe(self.probes, self.belief, self.scenes),
            torch.from_numpy(reward.astype(np.float32)),
            torch.from_numpy(terminated),
            torch.from_numpy(truncated),
            final_obs,
            {"success": torch.from_numpy(success)},
        )

    def state_dict(self) -> dict[str, Any]:
        groups = {"scenes": self.scenes, "probes": self.probes, "belief": self.belief}
        counters = {"levels": self._levels, "lengths": self._lengths, "episode_keys": self._episode_keys}
        random_state = {"rng": self.rng.bit_generator.state, "counters": counters}
        return {name: vars(group) for name, group in groups.items()} | random_state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        scenes, probes, belief, counters = (
            {key: tensor.numpy() for key, tensor in state[name].items()}
            for name in ("scenes", "probes", "belief", "counters")
        )
        self.scenes, self.probes, self.belief = Scenes(**scenes), Probes(**probes), type(self.belief)(**belief)
        self._levels, self._lengths, self._episode_keys = counters.values()
        self.rng.bit_generator.state = state["rng"]

    @property
    def _limit(self) -> int:
        if self.filling:
            return self._agent.config.cotraining.initial_batch_ep_len
        return min(self._task.max_ep_len, self._reward.train_ep_len or self._task.max_ep_len)

    def _start(self, count: int) -> tuple[Scenes, Probes, Belief, np.ndarray]:
        scenes = self._simulator.sampler.sample(count, self.rng, may_be_empty=False)
        probes, _ = self._simulator.start(scenes, self.rng)
        belief = self._predict(probes, scenes)
        return scenes, probes, belief, self._level(belief, self._labels(scenes), np.zeros(count, np.float32))

    def _predict(self, probes: Probes, scenes: Scenes, before: Belief | None = None) -> Belief:
        discriminator, classes = self._agent.discriminator, self._agent.classes
        if not self.filling or not discriminator.learns_from_grids:
            return discriminator.update(before, probes, scenes) if before else discriminator.predict(probes, scenes)
        uniform = np.full((len(probes), classes), 1 / classes, np.float32)
        return Belief(uniform, np.zeros((len(probes), discriminator.feature_size), np.float32))

    def _level(self, belief: Belief, objects: np.ndarray, before: np.ndarray) -> np.ndarray:
        return reward_level(self._reward, belief, objects, self._task.terminal_confidence, before)

    def _observe(self, probes: Probes, belief: Belief, scenes: Scenes) -> Observation:
        network = self._agent.explorer.network
        if network is None:
            return {}
        obs = network.observe(probes, belief, self._agent.explorer.allowed_moves(probes, belief, in_training=True))
        # The label is for the loss alone. No network's features read it.
        return obs | {"object": torch.tensor(self._labels(scenes))} if network.answer_loss else obs
