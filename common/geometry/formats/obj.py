"""Wavefront OBJ and its MTL files."""

import functools
import re
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from common.errors import notice
from common.geometry.mesh_files import decode, find_side_file, open_image, read_bytes
from common.geometry.model import CUT_SHORT, Material, MeshError, Model, Surface, check_counts, make_piece
from common.geometry.polygons import triangulate

_MAP_OPTIONS = re.compile(r"^(-(imfchan +\w|\w+( +(on|off|[-+]?[\d.]+))+) +)*")


class _Statements:
    """The lines of an OBJ file, sorted by kind, with their numbers still as text."""

    def __init__(self, text: str) -> None:
        self.rows: dict[str, list[str]] = {"v": [], "vt": [], "f": [], "mtllib": []}
        self.material_ids = {"": 0}
        self.last_element = ""
        vertices, uvs, faces, libraries = self.rows.values()
        contexts, piece, material = array("i"), 0, 0
        for line in text.split("\n"):
            keyword, _, rest = line.strip().partition(" ")
            if keyword == "v":
                vertices.append(rest)
            elif keyword == "vt":
                uvs.append(rest)
            elif keyword == "f":
                faces.append(rest.partition("#")[0])
                contexts.extend((len(vertices), len(uvs), piece, material))
            elif keyword in ("o", "g"):
                piece += 1
            elif keyword == "usemtl":
                material = self.material_ids.setdefault(rest.strip(), len(self.material_ids))
            elif keyword == "mtllib":
                libraries.append(rest)
            if keyword in ("v", "f", "l", "p"):
                self.last_element = keyword
        self.contexts = np.reshape(contexts, (-1, 4))
        """For each face: how many vertices and UVs precede it, its piece, and its material."""


def read(path: Path, content: bytes) -> Model:
    """Read one piece for each `o` and `g`, as PyBullet does."""
    check_counts(content.count(b"\nf ") or content.count(b"\rf "))
    text = _plain_lines(content)
    statements = _Statements(text)
    rows, contexts = statements.rows, statements.contexts
    if not rows["f"] or not rows["v"]:
        return Model([])
    vertices, uvs = _numbers(rows["v"], 3), _numbers(rows["vt"], 2, pad=" 0")
    has_colours = len(rows["v"][0].partition("#")[0].split()) >= 6
    colours = _numbers(rows["v"], 6, pad=" 1 1 1")[:, 3:] if has_colours else np.zeros(0)
    colours = colours / 255 if colours.max(initial=0) > 1 else colours
    sizes = np.array([len(face.split()) for face in rows["f"]])
    if sizes[-1] < 3:
        raise MeshError(CUT_SHORT)
    stated = _corners(rows["f"])
    # An index counts from 1, or if negative back from the face's own line.
    corners, uv_rows = np.where(stated < 0, stated + np.repeat(contexts[:, :2], sizes, axis=0), stated - 1).T
    if not 0 <= corners.min() <= corners.max() < len(vertices):
        raise MeshError("has a face with a vertex that is not there, so it may be cut short; export it again")

    defined = _materials(path, rows["mtllib"])
    image, materials = functools.cache(open_image), list[Material | None]()
    for name in statements.material_ids:
        look = defined.get(name) or defined.get(_without_comment(name))
        if look and "baseColorTexture" in look:
            look = look | {"baseColorTexture": image(look["baseColorTexture"])}
        materials.append(Material(**look) if look else None)
    triangles, polygons = triangulate(vertices, corners, sizes)
    keys = contexts[polygons, 2].astype(np.int64) * len(materials) + contexts[polygons, 3]
    order = np.argsort(keys, kind="stable")
    groups, starts = np.unique(keys[order], return_index=True)
    surfaces = defaultdict(list)
    for key, chosen in zip(groups, np.split(triangles[order], starts[1:]), strict=True):
        uv = (uvs, uv_rows[chosen].clip(0)) if 0 <= uv_rows[chosen].max() < len(uvs) else None
        colour = (colours, corners[chosen]) if has_colours else None
        piece, material = divmod(key, len(materials))
        surfaces[piece].append(Surface.from_corners((vertices, corners[chosen]), uv, colour, materials[material]))
    _check_ending(path, text, statements, corners, sizes)
    # Last first, since stored scene folders know a pool by its vertices in that order.
    return Model([make_piece(group) for group in reversed(surfaces.values())])


def side_files(path: Path, content: bytes) -> list[Path | None]:
    lines = re.findall(r"\n *mtllib (.*)", "\n" + _plain_lines(content))
    return [*_libraries(path, lines), *(look.get("baseColorTexture") for look in _materials(path, lines).values())]


def _plain_lines(content: bytes) -> str:
    """The text with spaces for tabs, and each statement on one line."""
    text = decode(content).replace("\r\n", "\n").replace("\r", "\n").replace("\t", " ").rstrip("\0\x1a")
    # A comment that ends in a backslash, as a Windows folder does, is not continued.
    return re.sub(r"\\ *\n", " ", re.sub(r"#.*\\ *\n", "\n", text)) if "\\" in text else text


