"""The commands that every project has. Nothing here imports torch before the flags are known to be good."""

import importlib
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from common.cli.flags import IGNORED, Flags, OldFlags, apply_flags, read_flags, take
from common.cli.settings import Settings, flag, flatten
from common.cli.stdout import quiet_stdout
from common.config import RUN_MIGRATIONS, Launch, TrainConfig
from common.errors import UserError, notice, reporting_errors
from common.storage.files import user_path
from common.storage.migrations import migrate

C = TypeVar("C", bound=TrainConfig)
S = TypeVar("S", bound=Settings)

_CHANGEABLE_ON_RESUME = {"minutes", "total_timesteps", "cuda", "cpus", "num_workers", "track", "help"}

_TRAIN_HELP = """

--resume DIR carries on a stopped run. --config FILE takes the settings from another run's config.json.
--preset {presets} chooses the defaults below; without it you get fast, which is tuned for two cores."""


def arguments(argv: Sequence[str] | None, old_flags: OldFlags | None = None) -> Flags:
    return read_flags(sys.argv[1:] if argv is None else argv, old_flags)


def parse_train(
    project: str,
    presets: Mapping[str, C],
    flags: Flags,
    description: str,
    adapt: Callable[[C], Mapping[str, Any]] | None = None,
) -> tuple[C, Launch]:
    """Resolve a `train` command line: a preset, then a config file, then the flags.

    `adapt` takes the resolved config and returns better defaults for settings that depend on others.
    """
    preset, config_file, resume = (take(flags, name) for name in ("preset", "config", "resume"))
    launch, ignored = Launch(resume=resume is not None), flags.pop(IGNORED, [])
    if preset not in (None, *presets):
        raise UserError(f"there is no preset {preset!r}; choose one of {', '.join(presets)}")
    config = presets[preset or "fast"]
    if resume is not None:
        fixed = (
            sorted(flags.keys() - _CHANGEABLE_ON_RESUME) + ["preset"] * bool(preset) + ["config"] * bool(config_file)
        )
        if fixed:
            raise UserError(f"a resumed run keeps its settings; drop {flag(fixed[0])}, or start anew with --checkpoint")
        config = config.updated(_read_settings(user_path(resume) / "config.json", project) | {"run_dir": resume})
    elif config_file is not None:
        config = config.updated(_read_settings(user_path(config_file), project) | {"run_dir": None})
    if "total_timesteps" in flags:
        flags.setdefault("minutes", ["None"])
    program, description = f"python -m {project}.train", description + _TRAIN_HELP.format(presets="|".join(presets))
    config = apply_flags(config, flags, program, description)
    if resume is None and config_file is None:
        if preset is None and "paper" in presets:
            notice("Using --preset fast. For the original's networks and settings, pass --preset paper.")
        values, wanted = config.flat(), adapt(config) if adapt else {}
        if adapted := {name: value for name, value in wanted.items() if name not in flags and value != values[name]}:
            changes = " ".join(
                flag(name if value else f"no_{name}") if isinstance(value, bool) else f"{flag(name)} {value}"
                for name, value in adapted.items()
            )
            notice(f"To suit these flags, the preset changes its defaults to {changes}.")
            config = config.replace(**adapted)
    for message in ignored:
        notice(message)
    return config, launch


def parse_overrides(command: str, defaults: S, flags: Flags, description: str) -> dict[str, Any]:
    """The settings that a command line gives, by name. The others come from the checkpoint."""
    description += "\n\nThe task's settings are the checkpoint's, whatever the defaults below say; flags override them."
    values = apply_flags(defaults, flags, f"python -m {command}", description).flat()
    return {name: values[name] for name in flags}


def evaluate_command(project: str, defaults: Settings, argv: Sequence[str] | None, description: str) -> None:
    with reporting_errors():
        print_evaluation(project, parse_overrides(f"{project}.evaluate", defaults, arguments(argv), description))


def print_evaluation(project: str, settings: Mapping[str, Any]) -> None:
    """The project's `evaluation` module is imported only now, when the flags are known to be good."""
    with quiet_stdout():
        report = importlib.import_module(f"{project}.evaluation").evaluate(**settings)
    print(report.text(as_json=settings.get("json", False)))


def list_commands(project: str, commands: Mapping[str, str]) -> None:
    width = max(map(len, commands))
    for name, purpose in commands.items():
        print(f"python -m {project}.{name:<{width}}  {purpose}")


def _read_settings(path: Path, project: str) -> dict[str, Any]:
    path = path / "config.json" if path.is_dir() else path
    try:
        # From bytes, so that any of JSON's encodings is recognised, with or without a BOM.
        content = migrate(path, json.loads(path.read_bytes()), RUN_MIGRATIONS, project)
        return flatten(content.get("settings", content))
    except UserError:
        raise
    except (OSError, ValueError, AttributeError, TypeError) as error:
        raise UserError(f"cannot read settings from {path} ({error}); name a run or its config.json") from error
