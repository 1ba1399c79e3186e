"""`Agent` with its defaults beside Stable-Baselines3, on Gymnasium's standard tasks."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
import tyro
from gymnasium.wrappers import TransformObservation
from tabulate import tabulate

from benchmarks import commands
from common.errors import UserError, notice, reporting_errors

OURS, PEER = "ours", "SB3"
SEEDS = (101, 102, 103)
EPISODES = 50
_EVALUATION_SEED = 2**30
"""Training and validation seeds of both learners lie below this."""

Policy = Callable[[np.ndarray, bool], Any]
"""From an observation, and whether it is an episode's first, to the most likely action."""


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    steps: int
    target: float
    peer_envs: int
    peer_settings: dict[str, Any]
    peer_normalizes: bool = False
    recurrent: bool = False


def cartpole_without_velocities() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1")
    return TransformObservation(env, lambda obs: obs[::2], gymnasium.spaces.Box(-np.inf, np.inf, (2,)))


# SB3 gets the settings that RL Baselines3 Zoo 2.9.2 has for each task. On Hopper it gets its defaults, as in CleanRL.
_CARTPOLE = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20} | {
    "learning_rate": lambda left: 1e-3 * left,
    "clip_range": lambda left: 0.2 * left,
}
_PENDULUM = {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4}
_LSTM = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64, "net_arch": [64]}

TASKS = {
    "cartpole": Task(lambda: gymnasium.make("CartPole-v1"), 50_000, 475, 8, _CARTPOLE),
    "pendulum": Task(lambda: gymnasium.make("Pendulum-v1"), 100_000, -200, 4, _PENDULUM),
    "memory": Task(cartpole_without_velocities, 150_000, 400, 8, _CARTPOLE | {"policy_kwargs": _LSTM}, True, True),
    "hopper": Task(lambda: gymnasium.make("Hopper-v5"), 1_000_000, 2300, 8, {"n_steps": 256}, True),
}


def learning(
    names: tyro.conf.Positional[tuple[str, ...]] = (),
    learners: tuple[str, ...] = (OURS, PEER),
    out: Path = commands.OUT,
) -> None:
    """Train both learners on each task with three seeds, one run at a time. It carries on after a stop.

    Args:
        names: Tasks. Default: all, which takes about an hour.
        learners: Whom to train.
        out: Where learning.json goes.
    """
    if unknown := {*names} - TASKS.keys() | {*learners} - _TRAINERS.keys():
        raise UserError(f"there is no {min(unknown)!r}; choose among {', '.join([*TASKS, *_TRAINERS])}")
    path = out / "learning.json"
    for name in names or TASKS:
        for seed in SEEDS:
            for learner in learners:
                if (key := _key(name, learner, seed)) not in commands.read_results(path):
                    notice(f"Training {key}.")
                    commands.keep_result(path, key, measure(TASKS[name], learner, seed))
    print(table(commands.read_results(path)))


def measure(task: Task, learner: str, seed: int) -> dict[str, Any]:
    """Train on one thread, and evaluate the final policy."""
    torch.set_num_threads(1)
    provenance, started = commands.provenance(), time.process_time()
    policy = _TRAINERS[learner](task, seed)
    seconds = time.process_time() - started
    with task.make() as env:
        returns = [_episode(env, policy, _EVALUATION_SEED + index) for index in range(EPISODES)]
    return provenance | {"steps": task.steps, "cpu_s": seconds, "mean_return": statistics.fmean(returns)}


def table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """The median of the seeds, and each seed's return."""
    rows = []
    for name, task in TASKS.items():
        row = [name, f"{task.steps:,}", f"{task.target:,}"]
        for learner in _TRAINERS:
            runs = [results[key] for seed in SEEDS if (key := _key(name, learner, seed)) in results]
            returns, seconds = ([run[figure] for run in runs] for figure in ("mean_return", "cpu_s"))
            each = ", ".join(f"{value:.0f}" for value in returns)
            row += [f"{np.median(returns):,.0f} ({each})", f"{np.median(seconds):.0f}"] if runs else ["", ""]
        rows.append(row)
    headers = ["Task", "Steps", "Target", "Our return", "Our CPU seconds", "SB3's return", "SB3's CPU seconds"]
    return tabulate(rows, headers, "github", disable_numparse=True)


def _key(name: str, learner: str, seed: int) -> str:
    return f"{name}, {learner}, seed {seed}"


def _episode(env: gymnasium.Env, policy: Policy, seed: int) -> float:
    obs, total, first, done = env.reset(seed=seed)[0], 0.0, True, False
    while not done:
        obs, reward, terminated, truncated, _ = env.step(policy(obs, first))
        total, first, done = total + float(reward), False, terminated or truncated
    return total


def _train_ours(task: Task, seed: int) -> Policy:
    from common import Agent

    with Agent(task.make, recurrent=task.recurrent, seed=seed, cuda=False) as agent:
        agent.learn(task.steps)

    def policy(obs: np.ndarray, first: bool) -> Any:
        if first:
            agent.reset()
        return agent.act(obs)

    return policy


def _train_peer(task: Task, seed: int) -> Policy:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    scaled, gamma = task.peer_normalizes, task.peer_settings.get("gamma", 0.99)
    env = VecNormalize(DummyVecEnv([task.make] * task.peer_envs), norm_obs=scaled, norm_reward=scaled, gamma=gamma)
    algorithm, network = (RecurrentPPO, "MlpLstmPolicy") if task.recurrent else (PPO, "MlpPolicy")
    model, state = algorithm(network, env, seed=seed, device="cpu", **task.peer_settings).learn(task.steps), None
    env.close()

    def policy(obs: np.ndarray, first: bool) -> Any:
        nonlocal state
        action, state = model.predict(env.normalize_obs(obs), None if first else state, deterministic=True)
        return action

    return policy


_TRAINERS = {OURS: _train_ours, PEER: _train_peer}

if __name__ == "__main__":
    with reporting_errors():
        tyro.cli(learning)
