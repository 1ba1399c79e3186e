import functools

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

from common.config import PPOConfig
from common.envs.gymnasium import GymnasiumEnvs, GymnasiumVectorEnv
from common.envs.parallel import WorkerEnv
from common.envs.sb3 import FromSB3, ToSB3
from common.errors import RunError
from common.evaluation import run_episodes, wilson_interval
from common.ppo import PPO
from common.rollout import Collector
from tests.common.toys import CopyTheCue, Counter, Tiny

ADAPTERS = {
    "gymnasium": lambda makers, **keys: GymnasiumEnvs([make() for make in makers], **keys),
    "sb3": lambda makers, **keys: FromSB3(DummyVecEnv(makers), **keys),
} | {
    mode.value: lambda makers, mode=mode, **keys: GymnasiumVectorEnv(SyncVectorEnv(makers, autoreset_mode=mode), **keys)
    for mode in AutoresetMode
}


class Countdown(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, length, cut):
        self.length, self.cut = length, cut

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        over = self.count == self.length
        return np.full(1, self.count, np.float32), 1.0, over and not self.cut, over and self.cut, {"count": self.count}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_adapter_resets_on_the_same_step_and_keeps_the_final_observation(adapter):
    env = ADAPTERS[adapter]([lambda: Countdown(2, cut=False), lambda: Countdown(3, cut=True)], info_keys=["count"])
    env.reset(0)
    steps = [env.step(torch.zeros(2, dtype=torch.long)) for _ in range(4)]
    assert [step.obs["state"].flatten().tolist() for step in steps] == [[1, 1], [0, 2], [1, 0], [0, 1]]
    assert [step.final_obs and step.final_obs["state"].item() for step in steps] == [None, 2, 3, 2]
    assert [step.terminated.nonzero().flatten().tolist() for step in steps] == [[], [0], [], [0]]
    assert [step.truncated.nonzero().flatten().tolist() for step in steps] == [[], [], [1], []]
    assert [step.info["count"].tolist() for step in steps] == [[1, 1], [2, 2], [1, 3], [2, 1]]
    assert all(step.reward.tolist() == [1, 1] for step in steps)


@pytest.mark.parametrize("adapter", ["gymnasium", "sb3"])
def test_cartpole_is_learned_through_the_adapter(adapter):
    env = ADAPTERS[adapter]([functools.partial(gymnasium.make, "CartPole-v1", max_episode_steps=200)] * 8)
    ppo = PPO(Tiny(inputs=4), PPOConfig(num_envs=8, num_steps=64, learning_rate=3e-3, gamma=0.98, reward_scale=0.1))
    before, collector = run_episodes(env, ppo.model.act, 8, seed=99)["return"].mean(), Collector(env, seed=0)
    for _ in range(25):
        ppo.iterate(collector)
    assert before < 50
    assert run_episodes(env, ppo.model.act, 8, seed=99)["return"].mean() > 120


def test_sb3_learns_on_one_of_our_envs():
    class Centred(CopyTheCue):
        def _draw(self):
            self.obs = {"state": (super()._draw()["state"] - 125) / 20}
            return self.obs

    env = ToSB3(Centred(32), gymnasium.spaces.Discrete(2))
    model = stable_baselines3.PPO("MultiInputPolicy", env, n_steps=4, learning_rate=3e-3, seed=0, device="cpu").learn(
        1000
    )
    assert model.predict({"state": np.array([[-1.0], [1.0]])}, deterministic=True)[0].tolist() == [0, 1]


def test_workers_give_what_one_process_gives():
    local, actions = Counter(5), torch.zeros(5)
    with WorkerEnv(Counter, 5, num_workers=2) as workers:
        torch.testing.assert_close(workers.reset(3), local.reset(3))
        for _ in range(6):
            torch.testing.assert_close(workers.step(actions), local.step(actions))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"(?s)failed.*misbehave.*the simulator's own words"),
        ("die", "died with exit code 7"),
        ("hang", "no answer"),
    ],
)
def test_a_worker_that_fails_is_named(how, message):
    with WorkerEnv(Counter, 1, num_workers=1) as env:
        env.reset(0)
        env._workers[0]._timeout_s = 0.3 if how == "hang" else 60
        with pytest.raises(RunError, match=f"(?s)env worker 0 .*{message.removeprefix('(?s)')}"):
            env.call("misbehave", how)


def test_evaluation_runs_exactly_so_many_episodes_and_does_not_favour_short_ones():
    lengths = run_episodes(Counter(3), lambda obs: torch.zeros(3), episodes=10, seed=0)["length"]
    assert sorted(lengths.tolist()) == [2] * 4 + [3] * 3 + [4] * 3


def test_the_interval_of_a_rate():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(20, 20) == pytest.approx((0.8389, 1.0), abs=1e-4)
