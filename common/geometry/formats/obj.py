"""Wavefront OBJ and its MTL files, through tinyobjloader."""

import functools
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import tinyobjloader
import trimesh

from common.errors import notice
from common.geometry.formats.mtl import MtlMaterial
from common.geometry.mesh_files import decode, find_side_file, open_image, read_bytes
from common.geometry.model import CUT_SHORT, NO_VERTEX, MeshError, Model, Surface, check_counts, make_piece
from common.geometry.polygons import lacks_last_digits, triangulate


def read(path: Path, content: bytes) -> Model:
    """Read one piece for each `o` and `g`, as PyBullet does."""
    check_counts(content.count(b"\nf"), max(content.count(b"\no"), content.count(b"\ng")))
    text = _plain_lines(content)
    libraries = _libraries(path, text)
    reader, stated = _parse(text, libraries)
    meshes = [shape.mesh for shape in reader.GetShapes() if shape.mesh.num_face_vertices]
    if not meshes:
        return Model([])
    corners, uv_rows, sizes, material_ids = (
        np.concatenate(column)
        for column in zip(
            *((m.vertex_indices(), m.texcoord_indices(), m.num_face_vertices, m.material_ids) for m in meshes),
            strict=True,
        )
    )
    vertices, uvs, colours = _coordinates(text)
    if corners.max() >= len(vertices):
        raise MeshError(NO_VERTEX)
    triangles, polygons = triangulate(vertices, corners, sizes)
    _check_ending(path, text, trimesh.Trimesh(vertices, corners[triangles], process=False), corners, sizes)

    image = functools.cache(lambda name: open_image(_find_image(libraries, name)))
    # Exporters confuse `d` with `Tr`, its opposite, so a file in which everything is invisible means that nothing is.
    is_opaque = not any(parsed.dissolve for parsed in reader.GetMaterials())
    materials = [*(each.material(image, is_opaque) for each in stated), None]
    piece_ids = np.repeat(np.arange(len(meshes)), [len(mesh.num_face_vertices) for mesh in meshes])
    keys = (piece_ids * len(materials) + material_ids % len(materials))[polygons]
    order = np.argsort(keys, kind="stable")
    groups, starts = np.unique(keys[order], return_index=True)
    surfaces: list[list[Surface]] = [[] for _ in meshes]
    for key, chosen in zip(groups, np.split(triangles[order], starts[1:]), strict=True):
        uv = (uvs, uv_rows[chosen].clip(0)) if 0 <= uv_rows[chosen].max() < len(uvs) else None
        colour = None if colours is None else (colours, corners[chosen])
        piece, material = divmod(key, len(materials))
        surface = Surface.from_corners((vertices, corners[chosen]), uv, colour, materials[material])
        if surface.uv is not None and surface.material:
            surface = replace(surface, uv=stated[material].mapped(surface.uv))
        surfaces[piece].append(surface)
    # Last first, since stored scene folders know a pool by its vertices in that order.
    return Model([make_piece(group) for group in reversed(surfaces)])


def side_files(path: Path, content: bytes) -> list[Path | None]:
    libraries = _libraries(path, _plain_lines(content))
    names = (name for m in _parse("", libraries)[0].GetMaterials() for name in (m.diffuse_texname, m.alpha_texname))
    return [*libraries, *(_find_image(libraries, name) for name in names)]


def _plain_lines(content: bytes) -> str:
    """The text without comments, and with each statement on a line of its own, after a line feed."""
    text = "\n" + decode(content).replace("\r\n", "\n").replace("\r", "\n").replace("\t", " ").rstrip("\0\x1a")
    # A name may hold a `#`, as 3ds Max's "Material #25" does, so a comment after one needs a space on each side.
    text = re.sub(r"\n([fv][tn]? [^#\n]*+|)#.*", r"\n\1 # ", re.sub(r"\n +", "\n", text))
    return re.sub(r"\\ *\n", " ", re.sub(r" # .*", "\n", text))


