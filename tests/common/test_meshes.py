import codecs

import numpy as np
import pytest
import trimesh

from common.errors import UserError
from common.geometry.meshes import obj_bytes, read_mesh, read_model
from common.storage.files import files_with_suffix, write_csv

BOX = trimesh.creation.box(bounds=[(0, 0, 0), (1, 2, 3)])
OBJ, ASCII_STL = obj_bytes([BOX]), BOX.export(file_type="stl_ascii").encode()

SAVED_AS = {
    "plain.obj": OBJ,
    "Würfel 1.OBJ": codecs.BOM_UTF8 + OBJ.removeprefix(b"o piece_0\n").replace(b"\n", b"\r\n"),
    "latin.obj": b"# Gr\xf6\xdfe\nmtllib missing.mtl\nusemtl gone\n" + OBJ,
    "wide.obj": OBJ.decode().encode("utf-16"),
    "tabs.obj": b"\n".join(b"  " + line.replace(b" ", b"\t") for line in OBJ.split(b"\n")),
    "ascii.stl": ASCII_STL,
    "shouted.STL": codecs.BOM_UTF8 + ASCII_STL.upper().replace(b"\n", b"\r\n"),
    "binary.stl": b"solid" + BOX.export(file_type="stl")[5:],
    "binary.ply": BOX.export(file_type="ply"),
    "ascii.Ply": BOX.export(file_type="ply", encoding="ascii").replace(b"\n", b"\r\n"),
    "latin.ply": BOX.export(file_type="ply").replace(b"comment ", b"comment Gr\xf6\xdfe "),
    "mac.ply": BOX.export(file_type="ply", encoding="ascii").replace(b"\n", b"\r"),
    "scene.glb": BOX.export(file_type="glb"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_mesh_reads_the_same_however_it_was_saved(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[name])
    mesh = read_mesh(tmp_path / name)
    np.testing.assert_allclose(mesh.bounds, BOX.bounds)
    assert mesh.volume == pytest.approx(6)


def test_the_objects_of_a_file_stay_apart(tmp_path):
    (tmp_path / "two.obj").write_bytes(obj_bytes([BOX, BOX.copy().apply_translation((5, 0, 0))]))
    assert sorted(piece.bounds[0, 0] for piece in read_model(tmp_path / "two.obj").shapes()) == [0, 5]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.stl", b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        ("a.stl", SAVED_AS["binary.stl"][:300], "export it again"),
        ("a.obj", b"", "no triangles"),
        ("a.obj", OBJ.replace(b"3.000000", b"nan"), "not finite"),
        ("a.ply", b"not a mesh", "not a readable PLY"),
    ],
)
def test_a_broken_mesh_is_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_mesh(tmp_path / name)


def test_files_come_in_natural_order_without_strays(tmp_path):
    for name in ("part10.obj", "Part2.OBJ", "._part1.obj", ".DS_Store", "notes.txt", "part1.obj"):
        (tmp_path / name).touch()
    assert [path.name for path in files_with_suffix(tmp_path, [".obj"])] == ["part1.obj", "Part2.OBJ", "part10.obj"]


def test_a_name_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "rows.csv", [{"name": "=1+1", "value": -2}])
    assert (tmp_path / "rows.csv").read_text().splitlines()[1] == "'=1+1,-2"
