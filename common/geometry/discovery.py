"""Finding the models in a user's folder, flat or nested as scan collections are."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from common.errors import UserError, notice
from common.geometry.meshes import MESH_SUFFIXES
from common.storage.files import natural_key

MAX_ENTRIES = 400_000

_Route = tuple[str, ...]
"""The parts of a path below the user's folder."""

_UNREADABLE = {
    suffix: cure
    for cure, suffixes in {
        "export as GLB, OBJ or STL": ".fbx .usd .usda .usdc .usdz .blend .3ds .max .c4d .ma .mb .skp .off .amf .wrl"
        " .x3d .vtk .drc .abc .lwo .scad .vrml .vtp .vtu .msh .pcd .xyz .vox .3dxml",
        "export as STEP or STL": ".iges .igs .sldprt .sldasm .f3d .f3z .fcstd .ipt .iam .prt .catpart .3dm .x_t .brep"
        " .x_b .sat .jt .catproduct .stpz .dwg .dxf",
        "give the meshes that it names": ".urdf .xacro .sdf .mjcf",
        "unpack it": ".zip .tar .tgz .gz .7z .rar",
    }.items()
    for suffix in suffixes.split()
}
# These names say which version of an object a folder or file holds, and not which object. The best come first.
_VERSION_FOLDERS = (
    *("google_16k", "google_64k", "google_512k", "tsdf", "poisson"),
    *("meshes", "mesh", "models", "visual", "collision", "clouds"),
)
_VERSION_STEM = re.compile(
    r"(?P<visual>textured|nontextured|model|mesh|scene|visual)(?P<lod>_simple|_normalized)?"
    r"|((textured|model|mesh)_)?(collision|vhacd|coacd)(_\d+)?|merged_cloud|pc_np\d\w*"
)
_EXPORTS = (".obj", ".stl", ".ply")
_NAMED_IN_FULL = 20


def find_models(
    folder: Path,
    limit: int,
    suffixes: Collection[str] = MESH_SUFFIXES,
    parts_of: Callable[[Path], Iterable[Path]] = lambda path: (),
    one_per_class: bool = False,
    is_output: Callable[[str], bool] = lambda route: False,
) -> dict[str, Path]:
    """One file for each object in a folder, under a unique name. Notices name the files that are not used.

    Files that are not meshes, such as URDFs, come first, and `parts_of` gives the meshes that each is made of. Then
    shallow files come before deep ones, in natural order. The result is empty if the folder holds no model.

    With `one_per_class`, a stray file would add a class, so subfolders count only if the top holds under two models.
    `is_output` takes a path below the folder. Files that a command wrote there count only if there are no others.
    """
    found = _walk(folder, {*suffixes, *_UNREADABLE})
    found = [route for route in found if not is_output("/".join(route))] or found
    readable = {route for route in found if _suffix(route) in suffixes}
    assemblies = [route for route in readable if _suffix(route) not in MESH_SUFFIXES]
    _check_count(folder, len(assemblies), limit)
    loose = _outside_assemblies(folder, [*set(found) - set(assemblies)], assemblies, parts_of)
    meshes, versions, unreadable = _choose_versions(loose, readable, _EXPORTS if one_per_class else (*_EXPORTS, ".glb"))
    if one_per_class and sum(len(route) == 1 for route in meshes) >= 2:
        _name_unused(folder, [route for route in meshes if len(route) > 1], "the top of the folder has models itself")
        meshes = [route for route in meshes if len(route) == 1]
    _check_count(folder, len(assemblies) + len(meshes), limit)

    _name_unused(folder, versions, "another version of the same object is")
    for cure in dict.fromkeys(_UNREADABLE.values()):
        _name_unused(
            folder,
            [route for route in unreadable if _UNREADABLE[_suffix(route)] == cure],
            f"the format cannot be read; {cure}",
        )
    routes = sorted(assemblies, key=_order) + sorted(meshes, key=_order)
    # Stored scene folders know a shallow pool's objects by their whole paths.
    whole = not one_per_class and not readable.intersection(versions) and all(len(route) <= 3 for route in routes)
    return {name: folder.joinpath(*route) for name, route in zip(_names(folder, routes, whole), routes, strict=True)}


