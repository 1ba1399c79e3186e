"""The objects that `--require` puts in every scene."""

import difflib
import re
from collections.abc import Sequence
from pathlib import PurePath

from cluttergen.assets.object_asset import ObjectAsset
from common.errors import UserError


def required_objects(words: Sequence[str], pool: Sequence[ObjectAsset], most: int) -> list[list[int]]:
    """For each object that a scene must have, those of the pool that can be it. A word is NAME or NAME:COUNT."""
    required: list[list[int]] = []
    for word in words:
        name, count = word, "1"
        if ":" in word and not _named(word, pool):
            name, _, count = word.rpartition(":")
        if not re.fullmatch(r"0*[1-9]\d{0,8}", count):
            raise UserError(f"--require {word} has no count of 1 or more after its colon; write it as {name}:2")
        if not (choices := _named(name, pool)):
            names = [item.name for item in pool]
            close = [other for other in names if name.casefold() in other.casefold()]
            close = close or difflib.get_close_matches(name, names)
            cure = f"did you mean {' or '.join(close[:3])}?" if close else f"it has {', '.join(names[:10])}"
            raise UserError(f"--require names {name}, which is no object or folder of the pool; {cure}")
        if len(required) + int(count) > most:
            raise UserError(f"--require asks for more than the {most} objects of a scene; raise --num-objects")
        required += [choices] * int(count)
    return required


def _named(name: str, pool: Sequence[ObjectAsset]) -> list[int]:
    """The object of that name, or else those in a folder of that name."""
    exact = [index for index, item in enumerate(pool) if item.name == name]
    return exact or [index for index, item in enumerate(pool) if _is_in_folder(item, PurePath(name).parts)]


def _is_in_folder(item: ObjectAsset, folder: tuple[str, ...]) -> bool:
    """An object's name has the folders within the pool, and not those above it."""
    parents = PurePath(item.origin.get("path", "")).parent.parts
    has_folder = any(parents[start : start + len(folder)] == folder for start in range(len(parents)))
    return has_folder and f"_{'_'.join(folder)}_" in f"_{item.name}_"
