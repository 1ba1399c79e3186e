"""Write api.md and settings.md from the code: `python docs/reference.py`. A test holds them up to date."""

import ast
import dataclasses
import importlib
import inspect
import itertools
import re
import textwrap
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Any

from common.cli.settings import Settings, flag

PUBLIC = {
    "PPO on any env": "common:Agent",
    "stack_cube": "stack_cube:load_policy stack_cube.policy:Policy stack_cube.training:train "
    "stack_cube.evaluation:evaluate stack_cube.env:StackCubeEnv stack_cube.deployment:Controller",
    "tactile_explorer": "tactile_explorer:load_policy tactile_explorer.policy:Policy tactile_explorer.cotraining:train "
    "tactile_explorer.evaluation:evaluate tactile_explorer.recordings:classify tactile_explorer.robot:Identifier "
    "tactile_explorer.robot:Answer tactile_explorer.robot:Pose tactile_explorer.env:TactileExplorerEnv",
    "cluttergen": "cluttergen:load_policy cluttergen.policy:Policy cluttergen:load_scene cluttergen.training:train "
    "cluttergen.evaluation:evaluate cluttergen.generation:generate cluttergen.generation:render "
    "cluttergen:load_maniskill_scene cluttergen.env:ClutterEnv",
    "PPO": "common.ppo:PPO common.rollout:Collector common.rollout:Rollout common.optimizer:Optimizer "
    "common.supervised:fit common.evaluation:run_episodes common.evaluation:Report",
    "Models": "common.model:ActorCritic common.model:SeparateActorCritic common.model:RecurrentActorCritic "
    "common.model:Memory common.model:Prediction common.model:mlp "
    "common.normalizer:Normalizer common.distributions:Distribution common.distributions:Categorical "
    "common.distributions:SquashedGaussian common.distributions:Beta common.distributions:TruncatedNormal "
    "common.distributions:Gaussian common.distributions:MultiCategorical common.distributions:Product",
    "Vector envs": "common.envs.base:VecEnv common.envs.base:Step common.envs.base:Wrapper "
    "common.envs.gymnasium:GymnasiumEnvs common.envs.gymnasium:GymnasiumVectorEnv common.envs.maniskill:ManiSkillEnv "
    "common.envs.sb3:FromSB3 common.envs.sb3:ToSB3 common.envs.parallel:spread",
    "Runs": "common.run:Run common.config:Launch common.checkpoint:load_checkpoint common.checkpoint:Checkpoint "
    "common.errors:UserError common.ranks:is_main_process common.ranks:gather",
}
COMMANDS = {
    "stack_cube": {"evaluate": "EvaluateConfig", "export": "ExportConfig", "deploy": "DeployConfig"},
    "tactile_explorer": {"evaluate": "EvaluateConfig", "classify": "ClassifyConfig"},
    "cluttergen": {"evaluate": "EvaluateConfig", "generate": "GenerateConfig", "render": "RenderConfig"},
    "common": {"evaluate": "EvaluateConfig"},
}
"""The settings of each project's commands other than `train`."""

_API_HEAD = """# Python API

Generated from the code by `docs/reference.py`. These names [stay compatible](contributing.md#what-stays-compatible).
Each project's `config` module has the presets `FAST` and `PAPER`, whose `replace(name=value)` makes a config for
`train`. Those names, the fields of `common.config.PPOConfig`, and every `**settings` are the [settings](settings.md).
"""
_SETTINGS_HEAD = """# Settings

Generated from the code by `docs/reference.py`. In Python, `--num-envs 8` is `num_envs=8`. A preset may change a default
to suit your other flags, and then says so. Commands that open a checkpoint take its task, whatever the default here.
"""
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤"}


def api_page() -> str:
    blocks = [_API_HEAD]
    for title, names in PUBLIC.items():
        blocks.append(f"## {title}\n")
        for module, name in (entry.split(":") for entry in names.split()):
            blocks += [f"### `{module}.{name}`\n", *_describe(getattr(importlib.import_module(module), name))]
    return "\n".join(blocks)


def settings_page() -> str:
    blocks = [_SETTINGS_HEAD]
    for project, commands in COMMANDS.items():
        config = importlib.import_module("common.agent.config" if project == "common" else f"{project}.config")
        presets = {"Default": config.DEFAULTS} if project == "common" else config.PRESETS
        defaults = {command: {"Default": getattr(config, name)()} for command, name in commands.items()}
        seen: set[type] = set()
        for command, columns in ({"train": presets} | defaults).items():
            blocks += [f"## `{project}.{command}`\n", *_tables(columns, seen)]
    return "\n".join(blocks)


