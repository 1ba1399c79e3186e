"""`render` writes true labels in the BOP and COCO formats, for objects in any pose."""

import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from pycocotools.coco import COCO
from scipy.spatial.transform import Rotation

from benchmarks.datasets.label_check import check_labels
from cluttergen import render as command
from cluttergen.formats import bop
from cluttergen.generation import render
from cluttergen.graphics.camera import Camera
from cluttergen.graphics.normals import crease_normals
from cluttergen.graphics.rasterizer import project, rasterize
from tests.cluttergen.model_files import (
    BLOCK,
    joint,
    link,
    named,
    quarter_colours,
    robot,
    write,
    write_shelf,
    write_textured,
)

SMALL = {"width": 160, "height": 120, "views": 2, "num_workers": 0}
TABLE = {"half_extents": [0.3, 0.3, 0.35], "position": [0, 0, 0.35]}


def entry(name, position, angles=(0, 0, 0), **more):
    pose = {"position": position, "quaternion_xyzw": Rotation.from_euler("xyz", angles).as_quat().tolist()}
    return {"name": name, "source": f"{name}.urdf", "scale": 1.0, "joints": {}, **pose} | more


PILE = [
    entry("slider", [0.0, 0.0, 0.72], scale=2.0, joints={"to_tip": 0.08}),
    entry("carton", [0.02, 0.05, 0.78], (2.0, 0.4, 1.0)),
    entry("carton", [-0.15, -0.1, 0.7]),
    entry("bead", [-0.15, -0.1, 0.72]),  # Inside the carton.
    entry("bead", [0.2, 0.2, 0.71]),
]


def write_scenes(folder, *scenes):
    tip = link("tip", BLOCK, 0.1, rgb="1 1 0") + joint("body", "tip", 0.02, (0, 0.05))
    files = {
        "carton.urdf": robot(link("body", named("carton.obj"), 0.1)),
        "slider.urdf": robot(link("body", BLOCK, 0.1, rgb="0.5 0.25 0.8"), tip),
        "bead.urdf": robot(link("body", '<sphere radius="0.01"/>', 0.01)),
    }
    for number, objects in enumerate(scenes):
        files[f"scene_{number:06d}.json"] = json.dumps({"format": 1, "support": TABLE, "objects": objects})
    return write(write_textured(folder), files)


def read(path):
    return json.loads(path.read_text()) if path.suffix == ".json" else np.array(Image.open(path))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*.*")}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("Datensätze 1")
    return render(scenes=write_scenes(folder / "scenes", PILE, PILE[2:]), out=folder / "set", **SMALL | {"views": 6})


def test_models_drawn_again_match_the_masks_and_the_depth(dataset, tmp_path):
    ious, errors_mm, _, _ = np.transpose(check_labels(dataset))
    assert len(ious) > 35
    assert ious.min() > 0.99
    assert errors_mm.max() < 0.2
    path = shutil.copytree(dataset, tmp_path / "spoiled") / "train/000000/scene_camera.json"
    cameras = read(path)
    cameras["0"]["cam_K"][5] += 0.5
    path.write_text(json.dumps(cameras))
    assert max(each.depth_error_mm for each in check_labels(tmp_path / "spoiled", 1)) > 2


def test_poses_put_the_models_where_the_scene_has_the_objects(dataset):
    models = read(dataset / "models/models_info.json")
    assert {key: model["name"] for key, model in models.items()} == {"1": "bead", "2": "carton", "3": "slider"}
    assert [models["3"][key] for key in ("size_x", "size_y", "size_z", "min_x")] == pytest.approx([200, 80, 80, -100])
    assert models["2"]["diameter"] == pytest.approx(np.linalg.norm([100, 80, 40]))
    camera, poses = (read(dataset / f"train/000000/scene_{name}.json")["1"] for name in ("camera", "gt"))
    assert [pose["obj_id"] for pose in poses] == [3, 2, 2, 1, 1]
    world = np.reshape(camera["cam_R_w2c"], (3, 3)).T
    for placed, pose, centre_m in zip(PILE, poses, [(0.04, 0, 0.02), (0, 0, 0.02)], strict=False):
        turn = Rotation.from_quat(placed["quaternion_xyzw"])
        assert world @ np.reshape(pose["cam_R_m2c"], (3, 3)) == pytest.approx(turn.as_matrix(), abs=1e-6)
        position_m = world @ np.subtract(pose["cam_t_m2c"], camera["cam_t_w2c"]) / 1000
        assert position_m == pytest.approx(turn.apply(centre_m) + placed["position"], abs=1e-6)


