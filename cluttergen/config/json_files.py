"""Validating the JSON files that users write or edit: scene files, label.json and a dataset's files."""

import difflib
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from common.errors import UserError
from common.storage.migrations import Migration, migrate

T = TypeVar("T")

_adapter = functools.cache(TypeAdapter)


def read_json(path: Path, kind: type[T], migrations: Sequence[Migration] = (), text: bytes | None = None) -> T:
    """Read a file as a `kind`, or say which key is wrong. `text` stands for a file that is not written yet."""
    try:
        content = json.loads(text or path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"cannot read {path} ({error}); name a JSON file, or correct this one") from error
    if migrations and isinstance(content, dict):
        content = migrate(path, content, migrations)
    try:
        return _adapter(kind).validate_python(content)  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<")) or "the content"
        cause = problem["msg"].removeprefix("Value error, ")
        fault = "is missing" if problem["type"] == "missing" else f"is wrong ({cause})"
        raise UserError(f"in {path}, {key} {fault}; correct it") from None


class JsonModel(BaseModel):
    """An unknown key is refused if it looks like a misspelt one, so that no value is silently left at its default."""

    model_config = ConfigDict(allow_inf_nan=False)
    allows_other_data: ClassVar[bool] = True
    """If not, an unknown key may hold only text, since a number such as a `mass` or an `rpy` would have no effect."""

    @classmethod
    def read(cls, path: Path, migrations: Sequence[Migration] = (), text: bytes | None = None) -> Self:
        return read_json(path, cls, migrations, text)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, content: Any) -> Any:
        known = {(field.alias or name).casefold(): field.alias or name for name, field in cls.model_fields.items()}
        for key, value in content.items() if isinstance(content, dict) else ():
            if key in known.values() or key.startswith("_"):
                continue
            close = difflib.get_close_matches(key.casefold(), known, 1, cutoff=0.8)
            if close := close or [name for name in known if len(key) > 3 and key.casefold()[:-1] in name]:
                raise ValueError(f"it has the unknown key {key!r}: write {known[close[0]]!r}, or '_{key}' for a note")
            if not cls.allows_other_data and not isinstance(value, str):
                raise ValueError(f"{key!r} is none of its keys, {', '.join(known.values())}: write '_{key}' for a note")
        return content
