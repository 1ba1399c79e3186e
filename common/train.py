"""Train PPO on any Gymnasium env."""

from collections.abc import Sequence
from typing import Any

from common.agent.config import DEFAULTS, PROJECT, Config
from common.cli import commands
from common.errors import UserError, reporting_errors


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config, launch = commands.parse_train(PROJECT, {"fast": DEFAULTS}, commands.arguments(argv), __doc__, _adapt)
        if config.agent.env_id is None and launch.resume:
            raise UserError("that run's env has no id; carry on by running its script, or its `learn` call, again")
        if config.agent.env_id is None:
            raise UserError("name the env, as in --env-id CartPole-v1")
        from common.agent.trainer import train

        train(config, launch)


def _adapt(config: Config) -> dict[str, Any]:
    if config.agent.env_id is None:
        return {}
    from common.agent.defaults import fitted_settings
    from common.agent.envs import AgentEnv

    with AgentEnv(config.agent.env_id, 1) as env:
        return fitted_settings(config.ppo, env, config.ppo.num_envs)


if __name__ == "__main__":
    main()
