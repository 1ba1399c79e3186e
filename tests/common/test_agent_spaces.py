"""`Agent` on every kind of space and vector env."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipReward, NormalizeObservation, NormalizeReward, TimeLimit
from gymnasium.wrappers import vector as wrappers
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

import stack_cube  # noqa: F401 - It registers a ManiSkill env.
from common import Agent
from common.agent.envs import AgentEnv
from common.agent.spaces import image_axes
from common.config import PPOConfig
from common.envs.gymnasium import GymnasiumEnvs, GymnasiumVectorEnv
from common.envs.spaces import ActionDecoder
from common.errors import UserError
from common.ppo import PPO
from common.rollout import Collector
from tests.common.toys import Tiny

TINY = {"num_steps": 8, "update_epochs": 1, "num_minibatches": 2, "hidden_sizes": (8,)}
VECTOR, COIN = Box(-1, 1, (2,)), Discrete(2)
NESTED = Dict(
    arm=Tuple([Box(-9, 9, (2,), np.float64), Dict(grip=Discrete(3, start=-1), keys=MultiBinary(2))]),
    pair=Tuple([Box(0, 1, ()), Box(0, 1, ())]),
    none=Box(0, 1, (0,)),
)
SPACES = [
    Box(-3, 7, ()),
    Box(-np.inf, np.inf, (2, 3), np.float64),
    Box(np.array([0, -np.inf, 5, 2]), np.array([np.inf, -4, 6, 2]), dtype=np.float64),
    Box(-2, 3, (2,), np.int16),
    Box(0, 1, (2,), np.float16),
    Box(0, 1, (3,), bool),
    Box(0, 255, (2, 2, 3), np.uint8),
    Discrete(3, start=-7),
    Discrete(1),
    MultiDiscrete([[2, 5], [3, 1]], start=[[1, -2], [0, 9]]),
    MultiBinary([2, 2]),
    NESTED,
]
IMAGES = [
    Box(0, 255, (9, 12, 3), np.uint8),
    Box(0, 1, (3, 16, 9)),
    Box(0, 255, (10, 8), np.uint8),
    Dict(frames=Box(0, 255, (2, 8, 8, 3), np.uint8), depth=Box(0, np.inf, (8, 8, 1)), state=VECTOR),
]


class Anything(gymnasium.Env):
    """Shows samples of its space for three steps, and accepts only members of its action space."""

    def __init__(self, observation_space=VECTOR, action_space=COIN):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.count += 1
        return self.observation_space.sample(), 1.0, self.count == 3, False, {"is_success": self.count == 3}


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("space", SPACES + IMAGES, ids=lambda space: str(space)[:30])
def test_a_space_trains_and_is_stored(space, vector, tmp_path):
    actions = space if space in SPACES else VECTOR
    make = functools.partial(Anything, space, actions)
    agent = Agent(SyncVectorEnv([make] * 2) if vector else make, num_envs=2, recurrent=vector, **TINY).learn(32)
    agent.save(tmp_path / "agent.pt")
    loaded, obs = Agent.load(tmp_path / "agent.pt"), space.sample()
    np.testing.assert_equal(loaded.act(obs), agent.act(obs))
    assert all(loaded.act(obs, deterministic) in actions for deterministic in (True, False))
    assert any(isinstance(module, nn.Conv2d) for module in agent.model.modules()) == (space in IMAGES)


def test_every_part_of_a_nested_action_is_learned():
    class Match(Anything):
        def reset(self, *, seed=None, options=None):
            gymnasium.Env.reset(self, seed=seed)
            self.cue = int(self.np_random.integers(2))
            return ({"cue": 5 + self.cue},), {}

        def step(self, action):
            (force, (gear, keys)), cue = action.values(), self.cue
            hits = int(gear == 3 + cue) + int(keys[0] != cue) - abs(force[0] - (120 + 60 * cue)) / 30
            return ({"cue": 5},), 1000 + hits, True, False, {}

    actions = Dict(force=Box(100, 200, (1,)), rest=Tuple([Discrete(3, start=2), MultiBinary(1)]))
    make = functools.partial(Match, Tuple([Dict(cue=Discrete(2, start=5))]), actions)
    agent = Agent(make, num_envs=8, num_steps=32, update_epochs=4, learning_rate=5e-3).learn(3000)
    for cue in 0, 1:
        force, (gear, keys) = agent.act(({"cue": 5 + cue},)).values()
        assert (force[0], gear, keys[0]) == (pytest.approx(120 + 60 * cue, abs=15), 3 + cue, 1 - cue)


@pytest.mark.parametrize(
    ("space", "axes"),
    [
        (Box(0, 255, (84, 84, 3), np.uint8), (-3, -2)),
        (Box(0, 255, (4, 84, 84), np.uint8), (-2, -1)),
        (Box(0, 1, (10, 10, 16)), (-3, -2)),
        (Box(-1, 1, (8, 20)), None),
        (Box(0, 255, (5, 5, 3), np.uint8), None),
    ],
)
def test_which_axes_of_a_box_are_an_images(space, axes):
    assert image_axes(space) == axes


@pytest.mark.parametrize("space", [Text(4), Sequence(COIN), Graph(VECTOR, None)], ids=lambda s: type(s).__name__)
def test_another_space_is_refused_by_name(space):
    with pytest.raises(UserError, match=rf"observation\['deep'\]\[1\] is a {type(space).__name__}"):
        Agent(lambda: Anything(Dict(deep=Tuple([COIN, space]))))
    with pytest.raises(UserError, match=f"the action is a {type(space).__name__}"):
        Agent(lambda: Anything(action_space=space))


def test_minus_one_and_one_stand_for_the_bounds():
    box = Box(np.array([-2, 10, 0, -np.inf]), np.array([2, 20, np.inf, np.inf]), dtype=np.float64)
    actions = ActionDecoder(box, rescale=True).batch(torch.tensor([[-1.0] * 4, [1.0] * 4, [-5.0] * 4, [5.0] * 4]))
    assert actions.tolist() == [[-2, 10, 0, -1], [2, 20, 2, 1], [-2, 10, 0, -5], [2, 20, 6, 5]]


@pytest.mark.parametrize("rescale", [False, True])
def test_a_squashed_policy_on_wider_bounds_is_told_so(rescale, caplog):
    env = GymnasiumEnvs([Anything(action_space=Box(-2, 2, (1,)))], rescale_actions=rescale)
    Collector(env, 0).collect(Tiny(2, "gaussian"), 2, torch.device("cpu"))
    assert caplog.text.count("rescale_actions=True") == (not rescale)


def test_the_adapters_count_discrete_actions_from_the_start():
    make = functools.partial(Anything, action_space=Discrete(2, start=5))
    for env in GymnasiumEnvs([make(), make()]), GymnasiumVectorEnv(SyncVectorEnv([make] * 2)):
        env.reset(0)
        assert env.step(torch.tensor([0, 1])).reward.tolist() == [1, 1]


def test_a_vector_envs_tuples_have_a_row_for_each_env():
    makers = [functools.partial(gymnasium.make, "Blackjack-v1")] * 3
    single, vector = GymnasiumEnvs([make() for make in makers]), GymnasiumVectorEnv(SyncVectorEnv(makers))
    torch.testing.assert_close(vector.reset(0), single.reset(0))
    torch.testing.assert_close(*(env.step(torch.tensor([0, 1, 0])) for env in (vector, single)))


WRAPPERS = {
    "normalised": lambda env: wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(env)),
    "statistics": lambda env: wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(env)),
    "observations": lambda env: wrappers.ReshapeObservation(wrappers.DtypeObservation(env, np.float64), (2, 1)),
    "actions": lambda env: wrappers.ClipReward(wrappers.ClipAction(wrappers.RescaleAction(env, 0, 5)), 0, 2),
    "rewards": wrappers.NormalizeReward,
}


@pytest.mark.parametrize(
    ("mode", "wrapper"),
    [(AutoresetMode.NEXT_STEP, name) for name in WRAPPERS]
    + [(AutoresetMode.SAME_STEP, name) for name in ("statistics", "actions", "rewards")]
    + [(AutoresetMode.DISABLED, name) for name in WRAPPERS if name != "normalised"],
)
def test_a_wrapped_vector_env_gives_whole_episodes(mode, wrapper):
    env = WRAPPERS[wrapper](SyncVectorEnv([lambda: Anything(action_space=VECTOR)] * 2, autoreset_mode=mode))
    summary = Agent(env, **TINY).learn(32).evaluate(5).summary
    assert (summary["mean_return"], summary["mean_steps"], summary["success_rate"]) == (pytest.approx(3), 3, 1)


def test_nothing_is_learned_from_a_step_that_only_resets():
    env = GymnasiumVectorEnv(wrappers.NormalizeObservation(SyncVectorEnv([Anything] * 2)))
    ppo = PPO(Tiny(2), PPOConfig(2, 8))
    rollout = Collector(env, 0).collect(ppo.model, 8, torch.device("cpu"))
    assert rollout.episodes["length"].tolist() == [3] * 4
    assert len(ppo.prepare(rollout).samples) == 12


@pytest.mark.parametrize(
    "env", [lambda: gymnasium.make_vec("CartPole-v1", 3), lambda: DummyVecEnv([lambda: gymnasium.make("CartPole-v1")])]
)
def test_native_and_sb3_vector_envs(env):
    rows = Agent(env, **TINY).learn(100).evaluate(4).rows
    assert [row["return"] for row in rows] == [row["length"] for row in rows]


def test_an_env_that_belies_its_space_is_named():
    env = Anything()
    env.reset = lambda seed: (np.zeros(3), {})
    with pytest.raises(UserError, match=r"has shape \(3,\)"):
        AgentEnv(env, 1).reset(0)


@pytest.mark.parametrize(
    ("space", "value"),
    [(Box(0, 255, (1,), np.uint8), [0.2]), (Box(0, 255, (1,), np.uint8), [300]), (COIN, 0.5), (COIN, 2)],
)
def test_a_value_that_the_spaces_integers_cannot_hold_is_refused(space, value):
    env = Anything(space)
    env.reset = lambda seed: (np.array(value), {})
    with pytest.raises(UserError, match="dtype"):
        AgentEnv(env, 1).reset(0)


@pytest.mark.parametrize(
    "env",
    [
        lambda: TimeLimit(NormalizeReward(Anything()), 9),
        lambda: VecNormalize(DummyVecEnv([Anything]), norm_obs=False),
    ],
)
def test_returns_are_the_true_ones_under_a_reward_normaliser(env):
    assert Agent(env, **TINY).learn(16).evaluate(4).summary["mean_return"] == 3


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (lambda: NormalizeReward(NormalizeObservation(Anything())), "NormalizeObservation"),
        (lambda: ClipReward(NormalizeReward(Anything()), -10, 10), "NormalizeReward inside ClipReward"),
        (lambda: wrappers.NormalizeObservation(SyncVectorEnv([Anything])), "NormalizeObservation"),
        (lambda: SyncVectorEnv([lambda: NormalizeReward(Anything())]), "NormalizeReward"),
        (lambda: DummyVecEnv([lambda: NormalizeObservation(Anything())]), "NormalizeObservation"),
        (lambda: VecFrameStack(VecNormalize(DummyVecEnv([Anything])), 2), "VecNormalize"),
    ],
)
def test_a_normaliser_that_cannot_be_undone_is_refused_by_name(env, name):
    with pytest.raises(UserError, match=f"wrapped in {name},"):
        Agent(env)


class Cue(gymnasium.Env):
    """Episodes of one step. `show(bit, noise)` is the observation, and naming the bit earns 1."""

    action_space = COIN

    def __init__(self, observation_space, show):
        self.observation_space, self.show = observation_space, show

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        self.obs = self.show(self.bit, self.np_random.random(self.observation_space.shape))
        return self.obs.astype(self.observation_space.dtype), {}

    def step(self, action):
        return self.obs.astype(self.observation_space.dtype), float(action == self.bit), True, False, {}


@pytest.mark.parametrize(
    ("space", "show"),
    [
        (Box(0, 1e-9, (1,)), lambda bit, noise: 1e-9 * (bit / 2 + noise / 5)),
        (Box(0, np.inf, (1,)), lambda bit, noise: 1e25 * (bit / 2 + noise / 5)),
        (Box(0, 1e7, (1,), np.float64), lambda bit, noise: 5_412_345 + 0.15 * bit + 0.05 * noise),
        (Box(0, 2**40, (1,), np.int64), lambda bit, noise: 1_700_000_000 + 4 * bit + 2 * noise),
        (Box(0, 255, (8, 8, 2)), lambda bit, noise: noise * (255, 0) + (0, 0.6 + 0.8 * bit)),
        (Box(0, 65535, (1, 8, 8), np.uint16), lambda bit, noise: 500 + 40 * bit + 10 * noise),
    ],
    ids=["tiny", "huge", "map coordinate", "timestamp", "colour and depth", "millimetres of depth"],
)
def test_an_observation_is_learned_from_in_any_unit(space, show):
    agent = Agent(lambda: Cue(space, show), num_envs=4, num_steps=16, update_epochs=3, num_minibatches=2).learn(384)
    assert agent.evaluate(20).summary["mean_return"] == 1


@pytest.mark.parametrize(
    ("space", "ends"),
    [
        (Box(2.4e9, 2.5e9, (1,), np.float64), [2.4e9, 2.5e9]),
        (Box(0, 1e12, (1,), np.float64), [0, 1e12]),
        (Box(-1e10, 1e10, (1,)), [-1, 1]),
        (Box(0, np.finfo(np.float32).max, (1,)), [0, 2]),
    ],
)
def test_a_large_bound_counts_unless_it_stands_for_none(space, ends):
    assert ActionDecoder(space, rescale=True).batch(torch.tensor([[-1.0], [1.0]])).ravel().tolist() == ends


def test_maniskill_envs_train_plain_and_in_their_vector_wrapper(vulkan):
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    def make():
        return gymnasium.make("StackCubeSO101-v0", obs_mode="state_dict", max_episode_steps=3)

    for source in make, ManiSkillVectorEnv(env := make()):
        with Agent(source, **TINY, **({"num_envs": 2} if source is make else {})) as agent:
            summary = agent.learn(16).evaluate(2).summary
        assert (summary["mean_steps"], summary["success_rate"]) == (3, 0)
    env.step(agent.act(env.reset(seed=0)[0]))
