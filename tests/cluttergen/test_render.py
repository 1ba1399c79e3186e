"""`render` writes true labels in the BOP and COCO formats, for objects in any pose."""

import json
import shutil
import tarfile

import numpy as np
import pytest
import trimesh
import yaml
from PIL import Image
from pycocotools.coco import COCO
from scipy.spatial.transform import Rotation

from benchmarks.datasets.label_check import check_labels
from cluttergen import render as command
from cluttergen.formats.datasets import bop
from cluttergen.generation import render
from common.errors import UserError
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
from tests.fixtures.make import FOLDER

SMALL = {"width": 160, "height": 120, "views": 2, "num_workers": 0}
TINY = SMALL | {"width": 96, "height": 72, "views": 1}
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
    left_by_a_kill = write(out, {"models/.obj_000001.ply.99999999.partial": "", ".rendering/train/1/a.png": ""})
    assert contents(render(scenes=scenes, out=out, **SMALL | {"num_workers": 2})) == whole
    assert not [*left_by_a_kill.rglob("*.partial"), *left_by_a_kill.glob(".rendering")]
    models = read(out / "models/models_info.json")
    models["1"]["symmetries_discrete"] = []
    write(out, {"models/models_info.json": json.dumps(models)})
    render(scenes=write_scenes(tmp_path / "moved", PILE[:2], PILE[1:3], PILE, []), out=out, **SMALL)
    assert read(out / "models/models_info.json").items() > models.items()
    assert [pose["obj_id"] for pose in read(out / "train/000002/scene_gt.json")["0"]] == [2, 1, 1, 3, 3]
    assert read(out / "train/000003/scene_gt.json") == {"0": [], "1": []}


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


def ids(dataset):
    return {model["name"]: int(key) for key, model in read(dataset / "models/models_info.json").items()}


def test_ids_depend_only_on_the_pool(tmp_path, scenes_of):
    names = "apple", "obj_000005", "obj_000008", "pear"
    write(tmp_path / "pool", {f"{name}.stl": trimesh.creation.box((0.05, 0.04, 0.03)) for name in names})
    for name, obj_id in (("pear", 10), ("obj_000008", 8)):
        dataset = render(scenes=scenes_of(require=(name,), out=tmp_path / name), out=tmp_path / f"{name}_set", **TINY)
        assert ids(dataset) == {name: obj_id}
        categories = read(dataset / "train/000000/scene_gt_coco.json")["categories"]
        assert [each["id"] for each in categories] == [5, 8, 9, 10]


