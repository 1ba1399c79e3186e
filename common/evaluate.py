"""Measure the return of an agent that `common.train` or `Agent` saved."""

from collections.abc import Sequence

from common.agent.config import EvaluateConfig
from common.cli import commands
from common.cli.flags import apply_flags
from common.cli.stdout import quiet_stdout
from common.errors import UserError, reporting_errors
from common.storage.files import make_folder


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config = apply_flags(EvaluateConfig(), commands.arguments(argv), "python -m common.evaluate", __doc__)
        if config.checkpoint is None:
            raise UserError("name a saved agent or a run folder with --checkpoint")
        if config.out is not None:
            make_folder(config.out)
        with quiet_stdout():
            from common.agent.agent import Agent

            with Agent.load(config.checkpoint, config.env_id) as agent:
                report = agent.evaluate(config.episodes, config.seed, config.deterministic)
        if config.out is not None:
            report.write(config.out)
        print(report.text(as_json=config.json))


if __name__ == "__main__":
    main()
