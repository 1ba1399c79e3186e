"""Finding a variant, such as a task, an arrangement or a discriminator, by its name."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from common.errors import UserError

T = TypeVar("T")
V = TypeVar("V")


class Registry(Generic[T]):
    """The variants of one kind. Every module of `package` is imported on first use, so a new file there is found.

    A variant in a user's module is named `MODULE:NAME`, as Gymnasium names envs, and that imports the module.
    """

    def __init__(self, kind: str, package: str) -> None:
        self._kind, self._package = kind, package
        self._variants: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[V], V]:
        """Decorate a class or a function, to make it the variant of that name."""

        def add(variant: V) -> V:
            taken = self._variants.get(name, variant)
            # A notebook cell that runs twice defines the same thing again.
            if _definition(taken) != _definition(variant):
                raise UserError(f"{_definition(taken)} is already the {self._kind} {name!r}; choose another name")
            self._variants[name] = variant
            return variant

        return add

    def names(self) -> list[str]:
        for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        return sorted(self._variants)

    def __getitem__(self, reference: str) -> T:
        """The variant called `NAME` or `MODULE:NAME`. Pass a reference from a stored file through `bare_name` first."""
        module, _, name = reference.rpartition(":")
        if name not in self._variants:
            self.names()
        if module:
            self._import(module)
        if name not in self._variants:
            raise UserError(
                f"there is no {self._kind} called {name!r}; choose one of {', '.join(self.names())}, "
                f"or give MODULE:{name} for one that your own module registers"
            )
        return self._variants[name]

    def reference(self, name: str) -> str:
        """The reference by which another process, which has not imported the user's module, finds this variant."""
        module = self[name].__module__
        is_script = module in ("__main__", "__mp_main__") or module not in sys.modules or module.startswith("<")
        return bare_name(name) if is_script or module.startswith(f"{self._package}.") else f"{module}:{bare_name(name)}"

    def _import(self, module: str) -> None:
        try:
            importlib.import_module(module)
        except (ModuleNotFoundError, TypeError) as error:
            raise UserError(
                f"cannot import {module}, which should register the {self._kind} ({error}); "
                "name it as Python's import does, from the working folder"
            ) from error


def bare_name(reference: str) -> str:
    """`NAME` without its `MODULE:`, so that a checkpoint from a stranger cannot make us import code."""
    return reference.rpartition(":")[2]


def _definition(variant: Any) -> str:
    return f"{variant.__module__.replace('__mp_main__', '__main__')}.{variant.__qualname__}"
