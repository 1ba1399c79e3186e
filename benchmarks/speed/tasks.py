"""The envs, networks and settings that both learners get. Each imports its project only in the process that runs it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import torch
from gymnasium import spaces
from torch import Tensor

from benchmarks.speed.networks import Body
from common.config import PPOConfig
from common.envs.base import Observation, Step, VecEnv, Wrapper
from common.envs.gymnasium import GymnasiumEnvs
from common.model import mlp


class Problem(NamedTuple):
    env: VecEnv
    actions: spaces.Space
    body: Body | None
    """None for two small MLPs."""


class Task(NamedTuple):
    build: Callable[[int], Problem]
    """From the number of envs."""
    ppo: PPOConfig
    iterations: int
    goal: float
    """The fixed score: a mean return of the latest `window` episodes."""
    window: int
    seeds: tuple[int, ...]


def _cartpole(count: int) -> Problem:
    return Problem(GymnasiumEnvs([gymnasium.make("CartPole-v1") for _ in range(count)]), spaces.Discrete(2), None)


def _tactile(discriminates: bool, count: int) -> Problem:
    """The `fast` explorer without its move mask: against the shipped discriminator, or rewarded for new contacts."""
    from tactile_explorer.assets.parts import built_in_parts
    from tactile_explorer.config import FAST
    from tactile_explorer.models.agent import Agent, load_agent
    from tactile_explorer.models.explorer_networks import make_explorer_network
    from tactile_explorer.sim.backends import open_simulator
    from tactile_explorer.training.exploration_env import ExplorationEnv

    blind = FAST.replace(mask_moves=False, discriminator="dummy", step_cost=0.0, train_ep_len=50)
    agent = load_agent(mask_moves=False) if discriminates else Agent(blind, built_in_parts())
    config, belief_size = agent.config, len(agent.parts) + agent.discriminator.feature_size

    class Patches(Body):
        def __init__(self) -> None:
            super().__init__()
            self.explorer = make_explorer_network(config.task.cells, belief_size, 0, config.networks)
            self.size = self.explorer.get_parameter("critic.weight").shape[1]

        def forward(self, obs: Observation) -> Tensor:
            # SB3 leaves out a group that is empty.
            return self.explorer.features({"features": obs["probabilities"][:, :0]} | obs)

    env = ExplorationEnv(agent, open_simulator(agent.parts, config.task), count)
    env.contact_bonus = 0.0 if discriminates else 0.1
    return Problem(env, spaces.Discrete(4), Patches())


def _clutter(count: int) -> Problem:
    """SB3 has no distribution that picks a cell and then a pose, so this is an MLP on the map of free space."""
    from cluttergen.assets.pool import AssetPool
    from cluttergen.config import FAST
    from cluttergen.env import Stage, build_envs
    from cluttergen.task.observations import ACTION_SIZE, CONTEXT_SIZE, RESTING_ACTION

    class FreeSpace(Body):
        size = 128

        def __init__(self) -> None:
            super().__init__()
            self.layers = mlp([2 * FAST.env.grid_cells**2 + CONTEXT_SIZE, 128, self.size], output_gain=2**0.5)

        def forward(self, obs: Observation) -> Tensor:
            return self.layers(torch.cat([obs["clearance"].flatten(1), obs["context"]], 1)).relu()

    class Centred(Wrapper):
        """An action of 0 sets the object down in the middle, at its resting height."""

        def reset(self, seed: int) -> Observation:
            self._obs = self.env.reset(seed)
            return self._obs

        def step(self, actions: Tensor) -> Step:
            places = (actions + 1) / 2
            places[:, 2] = self._obs["context"][:, RESTING_ACTION] + 0.02 * actions[:, 2]
            step = self.env.step(places.clamp(0, 1))
            self._obs = step.obs
            return step

    env = Centred(build_envs(FAST, AssetPool.load(FAST.task), count))
    env.call("configure", Stage(check_stability=False, shortcuts=True))
    return Problem(env, spaces.Box(-1, 1, (ACTION_SIZE,)), FreeSpace())


def _stack(count: int) -> Problem:
    """The `fast` policy's encoders, shared with the critic."""
    from stack_cube.config import FAST
    from stack_cube.models.camera_policy import CAMERAS
    from stack_cube.models.encoders import SmallEncoder
    from stack_cube.task.control import ACTION_SIZES
    from stack_cube.task.episode_rules import EpisodeRules
    from stack_cube.task.rules import STATE_SIZE
    from stack_cube.vector.cpu_vec_env import CpuVecEnv

    class Cameras(Body):
        size = 256

        def __init__(self) -> None:
            super().__init__()
            self.encoders = torch.nn.ModuleList(SmallEncoder(FAST.task.image_size) for _ in CAMERAS)
            self.trunk = mlp([len(CAMERAS) * SmallEncoder.size + STATE_SIZE, 256, self.size], output_gain=2**0.5)

        def forward(self, obs: Observation) -> Tensor:
            seen = [encoder(obs[camera]) for encoder, camera in zip(self.encoders, CAMERAS, strict=True)]
            return self.trunk(torch.cat([*seen, obs["state"]], 1)).relu()

    env = CpuVecEnv({}, 0.0, count)
    env.configure(EpisodeRules(steps=32))
    return Problem(env, spaces.Box(-1, 1, (ACTION_SIZES[FAST.task.control_mode],)), Cameras())


_CLEANRL = PPOConfig(4, 128, learning_rate=2.5e-4)
"""What CleanRL uses for CartPole."""
_TACTILE = PPOConfig(512, 16, gae_lambda=0.85, update_epochs=2, num_minibatches=8, ent_coef=0.03, learning_rate=1.5e-3)
_CLUTTER = PPOConfig(64, 16, gamma=0.9, gae_lambda=0.6, reward_scale=0.001, num_minibatches=8, learning_rate=1e-3)
_STACK = PPOConfig(16, 32, gamma=0.92, gae_lambda=0.9, update_epochs=2, ent_coef=0.0)

TASKS = {
    "cartpole": Task(_cartpole, _CLEANRL, 80, 150.0, 50, (1, 2, 3, 4, 5)),
    "cartpole_16_envs": Task(_cartpole, PPOConfig(), 40, 150.0, 50, (1, 2, 3)),
    "tactile_simulator": Task(functools.partial(_tactile, False), _TACTILE, 30, 1.0, 500, (1, 2, 3)),
    "tactile_explorer": Task(functools.partial(_tactile, True), _TACTILE, 20, -0.2, 500, (1, 2, 3)),
    "cluttergen": Task(_clutter, _CLUTTER, 16, -350.0, 100, (1,)),
    "stack_cube": Task(_stack, _STACK, 16, 0.35, 32, (1,)),
}
