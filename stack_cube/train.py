"""Train the SO-101 from its two cameras: to stack a red cube on a green one, or to do another --task."""

from collections.abc import Sequence
from typing import Any

from common.cli import commands
from common.cli.settings import flag
from common.config import Launch
from common.errors import notice, reporting_errors
from stack_cube.config import PRESETS, PROJECT, Config, NetworkConfig, adapt_defaults
from stack_cube.old_flags import OLD_FLAGS

_UNUSED_WITH_A_RIG = {*NetworkConfig().flat(), "randomize", "teacher_share", "teacher_lr", "teacher_num_steps"} - {
    "initial_log_std"
}


def parse(argv: Sequence[str] | None) -> tuple[Config, Launch]:
    flags = commands.arguments(argv, OLD_FLAGS)
    config, launch = commands.parse_train(PROJECT, PRESETS, flags, __doc__, adapt_defaults)
    if config.real_arm.rig is not None and (unused := flags.keys() & _UNUSED_WITH_A_RIG):
        notice(f"With --rig, these have no effect: {' '.join(map(flag, sorted(unused)))}")
    return config, launch


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config, launch = parse(argv)
        if config.validation.evaluate:
            commands.print_evaluation(PROJECT, _evaluation_settings(config, set(commands.arguments(argv, OLD_FLAGS))))
            return
        from stack_cube.training import train

        train(config, launch)


def _evaluation_settings(config: Config, given: set[str]) -> dict[str, Any]:
    """As in `evaluate`, the task is the checkpoint's but for the flags that were given."""
    values, run = config.flat(), config.run
    names = {"checkpoint", "seed", "render_mode", "num_workers"} | (given & {*config.task.flat(), "rig"})
    records = config.validation.capture_video
    out = run.run_dir or (f"{run.save_dir}/{run.exp_name or PROJECT}-evaluation" if records else None)
    settings = {"episodes": run.eval_episodes, "out": out} | ({} if records else {"videos": 0})
    return settings | {name: values[name] for name in names}


if __name__ == "__main__":
    main()
