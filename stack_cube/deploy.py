"""Run a policy on a real SO-101 through LeRobot, or rehearse that in MuJoCo with no hardware."""

from collections.abc import Sequence

from common.cli import commands
from common.cli.flags import apply_flags
from common.errors import UserError, reporting_errors
from stack_cube.config import PROJECT
from stack_cube.config.deployment import DeployConfig


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        flags = commands.arguments(argv, {"check": "check_rig"})  # `Settings.check` takes the shorter name.
        config = apply_flags(DeployConfig(), flags, f"python -m {PROJECT}.deploy", __doc__)
        if config.rehearse == (config.port is not None):
            raise UserError("give either --port for a real arm (lerobot-find-port names it), or --rehearse")
        if not config.rehearse and (config.episodes > 1 or config.json or config.robot_urdf or config.desk != "clear"):
            raise UserError(
                "--episodes, --json, --desk and --robot-urdf are for the rehearsal; add --rehearse, or drop them"
            )
        if config.park and (config.rehearse or config.check_rig):
            raise UserError("--park is a job of its own, for a real arm; give it with --port, and without --check")
        from stack_cube.deployment.session import deploy

        print(deploy(config))


if __name__ == "__main__":
    main()