def test_a_released_dataset_grows_and_keeps_its_ids(tmp_path):
    with tarfile.open(FOLDER / "format_1_dataset.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    scenes, out = tmp_path / "scenes", tmp_path / "dataset"
    before = {
        path: text for path, text in contents(out).items() if path.name not in ("render.json", "models_info.json")
    }
    scene = read(scenes / "scene_000001.json")
    scene["objects"].append(scene["objects"][0] | {"name": "lemon", "source": "objects/1_lemon/model.urdf"})
    write(scenes, {"scene_2.json": json.dumps(scene)})
    render(scenes=scenes, out=out, views=1, width=48, height=32, num_workers=0)
    assert before.items() < contents(out).items()
    assert ids(out) == {"pear": 1, "tin": 2, "lemon": 4}
    assert [pose["obj_id"] for pose in read(out / "train/000002/scene_gt.json")["0"]] == [1, 2, 4]
    assert len(read(out / "models_eval/models_info.json")["1"]["symmetries_discrete"]) == 3
    Image.new("RGB", (2, 2)).save(scenes / "own/label.png")
    with pytest.raises(UserError, match="000002 does not show"):
        render(scenes=scenes, out=out, views=1, width=48, height=32, num_workers=0)


def test_splits_share_ids_and_have_the_files_for_evaluation_and_yolo(tmp_path):
    stranger = entry("bead", [0.1, 0, 0.75], scale=3.0, distractor=True)
    train, out = write_scenes(tmp_path / "a", [*PILE[:2], stranger]), tmp_path / "set"
    render(scenes=train, out=out, yolo=True, **SMALL)
    # The same objects, as another arrangement writes them: with other collision shapes.
    val = write_scenes(tmp_path / "b", PILE[1::-1])
    write(val, {"carton.urdf": robot(link("body", BLOCK, 0.1, visual=named("carton.obj")))})
    render(scenes=val, out=out, split="val", **SMALL)
    write(out, {"data.yaml": (out / "data.yaml").read_text().replace("images/train", "my/photos")})
    render(scenes=train, out=out, split="test", **SMALL)
    assert ids(out) == {"carton": 1, "slider": 2}
    assert read(out / "models_eval/models_info.json") == read(out / "models/models_info.json")
    assert trimesh.load_mesh(out / "models_eval/obj_000001.ply").extents == pytest.approx([100, 80, 40])
    cameras = [read(out / split / "000000/scene_camera.json")["0"]["cam_t_w2c"] for split in ("train", "val", "test")]
    assert len(set(map(tuple, cameras))) == 3
    assert len(read(out / "train/000000/scene_gt.json")["0"]) == 2

    data = yaml.safe_load((out / "data.yaml").read_text())
    assert data == {
        "train": "my/photos",
        "val": "images/val",
        "test": "images/test",
        "names": {0: "carton", 1: "slider"},
    }
    assert (read(out / "images/val/000000_000001.png") == read(out / "val/000000/rgb/000001.png")).all()
    rows = np.loadtxt(out / "labels/val/000000_000001.txt")
    assert rows[:, 0].tolist() == [0, 1]
    for index, (middle, size) in enumerate(rows[:, 1:].reshape(2, 2, 2) * (160, 120)):
        pixels = np.argwhere(read(out / f"val/000000/mask_visib/000001_{index:06d}.png"))[:, ::-1]
        assert [*middle - size / 2, *middle + size / 2] == pytest.approx([*pixels.min(0), *pixels.max(0) + 1], abs=0.01)
    assert {"scene_id": 0, "im_id": 1, "obj_id": 2, "inst_count": 1} in read(out / "val_targets_bop19.json")
    assert read(out / "test_targets_bop24.json") == [{"scene_id": 0, "im_id": view} for view in range(2)]


OVERHEAD = {"fx": 200, "fy": 180, "cx": 70.5, "cy": 65, "width": 160, "height": 120}
OVERHEAD |= {"cam_R_w2c": [[1, 0, 0], [0, -1, 0], [0, 0, -1]], "cam_t_w2c": [0, 0, 1300]}


def test_a_fixed_camera_looks_straight_down_and_may_have_noisy_depth(tmp_path):
    write(write_scenes(tmp_path, [entry("carton", [0.03, 0, 0.7])]), {"mine.json": json.dumps(OVERHEAD)})
    settings = {"scenes": tmp_path, "camera": tmp_path / "mine.json", "views": 1, "num_workers": 0}
    exact, noisy = (render(out=tmp_path / str(flag), depth_noise=flag, **settings) for flag in (False, True))
    assert min(each.iou for each in check_labels(exact)) > 0.99
    assert read(exact / "train/000000/scene_camera.json")["0"]["cam_K"] == [200, 0, 70.5, 0, 180, 65, 0, 0, 1]
    mask = read(exact / "train/000000/mask/000000_000000.png") > 0
    # The lid is 560 mm away, from x = -20 to 80 and from y = -40 to 40.
    assert [*np.argwhere(mask).min(0), *np.argwhere(mask).max(0)] == [53, 64, 77, 99]
    truth, depth = (0.2 * read(each / "train/000000/depth/000000.png") for each in (exact, noisy))
    assert truth[mask] == pytest.approx(560)
    assert 0.1 < np.median(np.abs(depth - truth)[depth > 0]) < 3
    assert (depth[55:75, 63] == 0).mean() > 0.8 > 0.1 > (depth[55:75, 101] == 0).mean()
    (info,) = read(noisy / "train/000000/scene_gt_info.json")["0"]
    assert (info["px_count_visib"], info["px_count_valid"]) == (mask.sum(), (depth[mask] > 0).sum())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cam_t_w2c": [0, 0, 1.3]}, "no object of any scene in view"),
        ({"cam_t_w2c": None}, "needs both"),
        ({"cam_R_w2c": [1, 0, 0, 0, 1, 0, 0, 0, -1]}, "no rotation"),
        ({"fx": 4.2}, "in pixels"),
        ({"k1": 0.1}, "none of its keys"),
        ({"width": 320}, "leave out --width"),
    ],
)
def test_a_faulty_camera_is_refused(change, words, tmp_path):
    write(write_scenes(tmp_path, PILE), {"mine.json": json.dumps(OVERHEAD | change)})
    with pytest.raises(UserError, match=words):
        render(scenes=tmp_path, out=tmp_path / "set", camera=tmp_path / "mine.json", **SMALL)


def test_only_an_object_with_no_colour_changes_it_between_scenes(tmp_path, scenes_of):
    write(tmp_path / "pool", {"bare.stl": trimesh.creation.box((0.05, 0.04, 0.03))})
    write(tmp_path / "pool", {"blue.urdf": robot(link("body", BLOCK, 0.1, rgb="0.1 0.1 0.9"))})
    out, strongest = (
        render(scenes=scenes_of(count=8, num_objects=2), out=tmp_path / "set", **TINY),
        {1: set(), 2: set()},
    )
    for scene in out.glob("train/*"):
        for index, pose in enumerate(read(scene / "scene_gt.json")["0"]):
            pixels = read(scene / "rgb/000000.jpg")[read(scene / f"mask_visib/000000_{index:06d}.png") > 0]
            strongest[pose["obj_id"]] |= {pixels.sum(0).argmax()} if len(pixels) > 5 else set()
    assert len(strongest[1]) > 1 and strongest[2] == {2}


@pytest.mark.parametrize(
    "name", ["render.json", "models/models_info.json", "val/000000/scene_gt.json", "val/000000/scene_camera.json"]
)
@pytest.mark.parametrize("text", ['{"1": [1,],}', "[]", '{"0": 3}'])
def test_an_edited_file_is_named(name, text, small_dataset, tmp_path):
    out = write(shutil.copytree(small_dataset, tmp_path / "set"), {name: text})
    (out / "previews.png").unlink()
    with pytest.raises(UserError, match=name):
        render(scenes=small_dataset.parent, out=out, split="val", **TINY)


@pytest.fixture(scope="module")
def small_dataset(tmp_path_factory):
    folder = write_scenes(tmp_path_factory.mktemp("small"), PILE[1:2])
    return render(scenes=folder, out=folder / "set", split="val", **TINY)
