"""`Agent`'s learning, memory, files and commands."""

import concurrent.futures
import json
import random
import signal

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from common import Agent, evaluate, train
from common.agent.config import AgentConfig
from common.agent.networks import build_network
from common.agent.trainer import AgentTrainer
from common.config import PPOConfig
from common.envs.gymnasium import GymnasiumEnvs, GymnasiumVectorEnv
from common.errors import RunError, UserError
from common.logs.progress_csv import read_rows
from common.model import MEMORY
from common.ppo import PPO
from common.rollout import Collector
from tests.common.toys import Tiny

TINY = {"num_envs": 2, "num_steps": 16, "update_epochs": 1, "hidden_sizes": (8,), "eval_episodes": 2, "eval_share": 1}
STATE = np.array([0.1, 0.2, 0.0, -0.1])


class Recall(gymnasium.Env):
    """Shows a cue once, and pays for naming it two or three steps later."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), self.np_random.integers(3, 5)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([0]), float(not self.left and action == self.cue), not self.left, False, {}


def same_weights(first, second):
    return all(map(torch.equal, first.model.state_dict().values(), second.model.state_dict().values()))


def logged_steps(folder):
    return [row["global_step"] for row in read_rows(folder / "progress.csv")]


def test_the_defaults_learn_cartpole():
    assert Agent("CartPole-v1").learn(6000).evaluate(4).summary["mean_return"] > 100


@pytest.mark.parametrize("cell", [True, "gru"])
def test_a_recurrent_agent_remembers_until_it_is_reset(cell, tmp_path):
    agent = Agent(Recall, recurrent=cell, num_envs=8, num_steps=30, update_epochs=4, memory_width=8, learning_rate=0.01)
    assert agent.learn(2400).evaluate(24).summary["mean_return"] == 1
    agent.save(tmp_path / "agent.pt")
    agent = Agent.load(tmp_path / "agent.pt")
    for cue in 0, 1:
        agent.reset()
        assert [agent.act([value]) for value in (2 * cue - 1, 0, 0)][-1] == cue
    agent.reset()
    assert agent._memory == {}


@pytest.mark.parametrize("next_step", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_an_update_replays_the_memory_that_the_rollout_had(cell, next_step):
    config = AgentConfig(recurrent=True, memory_cell=cell, memory_width=4, sequence_length=3)
    model = build_network({"state": Recall.observation_space}, Recall.action_space, config)
    env = GymnasiumEnvs([Recall() for _ in range(3)])
    env = GymnasiumVectorEnv(RecordEpisodeStatistics(SyncVectorEnv([Recall] * 3))) if next_step else env
    ppo, collector = PPO(model, PPOConfig(3, 10)), Collector(env, 0)
    for _ in range(2):
        rollout = collector.collect(model, 10, torch.device("cpu"))
    batch = ppo.prepare(rollout)
    assert torch.equal(batch.obs[MEMORY].any(1), batch.obs["state"][:, 0] == 0)
    for rows in batch.shuffled_rows(4):
        torch.testing.assert_close(model(batch.select(rows, model.device).obs).value, batch.values[rows])


def test_a_seed_gives_one_result_in_a_thread_and_with_a_folder(tmp_path):
    before = random.getstate(), torch.get_rng_state()
    plain, other = (Agent("CartPole-v1", seed=seed, **TINY).learn(64).learn(64) for seed in (3, 4))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        agent = Agent("CartPole-v1", seed=3, **TINY)
        pool.submit(lambda: agent.learn(64, tmp_path).learn(64, tmp_path)).result()
    assert same_weights(plain, agent)
    assert not same_weights(plain, other)
    assert random.getstate() == before[0]
    assert torch.equal(torch.get_rng_state(), before[1])
    assert logged_steps(tmp_path) == [32, 64, 96, 128]
    assert {"episode/return", "validation/mean_return"} <= read_rows(tmp_path / "progress.csv")[-1].keys()
    assert (tmp_path / "curves.png").exists()


def test_a_stopped_call_is_finished_by_making_it_again(tmp_path, monkeypatch, no_curves):
    def iterate_and_stop(trainer, progress, iterate=AgentTrainer.iterate):
        signal.raise_signal(signal.SIGINT)
        return iterate(trainer, progress)

    agent = Agent(Recall, **TINY).learn(32, tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AgentTrainer, "iterate", iterate_and_stop)
        agent.learn(96, tmp_path)
    assert Agent(Recall, **TINY).learn(96, tmp_path).steps == 128
    assert logged_steps(tmp_path) == [32, 64, 96, 128]
    assert read_rows(tmp_path / "progress.csv")[-1]["ppo/learning_rate"] == pytest.approx(1e-3 / 3)
    with pytest.raises(UserError, match=r"holds a run with gamma=0\.99, not 0\.5"):
        Agent(Recall, gamma=0.5, **TINY).learn(32, tmp_path)


def test_an_agent_that_is_ahead_of_its_folder_keeps_what_it_learned(tmp_path, no_curves):
    logged = Agent(Recall, **TINY).learn(32, tmp_path).learn(64).learn(32, tmp_path)
    assert same_weights(logged, Agent(Recall, **TINY).learn(32).learn(64).learn(32))


def test_a_run_folder_gives_the_policy_of_the_present_reward(tmp_path, no_curves):
    class Bandit(Recall):
        def step(self, action):
            return np.float32([0]), rewards[action], True, False, {}

    rewards, settings = (10.0, 9.0), TINY | {"learning_rate": 0.03, "update_epochs": 4}
    Agent(Bandit, **settings).learn(32, tmp_path)
    rewards = (0.0, 1.0)
    trained = Agent(Bandit, **settings).learn(256, tmp_path)
    assert trained.evaluate(2).summary["mean_return"] == 1
    assert same_weights(Agent.load(tmp_path), trained)


def test_a_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch, no_curves):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Agent("CartPole-v1", **TINY).learn(32, "~/run").save("~/agent.pt")
    Agent.load("~/agent.pt").evaluate(1).write("~/report")
    train.main(["--resume=~/run", "--total-timesteps", "64"])
    evaluate.main(["--checkpoint=~/run", "--episodes", "1", "--out=~/out"])
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {path.name for path in (tmp_path / "home").iterdir()} >= {"run", "agent.pt", "report", "out"}


def test_a_loaded_agent_learns_on(tmp_path):
    Agent("CartPole-v1", **TINY).learn(1).save(tmp_path / "new" / "agent")
    assert Agent.load(tmp_path / "new" / "agent").learn(1).steps == 64
    assert Agent.load(tmp_path / "new" / "agent", gymnasium.make("CartPole-v1")).learn(1).steps == 64
    with pytest.raises(UserError, match="has the observation_space"):
        Agent.load(tmp_path / "new" / "agent", Recall)


def test_a_model_of_ones_own(tmp_path):
    model = Tiny(inputs=3, head="gaussian")
    before = model.actor[0].weight.clone()
    agent = Agent("Pendulum-v1", model=model, **TINY).learn(32)
    assert not torch.equal(before, model.actor[0].weight)
    agent.save(tmp_path / "agent.pt")
    with pytest.raises(UserError, match=r"model=Tiny\("):
        Agent.load(tmp_path / "agent.pt")
    action = Agent.load(tmp_path / "agent.pt", model=Tiny(inputs=3, head="gaussian")).act(STATE[:3])
    assert action == pytest.approx(2 * model.act({"state": torch.tensor(STATE[None, :3]).float()}, True).item())


def test_an_env_that_never_ends_is_evaluated(tmp_path, no_curves):
    class Endless(Recall):
        def step(self, action):
            return np.float32([0]), 1.0, False, False, {}

    assert Agent(Endless, max_eval_steps=20, **TINY).learn(32, tmp_path).evaluate(3).summary["mean_return"] == 20


def test_a_reward_that_is_no_number_spoils_nothing():
    agent = Agent(lambda: gymnasium.wrappers.TransformReward(Recall(), lambda reward: np.nan), **TINY)
    with pytest.raises(RunError, match="reward was NaN"):
        agent.learn(32)
    assert same_weights(agent, Agent(Recall, **TINY))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Agent("CartPole-v1", learning_rat=1), "called learning_rat; did you mean learning_rate"),
        (lambda: Agent("CartPole-v1", gamma=2), "^gamma is 2"),
        (lambda: Agent("CartPole-v1", total_timesteps=5), r"learn\(steps\)"),
        (lambda: Agent("CartPole-v1", recurrent="rnn"), "'lstm' or 'gru'"),
        (lambda: Agent("CartPole-v1", memory_cell="gru"), "set recurrent"),
        (lambda: Agent("CartPole-v1", model=Tiny), "ActorCritic"),
        (lambda: Agent("CartPole-v1", model=Tiny(), recurrent=True), "RecurrentActorCritic"),
        (lambda: Agent("CartPol-v1"), "Did you mean: `CartPole`"),
        (lambda: Agent("absent_package:Thing-v0"), "absent_package.*install"),
        (lambda: Agent([Recall]), "of type list"),
        (lambda: Agent(lambda env=Recall(): env), "the same env each time"),  # noqa: B008
        (lambda: Agent(SyncVectorEnv([Recall]), num_envs=4), "holds 1 envs"),
        (lambda: Agent("CartPole-v1").learn(-5), "steps is -5"),
        (lambda: Agent("CartPole-v1").act((STATE, {})), "without its info"),
        (lambda: Agent("CartPole-v1").act([STATE, STATE]), r"has shape \(2, 4\)"),
        (lambda: Agent("FrozenLake-v1").act(16), "do not fit"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()


def test_the_commands_train_resume_and_evaluate(tmp_path, capfd, no_curves, mistake):
    flags = "--env-id CartPole-v1 --num-envs 2 --num-steps 16 --recurrent --eval-episodes 2 --total-timesteps 32"
    train.main([*flags.split(), "--run-dir", str(tmp_path)])
    train.main(["--resume", str(tmp_path), "--total-timesteps", "64"])
    assert logged_steps(tmp_path) == [32, 64]
    capfd.readouterr()
    evaluate.main(["--checkpoint", str(tmp_path), "--episodes", "3", "--json", "--out", str(tmp_path / "out")])
    assert json.loads(capfd.readouterr().out) == Agent.load(tmp_path).evaluate(3).summary
    assert len((tmp_path / "out" / "episodes.csv").read_text().splitlines()) == 4
    assert "--env-id" in mistake(train.main)
    assert "--checkpoint" in mistake(evaluate.main)
    Agent(Recall).save(tmp_path / "agent.pt")
    assert "--env-id" in mistake(evaluate.main, "--checkpoint", tmp_path / "agent.pt")


@pytest.mark.parametrize(
    ("env_id", "settings", "steps"),
    [("CartPole-v1", {}, 1024), ("Pendulum-v1", {}, 2048), ("Pendulum-v1", {"num_steps": 128}, 1024)],
)
def test_continuous_actions_get_longer_rollouts_and_a_loaded_agent_keeps_its_own(env_id, settings, steps, tmp_path):
    Agent(env_id, update_epochs=1, **settings).save(tmp_path / "agent.pt")
    assert Agent.load(tmp_path / "agent.pt", env_id).learn(1).steps == steps