def test_counts_boxes_and_coco_agree_with_the_masks(dataset):
    scene, cut_off = dataset / "train/000000", 0
    coco = COCO(scene / "scene_gt_coco.json")
    assert list(coco.anns) == list(range(1, len(coco.anns) + 1))
    for view, infos in read(scene / "scene_gt_info.json").items():
        assert read(scene / coco.imgs[int(view)]["file_name"]).shape == (120, 160, 3)
        annotations = iter(coco.imgToAnns[int(view)])
        assert (infos[3]["px_count_visib"], infos[3]["bbox_obj"]) == (0, [-1] * 4)
        for index, info in enumerate(infos):
            mask, seen = (read(scene / f"{kind}/{int(view):06d}_{index:06d}.png") for kind in ("mask", "mask_visib"))
            assert set(np.unique([mask, seen])) <= {0, 255}
            assert (mask >= seen).all()
            assert (info["px_count_valid"], info["px_count_visib"]) == (mask.sum() / 255, seen.sum() / 255)
            if not seen.any():
                continue
            assert info["visib_fract"] == info["px_count_visib"] / info["px_count_all"]
            whole, visible = (np.argwhere(each)[:, ::-1] for each in (mask, seen))
            assert info["bbox_visib"] == [*visible.min(0), *np.ptp(visible, axis=0)]
            is_cut = info["px_count_all"] > len(whole)
            assert (info["bbox_obj"] != [*whole.min(0), *np.ptp(whole, axis=0)]) == is_cut
            cut_off, annotation = cut_off + is_cut, next(annotations)
            assert (coco.annToMask(annotation) * 255 == seen).all()
            assert annotation["bbox"] == [*whole.min(0), *np.ptp(whole, axis=0) + 1]
            assert (annotation["area"], annotation["ignore"]) == (len(visible), info["visib_fract"] < 0.1)
        assert next(annotations, None) is None
    assert cut_off


def hue_error(colours, expected):
    return np.abs(colours / colours.max(1, keepdims=True) - expected / expected.max(1, keepdims=True)).max(1)


@pytest.mark.parametrize(("repeats", "lid"), [(1, None), (2, (128, 64, 204))])
def test_a_plain_meshs_texture_reaches_the_images_and_the_model(tmp_path, scenes_of, repeats, lid):
    write_textured(tmp_path / "pool", repeats=repeats, lid=lid)
    scenes = scenes_of()
    shutil.rmtree(tmp_path / "pool")
    out = render(scenes=scenes, out=tmp_path / "set", **SMALL)
    centre_m = np.array([0, 0, 0.025 if lid else 0.02])
    camera, (pose,) = (read(out / f"train/000000/scene_{name}.json")["0"] for name in ("camera", "gt"))
    rows, columns = np.nonzero(read(out / "train/000000/mask_visib/000000_000000.png"))
    z_mm = read(out / "train/000000/depth/000000.png")[rows, columns] * camera["depth_scale"]
    points = np.linalg.solve(np.reshape(camera["cam_K"], (3, 3)), [columns * z_mm, rows * z_mm, z_mm]).T
    points = (points - pose["cam_t_m2c"]) @ np.reshape(pose["cam_R_m2c"], (3, 3)) / 1000 + centre_m
    expected, clear = quarter_colours(points, repeats)
    clear &= np.abs(points[:, 2] - 0.04) < 0.0005
    assert clear.sum() > 200
    assert np.quantile(hue_error(read(out / "train/000000/rgb/000000.jpg")[rows, columns], expected)[clear], 0.9) < 0.4

    model = trimesh.load_mesh(out / "models/obj_000001.ply", process=False)
    points, faces = trimesh.sample.sample_surface(model, 500, seed=0)
    weights = trimesh.triangles.points_to_barycentric(model.triangles[faces], points)
    uv = (model.visual.uv[model.faces[faces]] * weights[..., None]).sum(1)
    colours, points = (
        trimesh.visual.uv_to_color(uv, Image.open(out / "models/obj_000001.png")),
        points / 1000 + centre_m,
    )
    expected, clear = quarter_colours(points, repeats)
    clear &= np.abs(points[:, :2]).max(1) > 0.011
    assert (colours[clear, :3] == expected[clear]).all()
    assert {tuple(colour) for colour in colours[points[:, 2] > 0.041, :3]} == ({lid} if lid else set())


def test_each_link_keeps_its_colour(dataset):
    colours = trimesh.load_mesh(dataset / "models/obj_000003.ply", process=False).visual.vertex_colors
    assert np.unique(colours[:, :3], axis=0).tolist() == [[128, 64, 204], [255, 255, 0]]


def test_an_object_casts_a_shadow(tmp_path):

    write(tmp_path, {"board.urdf": robot(link("body", '<box size="0.2 0.2 0.002"/>', 1, rgb="0.5 0.5 0.5"))})
    write(tmp_path, {"top.urdf": robot(link("body", '<box size="1 1 0.02"/>', 0, rgb="0.6 0.6 0.6"))})
    scene = {"format": 1, "support": entry("top", [0, 0, -0.01]), "objects": [entry("board", [0, 0, 0.06])]}
    out = render(scenes=write(tmp_path, {"scene_000000.json": json.dumps(scene)}), out=tmp_path / "set", **SMALL)
    camera, (rows, columns) = read(out / "train/000000/scene_camera.json")["0"], np.indices((120, 160)).reshape(2, -1)
    z_mm = read(out / "train/000000/depth/000000.png").ravel() * camera["depth_scale"]
    points = np.linalg.solve(np.reshape(camera["cam_K"], (3, 3)), [columns * z_mm, rows * z_mm, z_mm]).T
    x, y, z = np.abs((points - camera["cam_t_w2c"]) @ np.reshape(camera["cam_R_w2c"], (3, 3))).T
    grey, reach = read(out / "train/000000/rgb/000000.jpg").mean(2).ravel(), np.maximum(x, y)
    assert np.quantile(grey[(z < 1) & (reach < 150)], 0.05) < 0.7 * np.median(grey[(z < 1) & (reach > 170)])


