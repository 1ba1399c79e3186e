"""What every reader of a stored file checks first."""

from pathlib import Path

from common.errors import UserError


def require_known_format(path: Path, found: object, newest: int) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} gives its format as {found!r}; make that a whole number without quotes")
    if found > newest:
        raise UserError(f"{path} has format {found}, and this version reads {newest}; upgrade tabletop-rl")


def require_project(path: Path, found: str, wanted: str) -> None:
    if found != wanted:
        raise UserError(f"{path} belongs to {found}; use one that {wanted}.train wrote")
