"""Open what any release stored: checkpoints, run folders, scenes and datasets."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from common.errors import UserError

Migration = Callable[[dict[str, Any]], dict[str, Any]]
"""Turns a file's content into that of the next format. A kind of file lists its migrations, from format 1 on."""


def migrate(path: Path, content: dict[str, Any], migrations: Sequence[Migration], project: str = "") -> dict[str, Any]:
    """Bring the content of a file up to the newest format, in memory. With `project`, refuse another project's file."""
    newest = len(migrations) + 1
    found = content.get("format", newest)
    if not isinstance(found, int | float) or found % 1 != 0 or found < 1:
        raise UserError(f"{path} gives its format as {found!r}; make that a whole number from 1, without quotes")
    if found > newest:
        raise UserError(f"{path} has format {found}, and this version reads {newest}; upgrade tabletop-rl")
    if project and content.get("project", project) != project:
        raise UserError(f"{path} belongs to {content['project']}; use one that {project}.train wrote")
    for migration in migrations[int(found) - 1 :]:
        content = migration(content)
    return content | {"format": newest}
