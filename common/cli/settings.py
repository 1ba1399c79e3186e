"""Typed, validated settings that convert to and from plain data."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from common.errors import UserError


@dataclass(frozen=True)
class Bounds:
    """The range of a numeric setting, attached to its type with `Annotated`."""

    low: float
    high: float = math.inf
    exclude_low: bool = False

    def admits(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.exclude_low and value == self.low)

    def __str__(self) -> str:
        start = f"{'above' if self.exclude_low else 'at least'} {self.low:g}"
        return start if self.high == math.inf else f"{start} and at most {self.high:g}"


Count = Annotated[int, Bounds(0)]
PositiveCount = Annotated[int, Bounds(1)]
NonNegative = Annotated[float, Bounds(0)]
Positive = Annotated[float, Bounds(0, exclude_low=True)]
Share = Annotated[float, Bounds(0, 1)]
PositiveShare = Annotated[float, Bounds(0, 1, exclude_low=True)]


@dataclass(frozen=True)
class Settings:
    """A frozen dataclass whose fields are checked against their annotations.

    Settings nest in groups, but a field's name is unique in the whole tree, since it is also its flag.
    """

    def __post_init__(self) -> None:
        for name, hint in self._annotations().items():
            object.__setattr__(self, name, _checked(flag(name), getattr(self, name), hint))
        self.check()

    @classmethod
    @functools.cache
    def _annotations(cls) -> dict[str, Any]:
        return typing.get_type_hints(cls, include_extras=True)

    def check(self) -> None:
        """Raise `UserError` if the fields contradict each other."""

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def flat(self) -> dict[str, Any]:
        """Every field of every group, by name."""
        values: dict[str, Any] = {}
        for name in self._annotations():
            value = getattr(self, name)
            values |= value.flat() if isinstance(value, Settings) else {name: value}
        return values

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, in whichever group they are."""
        if unknown := sorted(changes.keys() - self.flat().keys()):
            raise UserError(f"there is no setting called {', '.join(unknown)}; --help lists the settings")
        fields = {}
        for name in self._annotations():
            value = getattr(self, name)
            if isinstance(value, Settings):
                fields[name] = value.replace(**{key: changes[key] for key in changes.keys() & value.flat().keys()})
            else:
                fields[name] = changes.get(name, value)
        return type(self)(**fields)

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


def _checked(label: str, value: Any, hint: Any) -> Any:
    """`value` as the plain Python type that `hint` asks for."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        value = _checked(label, value, args[0])
        for bounds in args[1:]:
            if isinstance(bounds, Bounds) and not bounds.admits(value):
                raise UserError(f"{label} is {value}; it must be {bounds}")
        return value
    if origin in (typing.Union, types.UnionType):
        return None if value is None else _checked(label, value, args[0])
    if origin is Literal:
        if value not in args:
            raise UserError(f"{label} is {value!r}; choose one of {', '.join(map(str, args))}")
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple) or (args[-1] is not ... and len(value) != len(args)):
            raise UserError(f"{label} is {value!r}; give {'a list of' if args[-1] is ... else len(args)} values")
        hints = args[:1] * len(value) if args[-1] is ... else args
        return tuple(_checked(label, item, item_hint) for item, item_hint in zip(value, hints, strict=True))
    return _checked_scalar(label, value, hint)


def _checked_scalar(label: str, value: Any, kind: type) -> Any:
    if hasattr(value, "__fspath__"):
        value = str(value)
    elif hasattr(value, "item"):
        value = value.item()
    if kind in (int, float):
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or kind(value) != value:
            raise UserError(f"{label} is {value!r}; give a {'whole' if kind is int else 'finite'} number")
        return kind(value)
    if not isinstance(value, kind):
        raise UserError(f"{label} is {value!r}; give a value of type {kind.__name__}")
    return value
