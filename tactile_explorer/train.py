"""Train an explorer and a discriminator together."""

from collections.abc import Sequence
from typing import Any

from common.cli import commands
from common.config import Launch
from common.errors import reporting_errors
from tactile_explorer.config import PRESETS, PROJECT, Config
from tactile_explorer.old_flags import OLD_FLAGS


def parse(argv: Sequence[str] | None) -> tuple[Config, Launch]:
    return commands.parse_train(PROJECT, PRESETS, commands.arguments(argv, OLD_FLAGS), __doc__, adapt_defaults)


def adapt_defaults(config: Config) -> dict[str, Any]:
    """The defaults that go with the task, the explorer, the discriminator and the networks."""
    from tactile_explorer.models.agent import variants

    explorer, discriminator = variants(config)
    defaults = explorer.training_defaults(config)
    if config.cotraining.restart_each_round:
        return defaults
    if config.task.needs_search:
        defaults["search"] = True
    defaults |= discriminator.training_defaults(config.replace(**defaults))
    if config.networks.network == "cnn" and explorer.learns:
        # A CNN explorer costs a hundred times as much a step, so an iteration of 512 envs would take minutes.
        defaults |= {"num_envs": 16, "num_steps": 8, "num_minibatches": 2, "explorer_steps": 4096, "log_interval": 1}
    elif config.networks.network == "cnn":
        # Each grid is learned from only once, so there is no overfitting for dropout to prevent.
        defaults |= {"dropout": False, "explorer_steps": 65_536, "add_prob": 0.4, "buffer_size": 24_576}
        defaults |= {"discriminator_batch_size": 512, "discriminator_lr": 2.5e-3, "log_interval": 8}
        defaults |= {"total_timesteps": 6_000_000, "eval_episodes": 500, "use_bf16": False}
    return defaults


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config, launch = parse(argv)
        from tactile_explorer.training.trainer import train

        train(config, launch)


if __name__ == "__main__":
    main()
