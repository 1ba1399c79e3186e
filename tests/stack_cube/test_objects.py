"""`--object` and `--target`."""

import dataclasses
import functools

import gymnasium
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from benchmarks.objects import arm_objects
from common.errors import UserError
from stack_cube import load_policy, train
from stack_cube.assets.object_files import load_objects
from stack_cube.config import ENV_ID, TaskConfig
from stack_cube.evaluation import evaluate
from stack_cube.task.base import TASKS
from stack_cube.task.rules import WIDEST_SPAWN_GAP_M, spawn_cubes

TINY = "--num-envs 1 --num-steps 8 --num-minibatches 2 --total-timesteps 16 --image-size 36 --num-workers 0"
TINY += " --eval-episodes 1 --eval-share 1 --num-eval-steps 3"


@pytest.fixture(scope="module")
def everyday(tmp_path_factory):
    return functools.cache(functools.partial(arm_objects.load, tmp_path_factory.mktemp("everyday")))


def saved(mesh, path, role="object"):
    mesh.export(path)
    return load_objects(**{role: path})[role]


@pytest.mark.parametrize(
    ("name", "width_mm", "height_mm", "symmetry"),
    [("eraser", 20, 11, 2), ("ball", 40, 40, 0), ("nut", 26, 13, 6), ("battery", 14, 14, 2), ("bracket", 14, 20, 2)],
)
def test_an_objects_resting_pose_and_grasp(everyday, name, width_mm, height_mm, symmetry):
    model = everyday("object", name)
    assert (1000 * model.width_m, 1000 * model.height_m) == pytest.approx((width_mm, height_mm), abs=1)
    assert model.symmetry == symmetry


@pytest.mark.parametrize(("name", "scale", "tilt"), [("a.obj", 1, 0), ("a.glb", 0.001, 0), ("a.ply", 0.001, -90)])
def test_a_tray_opens_upwards_whatever_its_unit_axes_and_origin(tmp_path, name, scale, tilt):
    mesh = arm_objects.TARGETS["tray"]().apply_translation((300, -200, 50)).apply_scale(scale)
    mesh.apply_transform(trimesh.transformations.rotation_matrix(np.radians(tilt), (1, 0, 0)))
    tray = saved(mesh, tmp_path / name, "target")
    assert tray.size_m == pytest.approx((0.13, 0.1, 0.022), abs=1e-3)
    assert (tray.thickness_m, tray.support_radius_m, tray.radius_m) == pytest.approx((0.003, 0.047, 0.082), abs=1.5e-3)


def test_the_cameras_show_a_urdfs_colours_and_a_texture(tmp_path, vulkan):
    link = '<link name="{}"><visual><geometry><box size="0.03 0.03 0.02"/></geometry><material name="{}">'
    link += '<color rgba="{} 1"/></material></visual><inertial><mass value="0.02"/></inertial></link>'
    joint = '<joint name="j" type="fixed"><parent link="a"/><child link="b"/><origin xyz="0 0 0.02"/></joint>'
    links = link.format("a", "blue", "0 0 1") + link.format("b", "cyan", "0 1 1")
    (tmp_path / "two.urdf").write_text(f"<robot>{links}{joint}</robot>")
    block = trimesh.creation.box((50, 50, 10))
    block.visual = trimesh.visual.TextureVisuals(np.full((8, 2), 0.5), image=Image.new("RGB", (4, 4), "magenta"))
    block.export(tmp_path / "block.obj")
    with gymnasium.make(ENV_ID, object=tmp_path / "two.urdf", target=tmp_path / "block.obj", obs_mode="rgb") as env:
        pixels = env.reset(seed=0)[0]["base_rgb"].flatten(0, 2).float()
        assert env.unwrapped.red_cube.mass.item() == pytest.approx(0.04, rel=0.02)
    shown = {tuple(pixel) for pixel in (pixels > 0.5 * pixels.amax(1, keepdim=True)).int().tolist()}
    assert {(0, 0, 1), (0, 1, 1), (1, 0, 1)} <= shown and not {(1, 0, 0), (0, 1, 0)} & shown