def _numbers(rows: list[str], width: int, pad: str = "") -> np.ndarray:
    """The first numbers [rows, width] of each row. `pad` stands for those that may be left out."""
    if not rows:
        return np.zeros((0, width))
    # OBJ has no other use for a comma, which exporters write for the point in some locales.
    lines = (row.partition("#")[0].replace(",", ".") + pad or "none" for row in rows)
    try:
        return np.loadtxt(lines, usecols=range(width), ndmin=2)
    except ValueError as error:
        raise MeshError("has a vertex that lacks a number, so it may be cut short; export it again") from error


def _corners(faces: list[str]) -> np.ndarray:
    """The vertex and UV index [corners, 2] of each `v`, `v/vt`, `v//vn` or `v/vt/vn`, with 0 for no UV."""
    text = f" {' '.join(faces)} ".replace("//", "/0/").replace("/ ", " ")
    numbers = np.fromstring(text.replace("/", " ") + "0", np.int64, sep=" ")
    characters = np.frombuffer(text.encode(), np.uint8)
    is_gap = (characters == ord(" ")) | (characters == ord("/"))
    follows_slash = np.append(characters[:-1][is_gap[:-1] & ~is_gap[1:]] == ord("/"), False)
    firsts = np.flatnonzero(~follows_slash)[:-1]
    return np.column_stack([numbers[firsts], numbers[firsts + 1] * follows_slash[firsts + 1]])


def _without_comment(text: str) -> str:
    """A name may hold a `#`, as 3ds Max's "Material #25" does, so a comment after one needs a space on each side."""
    return text.partition(" # ")[0].strip()


def _libraries(path: Path, lines: list[str]) -> list[Path]:
    """The MTL files that are there. A line names one whose name may have spaces, or else several."""
    found: list[Path | None] = []
    for line in dict.fromkeys(lines):
        whole = find_side_file(path.parent, _without_comment(line))
        found += [whole] if whole else [find_side_file(path.parent, name) for name in line.split()]
    return list(dict.fromkeys(filter(None, found)))


def _materials(path: Path, lines: list[str]) -> dict[str, dict[str, Any]]:
    """The arguments of each `Material`, with its texture as a path."""
    materials = {}
    for library in _libraries(path, lines):
        for block in re.split(r"(?m)^ *newmtl ", _plain_lines(read_bytes(library)))[1:]:
            name, *rest = map(_without_comment, block.split("\n"))
            stated = {key.lower(): value.strip() for key, _, value in (line.partition(" ") for line in rest)}
            texture = _MAP_OPTIONS.sub("", stated.get("map_kd", ""))
            colour, alpha = (
                re.findall(r"\d*\.?\d+(?:e-?\d+)?", stated.get(key, "").replace(",", ".")) for key in ("kd", "d")
            )
            # Maya writes black under a texture, and means the texture alone.
            has_colour = bool(colour) and (not texture or any(map(float, colour)))
            look = materials[name] = dict[str, Any](name=name, alpha=float(alpha[0]) if alpha else 1.0)
            if has_colour:
                look["colour"] = np.resize(np.array(colour, float), 3)
            if texture:
                look["baseColorTexture"] = find_side_file(library.parent, texture)
    return materials


def _check_ending(path: Path, text: str, statements: _Statements, corners: np.ndarray, sizes: np.ndarray) -> None:
    """Refuse a file that stops within a line, with signs of more to come. OBJ has no end mark or counts to check."""
    unused = np.bincount(corners, minlength=len(statements.rows["v"])) == 0
    unfinished = text[text.rfind("\n") + 1 :].split()
    if statements.last_element == "v" and unused[-1]:
        if unfinished[:1] in (["v"], ["vt"], ["vn"]):
            raise MeshError(CUT_SHORT)
        notice(f"Warning: {path} ends with vertices that no face uses, so it may be cut short.")
    elif unfinished[:1] == ["f"] and "#" not in "".join(unfinished):
        # Some exporters write no last newline, and some scans have a few stray vertices.
        forms = {(corner.count("/"), corner.endswith("/")) for corner in unfinished[1:]}
        polygons = np.repeat(np.arange(len(sizes)), sizes)
        touching = polygons[: -sizes[-1]][np.isin(corners[: -sizes[-1]], corners[-sizes[-1] : -1])]
        neighbours = [str(index + 1) for index in corners[np.isin(polygons, touching)]]
        last = unfinished[-1]
        lacks_digits = last not in neighbours and any(neighbour.startswith(last) for neighbour in neighbours)
        if len(forms) > 1 or lacks_digits or (unused.mean() > 0.01 and _is_open(corners, sizes)):
            raise MeshError(CUT_SHORT)


def _is_open(corners: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether an edge of the last polygon belongs to no other."""
    polygons = np.repeat(np.arange(len(sizes)), sizes)
    around = [set(polygons[corners == corner]) for corner in corners[-sizes[-1] :]]
    return any(len(first & second) < 2 for first, second in zip(around, [*around[1:], around[0]], strict=True))
