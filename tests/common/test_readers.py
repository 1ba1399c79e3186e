"""Properties of the file readers, over generated files."""

import codecs

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from common.checkpoint import Checkpoint, load_checkpoint
from common.errors import UserError
from common.geometry.meshes import obj_bytes, read_mesh
from common.geometry.model import MAX_MESH_BYTES
from common.logs.progress_csv import read_rows
from common.storage.files import write_csv
from tests.common.test_meshes import SAVED_AS

TEXT_FORMATS = {
    "obj": lambda mesh: obj_bytes([mesh]),
    "stl": lambda mesh: mesh.export(file_type="stl_ascii").encode(),
    "ply": lambda mesh: mesh.export(file_type="ply", encoding="ascii"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("Würfel部品") / "with space"


def saved(folder, name, content):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(content)
    return folder / name


@st.composite
def ways_of_saving(draw):
    newline, bom = draw(st.sampled_from([b"\n", b"\r\n", b"\r"])), draw(st.sampled_from([b"", codecs.BOM_UTF8]))
    ending = draw(st.sampled_from([b"", b"\n", b"\n\n"]))
    return lambda content: bom + (content.rstrip(b"\n") + ending).replace(b"\n", newline)


@st.composite
def damage(draw):
    """Cuts a file short, or overwrites a few of its bytes."""
    share, junk = draw(st.floats(0, 1)), draw(st.none() | st.binary(min_size=1, max_size=4))

    def apply(content):
        at = int(share * len(content))
        return content[:at] if junk is None else content[:at] + junk + content[at + len(junk) :]

    return apply


@pytest.mark.parametrize("kind", TEXT_FORMATS)
@given(seed=st.integers(0, 2**31), save=ways_of_saving(), shout=st.booleans())
def test_any_mesh_reads_back_however_it_was_saved(folder, kind, seed, save, shout):
    mesh = trimesh.convex.convex_hull(np.random.default_rng(seed).uniform(-1, 1, (12, 3)))
    read = read_mesh(saved(folder, f"part.{kind.upper() if shout else kind}", save(TEXT_FORMATS[kind](mesh))))
    np.testing.assert_allclose(read.triangles, mesh.triangles, atol=1e-5)


@pytest.mark.parametrize("name", ["plain.obj", "ascii.stl", "binary.stl", "binary.ply", "ascii.Ply", "scene.glb"])
@given(spoil=damage())
def test_a_damaged_mesh_is_named_or_has_finite_triangles(folder, name, spoil):
    try:
        assert np.isfinite(read_mesh(saved(folder, name, spoil(SAVED_AS[name]))).triangles).all()
    except UserError as error:
        assert name in str(error)


@given(share=st.floats(0, 0.999))
def test_a_checkpoint_that_is_cut_anywhere_is_named(folder, share):
    path = saved(folder, "a.pt", b"")
    Checkpoint("toy", {}, {"weight": np.ones(300)}, {}).save(path)
    saved(folder, "a.pt", path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match="cut off"):
        load_checkpoint(path, "toy")


@given(
    rows=st.lists(st.dictionaries(st.sampled_from("abc"), st.floats(allow_nan=False) | st.integers(0, 10**12))),
    share=st.floats(0, 1),
)
def test_a_log_that_is_cut_anywhere_gives_whole_rows(folder, rows, share):
    rows, path = [{"global_step": step} | row for step, row in enumerate(rows)], saved(folder, "a.csv", b"")
    write_csv(path, rows)
    assert read_rows(path) == rows
    kept = path.read_bytes()[: int(share * path.stat().st_size)]
    assert read_rows(saved(folder, "a.csv", kept)) == rows[: max(kept.count(b"\r") - 1, 0)]


def test_a_mesh_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate(MAX_MESH_BYTES + 1)
    with pytest.raises(UserError, match="larger than 500 MB"):
        read_mesh(tmp_path / "huge.stl")
