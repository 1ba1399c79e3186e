"""Turning an argument list into settings, whichever way its flags are spelled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, get_args, get_origin

from common.cli.help import print_help
from common.cli.settings import Settings, flag, validated
from common.errors import UserError

S = TypeVar("S", bound=Settings)

Flags = dict[str, list[str]]
"""The values that follow each flag, by setting name."""


@dataclass(frozen=True)
class Ignored:
    """An old flag that has nothing to do here."""

    why: str


OldFlags = Mapping[str, str | Ignored | Callable[[list[str]], Flags | Ignored]]
"""Old spellings: the setting's new name, or a function from the old flag's values to new flags."""

IGNORED = "-ignored"
"""Under this key, which no flag can have, `read_flags` lists a notice for each old flag that it dropped."""


def read_flags(argv: Sequence[str], old_flags: OldFlags | None = None) -> Flags:
    """Group an argument list by flag. `-` and `_` are the same, and `--no-flag` is `--flag false`."""
    given: list[tuple[str, list[str]]] = []
    for word in argv:
        if word.startswith("--") or word == "-h":
            name, equals, value = ("help" if word == "-h" else word[2:]).partition("=")
            name = name.replace("-", "_")
            given.append((name[3:], ["false"]) if name.startswith("no_") else (name, [value] if equals else []))
        elif given:
            given[-1][1].append(word)
        else:
            raise UserError(f"{word!r} follows no flag; --help lists the flags")
    flags: Flags = {}
    for name, values in given:
        meaning = (old_flags or {}).get(name, name)
        new = {meaning: values} if isinstance(meaning, str) else meaning(values) if callable(meaning) else meaning
        if isinstance(new, Ignored):
            flags.setdefault(IGNORED, []).append(f"{flag(name)} has no effect: {new.why}")
        else:
            flags |= new
    return flags


def switch(on: Mapping[str, str], off: Mapping[str, str] | None = None) -> Callable[[list[str]], Flags]:
    """The meaning of an old switch that became a value of other settings."""

    def translate(values: list[str]) -> Flags:
        is_on = validated("a switch", " ".join(values) or True, bool)
        return {name: [value] for name, value in (on if is_on else off or {}).items()}

    return translate


def optional_target_kl(values: list[str]) -> Flags:
    """The meaning of an old `--target_kl`, which `None` turned off."""
    return {"kl_guard": ["off"]} if values == ["None"] else {"target_kl": values}


def take(flags: Flags, name: str) -> str | None:
    """Remove a flag that has one value, and return that."""
    values = flags.pop(name, None)
    if values is not None and len(values) != 1:
        raise UserError(f"{flag(name)} takes one value")
    return values[0] if values else None


def apply_flags(defaults: S, flags: Flags, program: str, description: str = "") -> S:
    """`defaults` with `flags` applied. With `--help` among them, print the help and exit."""
    if "help" in flags:
        print_help(defaults, program, description)
        raise SystemExit(0)
    hints = defaults.hints()
    return defaults.replace(**{name: _value(name, words, hints.get(name, bool)) for name, words in flags.items()})


def _value(name: str, words: list[str], hint: Any) -> Any:
    """Shape a flag's words as its setting wants them. `Settings` then converts and checks them."""
    if words == ["None"] and type(None) in get_args(hint):
        return None
    if any(get_origin(part) is tuple for part in (hint, *get_args(hint))):
        return words
    return (" ".join(words) or True) if hint is bool else take({name: words}, name)
