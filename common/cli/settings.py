"""Typed settings, validated by pydantic, that convert to and from plain data."""

import dataclasses
import difflib
import functools
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from common.errors import UserError
from common.storage.files import user_path

Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]

_RULES = {
    "greater_than_equal": "it must be at least {ge:g}",
    "greater_than": "it must be above {gt:g}",
    "less_than_equal": "it must be at most {le:g}",
    "missing": "give more values",
}


@dataclass(frozen=True)
class Settings:
    """A frozen dataclass whose fields are checked against their annotations.

    Settings nest in groups, but a field's name is unique in the whole tree, since it is also its flag.
    """

    main_flags: ClassVar[tuple[str, ...]] = ()
    """The settings that most people need, which a command's `--help` shows first."""

    def __post_init__(self) -> None:
        for name, hint in self._annotations().items():
            if not isinstance(value := getattr(self, name), Settings):
                object.__setattr__(self, name, validated(flag(name), value, hint))
        self.check()

    @classmethod
    @functools.cache
    def _annotations(cls) -> dict[str, Any]:
        hints = typing.get_type_hints(cls, include_extras=True)
        return {field.name: hints[field.name] for field in dataclasses.fields(cls)}

    def check(self) -> None:
        """Raise `UserError` if the fields contradict each other."""

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def flat(self) -> dict[str, Any]:
        """Every field of every group, by name."""
        values: dict[str, Any] = {}
        for name, value in vars(self).items():
            values |= value.flat() if isinstance(value, Settings) else {name: value}
        return values

    def hints(self) -> dict[str, Any]:
        """The type of every field of every group, by name."""
        groups = [group.hints() for group in vars(self).values() if isinstance(group, Settings)]
        return functools.reduce(dict.__or__, groups, self._annotations())

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, in whichever group they are."""
        for name in sorted(changes.keys() - self.flat().keys()):
            guesses = [f"did you mean {flag(guess)}?" for guess in difflib.get_close_matches(name, self.flat(), 1)]
            raise UserError(f"there is no setting called {flag(name)}; {''.join(guesses) or '--help lists them'}")
        fields = {
            name: group.replace(**{key: changes[key] for key in changes.keys() & group.flat().keys()})
            for name, group in vars(self).items()
            if isinstance(group, Settings)
        }
        return dataclasses.replace(self, **{name: changes[name] for name in changes.keys() & vars(self)} | fields)

    def updated(self, data: Mapping[str, Any]) -> Self:
        """A copy with the values in `data`, which may be partial, and flat or grouped as by `to_dict`."""
        return self.replace(**flatten(data))


def flatten(data: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in data.items():
        values |= flatten(value) if isinstance(value, Mapping) else {name: value}
    return values


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def validated(label: str, value: Any, hint: Any) -> Any:
    """Convert `value`, which may be a command line's word, to the plain Python type that `hint` asks for."""
    value = value.tolist() if hasattr(value, "tolist") else str(value) if isinstance(value, os.PathLike) else value
    try:
        return _with_home_folder(_adapter(hint).validate_python(value))
    except ValidationError as error:
        problem = error.errors()[0]
        rule = _RULES.get(problem["type"], "").format(**problem.get("ctx", {})) or problem["msg"].lower()
        raise UserError(f"{label} is {value}; {rule}") from None


def _with_home_folder(value: Any) -> Any:
    """Expand `~` in a path, which a shell leaves alone in `--out=~/x`, and which Python always does."""
    if isinstance(value, tuple):
        return tuple(map(_with_home_folder, value))
    return str(user_path(value)) if isinstance(value, str) and value.partition("/")[0] == "~" else value


@functools.cache
def _adapter(hint: Any) -> TypeAdapter:
    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True))
