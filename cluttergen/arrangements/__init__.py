"""The ways to arrange objects, which `--arrangement` names. A new one is a new module here, or one of the user's."""

from cluttergen.arrangements.base import ARRANGEMENTS, Arrangement, register

__all__ = ["ARRANGEMENTS", "Arrangement", "register"]