def _walk(folder: Path, suffixes: Collection[str]) -> list[_Route]:
    """The visible files with those suffixes, at any depth. A folder that links lead to again is searched once."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder; check the path")
    top = folder.resolve()
    seen = {str(path) for path in (top, *top.parents)}
    waiting: list[tuple[_Route, str]] = [((), str(top))]
    files, unreachable, count = list[_Route](), list[_Route](), 0
    for route, path in waiting:
        links_last: list[os.DirEntry] = []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if (count := count + 1) > MAX_ENTRIES:
                        raise UserError(f"{folder} holds more than {MAX_ENTRIES:,} files; give the models' own folder")
                    if entry.name.startswith((".", "__MACOSX")):
                        continue
                    # A DirEntry's own tests raise on a link that leads to itself.
                    target = Path(entry) if entry.is_symlink() else entry
                    if target.is_dir():
                        links_last.append(entry)
                    elif _suffix((entry.name,)) in suffixes:
                        (files if target.is_file() else unreachable).append((*route, entry.name))
        except OSError:
            unreachable.append(route)
        for entry in sorted(links_last, key=lambda entry: (entry.is_symlink(), entry.name)):
            real = os.path.realpath(entry) if entry.is_symlink() else entry.path
            if real not in seen:
                seen.add(real)
                waiting.append(((*route, entry.name), real))
    _name_unused(folder, unreachable, "it cannot be opened; check its link or its permissions")
    return files


def _outside_assemblies(
    folder: Path, others: list[_Route], assemblies: list[_Route], parts_of: Callable[[Path], Iterable[Path]]
) -> list[_Route]:
    """The files that belong to no assembly. A subfolder that holds an assembly or a part of one belongs to it whole."""
    if not assemblies:
        return others
    parts: set[Path] = set()
    for route in assemblies:
        with contextlib.suppress(UserError):  # A broken assembly is named when it is read.
            parts.update(part.resolve() for part in parts_of(folder.joinpath(*route)))
    unnamed = {route for route in others if folder.joinpath(*route).resolve() not in parts}
    owned = {route[0] for route in (*assemblies, *others) if route not in unnamed}
    on_top = any(len(route) == 1 for route in assemblies)
    spare = {route for route in unnamed if len(route) > 1 and (on_top or route[0] in owned)}
    _name_unused(folder, spare, "it is in the folder of a URDF that does not name it")
    return [*unnamed - spare]


def _choose_versions(
    routes: list[_Route], readable: set[_Route], exports: Collection[str]
) -> tuple[list[_Route], list[_Route], list[_Route]]:
    """Split files into the best of each object, its other versions, and objects that have no readable file."""
    by_object = defaultdict(list)
    for route in routes:
        by_object[_object(route)].append(route)
    chosen, versions, unreadable = list[_Route](), [], []
    for group in by_object.values():
        usable = [route for route in group if route in readable]
        if not usable:
            unreadable += group
            continue
        best = min(usable, key=_rank) if len(usable) > 1 else usable[0]
        # box.obj and box.stl are two objects, whereas box.step is what box.stl was exported from.
        peers = {best} | {
            route
            for route in usable
            if route[:-1] == best[:-1] and _suffix(route) in exports and not _is_version(route)
        }
        chosen += peers
        versions += [route for route in group if route not in peers]
    return chosen, versions, unreadable


def _object(route: _Route) -> _Route:
    """The route without the parts that only say which version it is."""
    folders = route[:-1]
    while folders and folders[-1].lower() in _VERSION_FOLDERS:
        folders = folders[:-1]
    return folders if _is_version(route) else (*folders, _stem(route))


def _is_version(route: _Route) -> bool:
    stem = _stem(route).lower()
    return bool(_VERSION_STEM.fullmatch(stem)) and (len(route) > 1 or "textured" in stem)


def _rank(route: _Route) -> tuple:
    """Sorts an object's versions: the look before collision shapes and point clouds, light scans before heavy ones."""
    match = _VERSION_STEM.fullmatch(_stem(route).lower())
    return (
        bool(match and not match["visual"]),
        [_VERSION_FOLDERS.index(name.lower()) for name in route[:-1] if name.lower() in _VERSION_FOLDERS],
        MESH_SUFFIXES.index(_suffix(route)),
        bool(match and (match["lod"] or match["visual"] == "nontextured")),
        route,
    )


def _names(folder: Path, routes: Sequence[_Route], whole: bool) -> list[str]:
    """Each object's path joined by underscores. Names that clash take their suffix, and then a number."""
    names = []
    for route in routes:
        parts = (*route[:-1], _stem(route))
        if not whole and _suffix(route) in MESH_SUFFIXES and (len(route) > 1 or len(routes) == 1):
            parts = _object(route) or (folder.resolve().name,)
        is_redundant = len(parts) > 1 and parts[-1].lower() in ("mobility", parts[-2].lower())
        names.append(_printable("_".join(parts[:-1] if is_redundant else parts)))
    counts = Counter(names)
    unique: dict[str, None] = {}
    for name, route in zip(names, routes, strict=True):
        base = name = name if counts[name] == 1 else name + route[-1].removeprefix(_stem(route))
        number = 1
        while name in unique:
            name = f"{base}_{(number := number + 1)}"
        unique[name] = None
    return list(unique)


def _name_unused(folder: Path, routes: Collection[_Route], reason: str) -> None:
    """Name files in one notice. Many files of one name, as a collection has in each object's folder, are counted."""
    if not routes:
        return
    groups = defaultdict(list)
    for route in sorted(routes):
        groups[route if len(routes) <= _NAMED_IN_FULL else re.sub(r"\d+", "", route[-1])].append("/".join(route) or ".")
    listed = [paths[0] + (f" and {len(paths) - 1} like it" if paths[1:] else "") for paths in groups.values()]
    notice(_printable(f"Not used in {folder}, as {reason}: {', '.join(listed)}"))


def _check_count(folder: Path, count: int, limit: int) -> None:
    if count > limit:
        raise UserError(f"{folder} holds more than {limit} objects; split it")


def _order(route: _Route) -> tuple:
    return len(route), [natural_key(Path(part)) for part in route], route


def _stem(route: _Route) -> str:
    return route[-1].rpartition(".")[0]


def _suffix(route: _Route) -> str:
    return route[-1][route[-1].rfind(".") :].lower()


def _printable(text: str) -> str:
    """With a stand-in for each byte of a file name that is not UTF-8, which JSON, XML and logs cannot hold."""
    return os.fsencode(text).decode(errors="replace")
