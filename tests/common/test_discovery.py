"""Which files of a folder are its objects."""

import os

import pytest

from common.errors import UserError
from common.geometry import discovery
from common.geometry.discovery import find_models
from tests.common.mesh_writers import save


def found(folder, names, limit=10, **options):
    save(folder, dict.fromkeys(names, ""))
    return {name: path.relative_to(folder).as_posix() for name, path in find_models(folder, limit, **options).items()}


def test_the_files_of_a_ycb_scan_are_one_object(tmp_path, caplog):
    versions = ["google_16k/nontextured.ply", "google_16k/nontextured.stl", "google_64k/textured.obj"]
    versions += ["tsdf/textured.obj", "poisson/nontextured.stl", "clouds/merged_cloud.ply"]
    names = [f"ycb/003_box/{name}" for name in ("google_16k/textured.obj", "google_16k/textured.dae", *versions)]
    assert found(tmp_path, [*names, "ycb/025_mug/tsdf/textured.obj"]) == {
        "ycb_003_box": "ycb/003_box/google_16k/textured.obj",
        "ycb_025_mug": "ycb/025_mug/tsdf/textured.obj",
    }
    assert all(name in caplog.text for name in names[1:])


def test_google_scanned_objects_are_named_after_their_folders(tmp_path):
    files = ("meshes/model.obj", "meshes/model.mtl", "model.sdf", "materials/textures/texture.png")
    assert found(tmp_path, [f"scans/{name}/{file}" for name in ("Shoe", "Mug") for file in files]) == {
        "scans_Mug": "scans/Mug/meshes/model.obj",
        "scans_Shoe": "scans/Shoe/meshes/model.obj",
    }


def test_every_format_counts_and_names_stay_apart(tmp_path):
    names = ["a.gltf", "b.DAE", "box.obj", "box.stl", "c.3mf", "d.step", "e.stp", "f.glb"]
    assert list(found(tmp_path, names)) == ["a", "b", "box.obj", "box.stl", "c", "d", "e", "f"]


def test_a_model_that_is_not_used_is_named(tmp_path, caplog):
    (tmp_path / "gone.stl").symlink_to("nowhere")
    unused = ["gear.step", "chair.fbx", "deep/bolt.SLDPRT", "more.zip"]
    assert list(found(tmp_path, ["gear.stl", *unused, "._gear.stl", "__MACOSX/a.stl", "notes.txt"])) == ["gear"]
    assert all(name in caplog.text for name in [*unused, "gone.stl"])
    assert not any(name in caplog.text for name in ("._gear", "MACOSX", "notes"))


def test_a_stray_subfolder_adds_no_class(tmp_path, caplog):
    assert list(found(tmp_path, ["a.stl", "b.stl", "old/a.stl"], one_per_class=True)) == ["a", "b"]
    assert "old/a.stl" in caplog.text


def test_a_link_back_up_is_followed_once_and_any_name_can_be_printed(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    assert list(found(tmp_path, [os.fsdecode(b"W\xfcrfel.stl")])) == ["W\ufffdrfel"]


def test_too_many_objects_or_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="more than 2 objects"):
        found(tmp_path, ["a.stl", "b.stl", "c.stl"], limit=2)
    monkeypatch.setattr(discovery, "MAX_ENTRIES", 2)
    with pytest.raises(UserError, match="more than 2 files"):
        find_models(tmp_path, 10)