def _parse(text: str, libraries: list[Path]) -> tuple[tinyobjloader.ObjReader, list[MtlMaterial]]:
    definitions = "".join(_plain_lines(read_bytes(library)) for library in libraries)
    # Some locales write a comma for the point. A name keeps its commas.
    definitions = re.sub(r"(?:\n(?!newmtl|map_)\w+| -[so])(?: +[-\d,.]+(?=\s|$))+", _with_points, definitions)
    # One number is a grey, which tinyobjloader would take for a red.
    definitions = re.sub(r"\nKd +(\S+) *(?=\n|$)", r"\nKd \1 \1 \1", definitions)
    # tinyobjloader knows a material by the first word of its name.
    text, definitions = (
        re.sub(r"(usemtl|newmtl) (.*)", lambda line: f"{line[1]} {quote(line[2].strip())}", part)
        for part in (text, definitions)
    )
    reader, options = tinyobjloader.ObjReader(), tinyobjloader.ObjReaderConfig()
    options.triangulate = False
    # It would take a texture's name for the third number of an option that gives two.
    without_options = re.sub(r" -[sot]( +[-+\d.eE]+(?= ))+", "", definitions)
    if not reader.ParseFromString("mtllib definitions" + text, without_options, options):
        raise MeshError(NO_VERTEX)
    blocks = dict(reversed(re.findall(r"\nnewmtl (\S*)(.*?)(?=\nnewmtl |\Z)", definitions, re.DOTALL)))
    return reader, [MtlMaterial(parsed, blocks.get(parsed.name, "")) for parsed in reader.GetMaterials()]


def _coordinates(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Positions, UVs and any vertex colours. tinyobjloader would round them, and take a faulty number for 0."""
    points, uvs = re.findall(r"\nv (.*)", text), re.findall(r"\nvt (.*)", text)
    if not points or len(points[0].split()) < 6:
        return _numbers(points, 3), _numbers(uvs, 2, " 0"), None
    colours = _numbers(points, 6, " 1 1 1")[:, 3:]
    return _numbers(points, 3), _numbers(uvs, 2, " 0"), colours / 255 if colours.max() > 1 else colours


def _numbers(rows: list[str], width: int, defaults: str = "") -> np.ndarray:
    """The first numbers [rows, width] of each row."""
    # OBJ has no other use for a comma, which exporters write for the point in some locales.
    lines = (row.replace(",", ".") + defaults + " end" for row in rows)
    try:
        return np.loadtxt(lines, usecols=range(width), ndmin=2) if rows else np.zeros((0, width))
    except ValueError as error:
        raise MeshError("has a vertex that lacks a number, so it may be cut short; export it again") from error


def _libraries(path: Path, text: str) -> list[Path]:
    """The MTL files that are there. A line names one whose name may have spaces, or else several."""
    found: list[Path | None] = []
    for line in dict.fromkeys(re.findall(r"mtllib (.*)", text)):
        whole = find_side_file(path.parent, line)
        found += [whole] if whole else [find_side_file(path.parent, name) for name in line.split()]
    return list(dict.fromkeys(filter(None, found)))


def _find_image(libraries: list[Path], name: str) -> Path | None:
    return next(filter(None, (find_side_file(library.parent, name) for library in libraries if name)), None)


def _with_points(numbers: re.Match[str]) -> str:
    return numbers[0].replace(",", ".")


def _check_ending(path: Path, text: str, whole: trimesh.Trimesh, corners: np.ndarray, sizes: np.ndarray) -> None:
    """Look for signs of more to come, since OBJ has no end mark or counts. Some whole files lack a last line feed."""
    last_face = text[text.rfind("\nf ") :].split("\n", 2)[1].split()[1:]
    unfinished = text[text.rfind("\n") :].split()
    # Lines and points use vertices too.
    unused = ~whole.referenced_vertices & ("\nl " not in text and "\np " not in text)
    lacks_faces = unused[-1] and text.rfind("\nv ") > text.rfind("\nf ")
    has_holes = (bool(unfinished) or unused.mean() > 0.01) and _has_holes(whole)
    lacks_faces |= has_holes and unused.any()
    if unfinished[:1] == ["f"]:
        forms = {(corner.count("/"), corner.endswith("/")) for corner in unfinished[1:]}
        lacks_faces |= len(forms) != 1 or (has_holes and lacks_last_digits(corners + 1, sizes, unfinished[-1]))
    if len(last_face) < 3 or (unfinished and (lacks_faces or unfinished[0] in ("o", "v", "usemtl"))):
        raise MeshError(CUT_SHORT)
    if lacks_faces or has_holes:
        sign = "vertices that no face uses" if lacks_faces else "holes, and no line feed at its end"
        notice(f"Warning: {path} has {sign}, so it may be cut short.")


def _has_holes(mesh: trimesh.Trimesh) -> bool:
    edges = trimesh.Trimesh(mesh.vertices, mesh.faces).edges_sorted
    return len(trimesh.grouping.group_rows(edges, require_count=1)) > 0
