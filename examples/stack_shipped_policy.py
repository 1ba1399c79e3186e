"""Run the shipped stacking policy in its ManiSkill env."""

import gymnasium

import stack_cube


def main() -> bool:
    policy = stack_cube.load_policy()  # Or a checkpoint file, or a run folder.
    with gymnasium.make("StackCubeSO101-v0", **policy.env_kwargs) as env:
        obs, info = env.reset(seed=0)
        done = False
        while not done:
            obs, _, terminated, truncated, info = env.step(policy(obs))
            done = bool(terminated or truncated)
    print(f"{'Stacked' if info['success'] else 'Gave up'} after {int(info['elapsed_steps'])} steps.")
    return bool(info["success"])


if __name__ == "__main__":
    main()