@pytest.mark.parametrize(
    ("size_mm", "role", "reason"),
    [
        ((70, 70, 40), "object", "70 mm wide"),
        ((40, 30, 3), "object", "3 mm high"),
        ((3, 3, 3), "object", "metres or millimetres"),
        ((100, 100, 100), "target", "100 mm high"),
    ],
)
def test_what_the_arm_cannot_handle_is_refused(tmp_path, size_mm, role, reason):
    with pytest.raises(UserError, match=reason):
        saved(trimesh.creation.box(size_mm), tmp_path / "box.stl", role)


def test_a_pair_that_does_not_suit_the_task_is_refused(everyday):
    tray = everyday("target", "tray")
    for task, objects, reason in [
        ("stack", {"target": tray}, "--task place"),
        ("place", {"object": everyday("object", "soap")}, "7.0 cm wide inside"),
        ("place", {"target": dataclasses.replace(tray, radius_m=0.13)}, "workspace"),
    ]:
        with pytest.raises(UserError, match=reason):
            TASKS[task](TaskConfig(), **objects)
    TASKS["place"](TaskConfig(), **load_objects(object="green"))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--object #10d030", "cannot tell"),
        ("--target bluish", "give a colour"),
        ("--object gone.stl", "check the path"),
    ],
)
def test_a_mistake_stops_training_before_it_starts(flags, reason, mistake, tmp_path):
    assert reason in mistake(train.main, *flags.split(), "--run-dir", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("gap_m", [0.12, WIDEST_SPAWN_GAP_M])
def test_large_things_start_apart_and_at_any_yaw(gap_m):
    poses = spawn_cubes(torch.full((200, 2), 0.03), torch.Generator().manual_seed(0), gap_m, turn_target=True).numpy()
    assert np.linalg.norm(poses[:, 0, :2] - poses[:, 1, :2], axis=1).min() >= gap_m - 1e-6
    assert np.abs(poses[..., :2] - (0.235, 0)).max() < 0.065
    assert np.ptp(2 * np.arctan2(poses[..., 6], poses[..., 3]), axis=0).min() > 6


def test_the_expert_puts_a_tall_bottle_into_a_tray(everyday, vulkan):
    objects = {"object": everyday("object", "bottle"), "target": everyday("target", "tray")}
    assert arm_objects.expert_success(2, task="place", **objects) == 1


def test_only_an_object_on_the_floor_is_placed(everyday, vulkan):
    import sapien

    objects = {"object": everyday("object", "eraser"), "target": everyday("target", "tray")}
    with gymnasium.make(ENV_ID, task="place", obs_mode="state_dict", **objects) as env:
        scene = env.unwrapped
        # In a corner, against the outside, and across the corner of the rim.
        for x_m, y_m, z_m, yaw, placed in [
            (0.05, 0.02, 0.009, 0, True),
            (0.0749, 0, 0.0055, 0, False),
            (0.052, 0.037, 0.028, 0.785, False),
        ]:
            env.reset(seed=0)
            scene.green_cube.set_pose(sapien.Pose((0.25, 0, 0.0015)))
            scene.red_cube.set_pose(sapien.Pose((0.25 + x_m, y_m, z_m), (np.cos(yaw / 2), 0, 0, np.sin(yaw / 2))))
            info = [env.step(torch.tensor([[0, 0, 0, 0, 1.0]]))[-1] for _ in range(5)][-1]
            assert info["success"] == placed
            assert scene.latest.object_position[0, 2] == pytest.approx(z_m, abs=0.002)


def test_the_checkpoint_holds_the_objects(tmp_path, vulkan, no_curves):
    arm_objects.OBJECTS["eraser"]().export(path := tmp_path / "eraser.stl")
    run = str(tmp_path / "run")
    train.main([*TINY.split(), "--object", str(path), "--target", "blue", "--run-dir", run])
    expected = load_objects(object=path, target="blue")
    path.unlink()
    train.main(["--resume", run, "--total-timesteps", "24"])
    assert expected.items() <= load_policy(run).env_kwargs.items()
    assert evaluate(checkpoint=run, episodes=1, num_workers=0).summary["episodes"] == 1
