"""Opening a mesh file, and the buffers, materials and images that it names."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import charset_normalizer
from PIL import Image

from common.errors import UserError
from common.geometry.model import MAX_MESH_BYTES

# Google Scanned Objects keep their textures in the last of these, and do not say so.
_SIDE_FOLDERS = (".", "textures", "../textures", "../materials/textures")


def check_size(path: Path) -> None:
    """Refuse a file that is past the size limit, without reading it."""
    if path.is_file() and path.stat().st_size > MAX_MESH_BYTES:
        raise UserError(f"{path} is larger than {MAX_MESH_BYTES // 10**6} MB; decimate it")


def read_bytes(path: Path) -> bytes:
    try:
        check_size(path)
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read the mesh {path} ({error.strerror}); check the path") from error
    if content.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer and not the mesh; run `git lfs pull`")
    return content


def decode(content: bytes) -> str:
    """Decode the text of a mesh. Only names and comments are ever beyond ASCII, so a few encodings cover all files."""
    encodings = ["ascii", "utf_8", "utf_16", "latin_1"]
    return str(charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1e9).best())


def find_side_file(folder: Path, name: str) -> Path | None:
    """Find a file that a model names, perhaps by a Windows path, in the wrong case, or by where its author had it."""
    stated = PurePosixPath(name.strip().strip('"').replace("\\", "/"))
    return first_file([folder / stated, *(folder / side / stated.name for side in _SIDE_FOLDERS)])


def first_file(paths: Iterable[Path]) -> Path | None:
    """The first that is there, in any letter case, which a model made on Windows or macOS can get wrong."""
    for path in paths:
        try:
            if path.is_file():
                return path
            for sibling in sorted(path.parent.iterdir()):
                if sibling.name.casefold() == path.name.casefold() and sibling.is_file():
                    return sibling
        except (OSError, ValueError):
            continue
    return None


def open_image(source: Path | bytes | None) -> Image.Image | None:
    """An image whose pixels are not decoded yet, or None if it is missing or unreadable: the shape is still of use."""
    if source is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(io.BytesIO(source if isinstance(source, bytes) else read_bytes(source)))
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