def _describe(thing: Any) -> Iterator[str]:
    """A function's or a class's signature and docstring, then the class's own fields and documented methods."""
    node = _syntax(thing)
    constructors = [part for part in node.body if isinstance(part, ast.FunctionDef) and part.name == "__init__"]
    for function in constructors if isinstance(node, ast.ClassDef) else [node]:
        yield f"```\n{textwrap.fill(node.name + _signature(function), 120, subsequent_indent='    ')}\n```\n"
    if docstring := ast.get_docstring(node):
        yield docstring + "\n"
    if isinstance(node, ast.ClassDef):
        members = {f"{name}: {hint}": text for name, (hint, text) in _fields(thing).items()}
        for part in node.body:
            if not isinstance(part, ast.FunctionDef) or re.match("_(?!_call__)", part.name):
                continue
            if text := ast.get_docstring(part):
                is_property = isinstance(inspect.getattr_static(thing, part.name), property)
                members[part.name + ("" if is_property else _signature(part))] = text
        if members:
            yield "Members:\n"
            yield "".join(f"- `{name}`: {_one_line(text)}".rstrip(": ") + "\n" for name, text in members.items())


def _signature(function: ast.FunctionDef) -> str:
    returns = ast.unparse(function.returns).strip("'") if function.returns else "None"
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args))
    arguments = re.sub(r"(: [^=]+)=", r"\1 = ", arguments)
    return f"({arguments})" + f" -> {returns}" * (returns != "None")


def _syntax(thing: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _fields(owner: type) -> dict[str, tuple[str, str]]:
    """The annotation and the docstring of each public field that a class declares."""
    fields = {}
    for field, after in itertools.pairwise([*_syntax(owner).body, None]):
        if isinstance(field, ast.AnnAssign) and not (name := ast.unparse(field.target)).startswith("_"):
            docstring = ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
            fields[name] = ast.unparse(field.annotation), docstring
    return fields


def _tables(columns: Mapping[str, Settings], seen: set[type]) -> Iterator[str]:
    """A table for each group of settings, with a column of defaults for each entry of `columns`."""
    group = next(iter(columns.values()))
    nested = [name for name, value in vars(group).items() if isinstance(value, Settings)]
    owners = [owner for owner in reversed(type(group).__mro__) if issubclass(owner, Settings)]
    hints, rows = group.hints(), []
    meanings = {name: text for owner in owners for name, (_, text) in _fields(owner).items()}
    for name in (field.name for field in dataclasses.fields(group) if field.name not in nested):
        defaults = (f"`{getattr(column, name)}`" for column in columns.values())
        rows.append([f"`{flag(name)}`", _allowed(hints[name]), *defaults, _one_line(meanings[name])])
    title = f"**{ast.get_docstring(_syntax(type(group))) or 'Its own settings.'}**"
    if rows and type(group) in seen:
        yield f"{title} As above.\n"
    elif rows:
        seen.add(type(group))
        lines = [["Flag", "Takes", *columns, "Meaning"], ["---"] * (3 + len(columns)), *rows]
        yield f"{title}\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    for name in nested:
        yield from _tables({label: getattr(column, name) for label, column in columns.items()}, seen)


def _allowed(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        limits = [limit for field in parts[1:] for limit in field.metadata]
        values = {sign: getattr(limit, key) for limit in limits for key, sign in _BOUNDS.items() if hasattr(limit, key)}
        bounds = [f"{sign} {value:,}" for sign, value in values.items()]
        return f"{_allowed(parts[0])} {', '.join(bounds)}".strip()
    if origin is typing.Literal:
        return ", ".join(f"`{choice}`" for choice in parts)
    if origin in (typing.Union, UnionType):
        return " or ".join(_allowed(part) for part in parts if part is not type(None))
    if origin is tuple:
        return f"{'any number' if parts[-1] is ... else len(parts)} of {_allowed(parts[0])}"
    return {bool: "switch", str: "text"}.get(hint, hint.__name__)


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


PAGES = {"api.md": api_page, "settings.md": settings_page}

if __name__ == "__main__":
    for page, write in PAGES.items():
        Path(__file__).with_name(page).write_text(write(), encoding="utf-8")
