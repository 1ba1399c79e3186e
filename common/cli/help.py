"""What each setting means and takes, read from its dataclass, for `--help` and for the manual."""

import argparse
import ast
import dataclasses
import inspect
import itertools
import textwrap
import typing
from collections.abc import Iterator
from types import UnionType
from typing import Any, NamedTuple

from common.cli.settings import Settings, flag

_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤"}
_TYPE_NAMES = {bool: "switch", str: "text"}


class Setting(NamedTuple):
    name: str
    takes: str
    """Its type and limits, or its choices."""
    meaning: str


class Group(NamedTuple):
    title: str
    settings: list[Setting]


def groups_of(settings: Settings) -> Iterator[Group]:
    """The settings that `settings` holds itself, and then those of each group inside it."""
    nested = {name: value for name, value in vars(settings).items() if isinstance(value, Settings)}
    classes = [_syntax(owner) for owner in reversed(type(settings).__mro__) if issubclass(owner, Settings)]
    meanings = {name: text for node in classes for name, text in _field_docstrings(node)}
    hints = settings.hints()
    names = [field.name for field in dataclasses.fields(settings) if field.name not in nested]
    if names:
        title = (ast.get_docstring(classes[-1]) or "Other settings").splitlines()[0].rstrip(".")
        yield Group(title, [Setting(name, _takes(hints[name]), meanings.get(name, "")) for name in names])
    for group in nested.values():
        yield from groups_of(group)


def print_help(defaults: Settings, program: str, description: str) -> None:
    """The command's `main_flags` come first, and all others follow under the headings of their groups."""
    groups, values = list(groups_of(defaults)), defaults.flat()
    by_name = {setting.name: setting for group in groups for setting in group.settings}
    sections = [Group("Main flags", [by_name[name] for name in defaults.main_flags])]
    for title, settings in groups:
        sections.append(Group(title, [setting for setting in settings if setting.name not in defaults.main_flags]))
    parser = argparse.ArgumentParser(
        usage=f"{program} [--flag value ...]",
        description="\n\n".join(textwrap.fill(paragraph, 100) for paragraph in description.split("\n\n")),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    for title, settings in sections:
        section = parser.add_argument_group(title)
        for name, takes, meaning in settings:
            value = values[name]
            shown = " ".join(map(str, value)) if isinstance(value, tuple) else "" if value is None else str(value)
            if takes == "switch":
                section.add_argument(
                    flag(name), flag(f"no_{name}"), action="store_true", help=_line(meaning, "on" if value else "off")
                )
            else:
                section.add_argument(flag(name), metavar=f"<{takes}>", help=_line(meaning, shown))
    parser.print_help()


def _line(meaning: str, default: str) -> str:
    # argparse would read a percent sign as a format.
    return (f"{meaning} Default: {default}." if default else meaning).replace("%", "%%")


def _syntax(owner: type) -> ast.ClassDef:
    return typing.cast(ast.ClassDef, ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0])


def _field_docstrings(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for field, after in itertools.pairwise(node.body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield ast.unparse(field.target), " ".join(ast.literal_eval(after.value).split())


def _takes(hint: Any) -> str:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        limits = [limit for field in parts[1:] for limit in getattr(field, "metadata", ())]
        values = {sign: getattr(limit, key) for limit in limits for key, sign in _BOUNDS.items() if hasattr(limit, key)}
        bounds = [f"{sign} {value:,}" for sign, value in values.items()]
        return f"{_takes(parts[0])} {', '.join(bounds)}".strip()
    if origin is typing.Literal:
        return ", ".join(map(str, parts))
    if origin in (typing.Union, UnionType):
        return " or ".join(_takes(part) for part in parts if part is not type(None))
    if origin is tuple:
        return f"{'any number' if parts[-1] is ... else len(parts)} of {_takes(parts[0])}"
    return _TYPE_NAMES.get(hint, hint.__name__)
