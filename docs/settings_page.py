"""Write settings.md from the code: `python docs/settings_page.py`. A test holds it up to date."""

import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from common.cli.help import groups_of
from common.cli.settings import Settings, flag

COMMANDS = {
    "stack_cube.train": "stack_cube.config:PRESETS",
    "stack_cube.evaluate": "stack_cube.config:EvaluateConfig",
    "stack_cube.export": "stack_cube.config.deployment:ExportConfig",
    "stack_cube.deploy": "stack_cube.config.deployment:DeployConfig",
    "stack_cube.record": "stack_cube.config.deployment:RecordConfig",
    "tactile_explorer.train": "tactile_explorer.config:PRESETS",
    "tactile_explorer.evaluate": "tactile_explorer.config:EvaluateConfig",
    "tactile_explorer.classify": "tactile_explorer.config:ClassifyConfig",
    "tactile_explorer.identify": "tactile_explorer.config:IdentifyConfig",
    "cluttergen.train": "cluttergen.config:PRESETS",
    "cluttergen.evaluate": "cluttergen.config:EvaluateConfig",
    "cluttergen.generate": "cluttergen.config:GenerateConfig",
    "cluttergen.render": "cluttergen.config:RenderConfig",
    "common.train": "common.agent.config:DEFAULTS",
    "common.evaluate": "common.agent.config:EvaluateConfig",
}
"""Where each command's presets, defaults or class of settings is."""

_HEAD = """# Settings

This page lists every flag of every command, and is generated from the code. In Python, write `--num-envs 8` as
`num_envs=8`.

The `fast` and `paper` columns give each preset's default. A preset may change a default to suit your other flags, and
then prints what it changed. A command that opens a checkpoint takes the task's settings from that checkpoint, and not
from the defaults here.
"""


def settings_page() -> str:
    blocks, first_shown_for = [_HEAD], dict[tuple, str]()
    for command, source in COMMANDS.items():
        module, name = source.split(":")
        found = getattr(importlib.import_module(module), name)
        columns = found if isinstance(found, dict) else {"Default": found() if isinstance(found, type) else found}
        blocks.append(f"## `{command}`\n")
        for title, table in _tables(columns):
            key = command.split(".")[0], title, tuple(line.split("|")[1] for line in table.splitlines())
            first = first_shown_for.setdefault(key, command)
            pointer = f"The same flags as for [`{first}`](#{first.replace('.', '')}).\n"
            blocks.append(f"**{title}**\n\n{table if first == command else pointer}")
    return "\n".join(blocks)


def _tables(columns: Mapping[str, Settings]) -> Iterator[tuple[str, str]]:
    """The title and the table of each group of settings, with a column of defaults for each entry of `columns`."""
    defaults = [settings.flat() for settings in columns.values()]
    for title, settings in groups_of(next(iter(columns.values()))):
        rows = [["Flag", "Takes", *columns, "Meaning"], ["---"] * (3 + len(columns))]
        for name, takes, meaning in settings:
            rows.append(
                [f"`{flag(name)}`", takes, *(f"`{own[name]}`" for own in defaults), meaning.replace("|", "\\|")]
            )
        yield title, "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(settings_page(), encoding="utf-8")