def test_cameras_look_into_a_shelf(tmp_path):
    shelf = entry("shelf", [0, 0, 0], source=str(write_shelf(tmp_path / "shelf")))
    scene = {"format": 1, "support": shelf, "objects": [entry("carton", [0, y, 0.42]) for y in (-0.2, 0.2)]}
    write(write_scenes(tmp_path), {"scene_000000.json": json.dumps(scene)})
    infos = read(
        render(scenes=tmp_path, out=tmp_path / "set", **SMALL | {"views": 6}) / "train/000000/scene_gt_info.json"
    )
    assert all(max(info["visib_fract"] for info in view) > 0.5 for view in infos.values())


def test_a_stop_and_more_scenes_change_no_file_and_no_id(tmp_path, monkeypatch):
    scenes, out = write_scenes(tmp_path / "scenes", PILE[:2], PILE[1:3]), tmp_path / "set"
    whole = contents(render(scenes=scenes, out=tmp_path / "whole", **SMALL))

    def stop_in_the_second(folder, *args, write_scene=bop.write_scene):
        write_scene(folder, *args)
        if folder.name == "1":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(bop, "write_scene", stop_in_the_second)
        render(scenes=scenes, out=out, **SMALL)
    assert [path.name for path in out.glob("train/*")] == ["000000"]
    assert contents(render(scenes=scenes, out=out, **SMALL | {"num_workers": 2})) == whole
    models = read(out / "models/models_info.json")
    models["1"]["symmetries_discrete"] = []
    write(out, {"models/models_info.json": json.dumps(models)})
    render(scenes=write_scenes(tmp_path / "moved", PILE[:2], PILE[1:3], PILE, []), out=out, **SMALL)
    assert read(out / "models/models_info.json").items() > models.items()
    assert [pose["obj_id"] for pose in read(out / "train/000002/scene_gt.json")["0"]] == [2, 1, 1, 3, 3]
    assert read(out / "train/000003/scene_gt.json") == {"0": [], "1": []}
    first = "train/000000/rgb/000000.jpg"
    assert (render(scenes=scenes, out=tmp_path / "new", seed=1, **SMALL) / first).read_bytes() != (
        out / first
    ).read_bytes()


def test_mistakes(tmp_path, mistake):
    scenes, out = write_scenes(tmp_path / "scenes", PILE[3:]), tmp_path / "set"
    flags = "--out", out, "--width", 32, "--height", 32
    assert "not a folder" in mistake(command.main, tmp_path / "none", *flags)
    assert "no file like" in mistake(command.main, tmp_path, *flags)
    assert "at most 4096" in mistake(command.main, scenes, "--width", 5000)
    assert "not from a job" in mistake(command.main, scenes, "--out", write(tmp_path / "mine", {"camera.json": "{}"}))
    command.main([str(word) for word in (scenes, *flags)])
    before = contents(out)
    assert "with --seed 0" in mistake(command.main, scenes, *flags, "--seed", 1)
    assert "as it is now" in mistake(command.main, write_scenes(scenes, PILE[4:]), *flags)
    write(write_scenes(scenes, PILE[3:], PILE), {"carton.obj": "v 0 0 0\n"})
    assert "carton.obj" in mistake(command.main, scenes, *flags)
    (scenes / "bead.urdf").unlink()
    assert "bead.urdf, which is missing" in mistake(command.main, scenes, *flags)
    assert contents(out) == before


def test_a_floor_that_reaches_behind_the_camera_has_no_cracks():
    floor = trimesh.creation.box((40, 40, 0.01)).subdivide().subdivide()
    camera = Camera(65, 49, 60.0).aimed(np.array([0, 0, 1.005]), np.array([1, 0, 0.005]))
    raster = rasterize(project(np.float32(floor.vertices), camera), np.int32(floor.faces), 65, 49)
    expected = np.sqrt(0.5) * (1 + (np.arange(49) - 24) / 60)
    assert raster.nearness == pytest.approx(np.tile(expected[:, None], 65), rel=1e-5)


def test_normals_are_smooth_round_a_can_and_sharp_at_its_rim():
    can = trimesh.creation.cylinder(1, 1, 32)
    rows, faces, normals = crease_normals(can.vertices, can.faces)
    on_side = np.abs(normals[:, 2]) < 0.5
    assert (len(rows), on_side.sum()) == (2 * 33 + 64, 64)
    assert normals[on_side, :2] == pytest.approx(can.vertices[rows][on_side, :2], abs=0.04)
    assert (can.vertices[rows][faces] == can.triangles).all()
