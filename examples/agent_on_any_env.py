"""Train PPO on a Gymnasium env, save the agent, and use it again with no trainer."""

from pathlib import Path

import gymnasium

from common import Agent


def main(path: Path = Path("runs/cartpole.pt")) -> int:
    Agent("CartPole-v1").learn(20_000).save(path)  # run_dir= would keep logs, curves and checkpoints too.
    agent, env = Agent.load(path), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    steps, done = 0, False
    while not done:
        observation, _, terminated, truncated, _ = env.step(agent.act(observation))
        steps, done = steps + 1, terminated or truncated
    print(f"It balanced the pole for {steps} of 500 steps.")
    return steps


if __name__ == "__main__":
    main()
