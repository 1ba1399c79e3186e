"""The renderer's depth, shadows, edges and finishes."""

import numpy as np
import pytest
import trimesh

from common.geometry.normals import crease_normals
from common.graphics.camera import Camera, direction
from common.graphics.camera_response import CameraResponse, apply_camera_response
from common.graphics.mesh import Drawable
from common.graphics.rasterizer import project, rasterize
from common.graphics.renderer import Lamp, Renderer
from common.graphics.shading import Environment

OVERHEAD = Camera.centred(64, 64, 64.0)._replace(
    position=np.array([0, 0, 1.0]), camera_from_world=np.diag([1.0, -1, -1])
)
DARK = Environment(np.zeros(3), np.zeros(3), np.empty((0, 5)))
FLOOR = Drawable.plain(trimesh.creation.box((1.2, 1.2, 0.02)).apply_translation((0, 0, -0.01)), (1, 1, 1))


def test_a_floor_that_reaches_behind_the_camera_has_no_cracks():
    floor = trimesh.creation.box((40, 40, 0.01)).subdivide().subdivide()
    camera = Camera.centred(65, 49, 60.0).aimed(np.array([0, 0, 1.005]), np.array([1, 0, 0.005]))
    raster = rasterize(project(np.float32(floor.vertices), camera.projection), np.int32(floor.faces), 65, 49)
    expected = np.sqrt(0.5) * (1 + (np.arange(49) - 24) / 60)
    assert raster.inverse_depth == pytest.approx(np.tile(expected[:, None], 65), rel=1e-5)


def test_a_board_casts_its_shadow_away_from_the_lamp():
    board = Drawable.plain(trimesh.creation.box((0.2, 0.2, 0.002)).apply_translation((0, 0, 0.2)), (1, 1, 1))
    frame = Renderer([[board], [FLOOR]]).frame(OVERHEAD, [Lamp(direction(0, np.pi / 4), np.ones(3), 50)], DARK)
    assert frame.light[32, 19] == pytest.approx(0)
    assert frame.light[32, 45] == pytest.approx(np.sqrt(0.5), rel=0.08)


def test_edges_are_smooth_in_the_light_and_exact_in_the_labels():
    disc = Drawable.plain(trimesh.creation.cylinder(0.3, 0.0002, 128).apply_translation((0, 0, 0.0001)), (0, 0, 0))
    sky = Environment(np.ones(3), np.zeros(3), np.empty((0, 5)))
    frame = Renderer([[disc], [FLOOR]]).frame(OVERHEAD, [Lamp(direction(0, 1), np.zeros(3))], sky)
    radii = np.hypot(*np.indices((64, 64)) - 31.5) / 64
    assert ((frame.instances == 0) == (radii < 0.3))[np.abs(radii - 0.3) > 0.0002].all()
    is_between = np.abs(frame.light[..., 0] - 0.5) < 0.35
    assert is_between.sum() > 40 and np.abs(radii[is_between] - 0.3).max() < 0.5 / 64


def test_plastic_has_a_white_highlight_and_metal_one_of_its_own_colour():
    ball, lamp = Drawable.plain(trimesh.creation.icosphere(3, 0.3), (1, 0.1, 0.1)), Lamp(direction(0, 1.4), np.ones(3))
    plastic, metal = (
        Renderer([[ball._replace(metallic=metallic, roughness=0.2)]]).frame(OVERHEAD, [lamp], DARK).light[20:44, 20:44]
        for metallic in (0, 1)
    )
    assert plastic[..., 1].max() > 0.4 * plastic[..., 0].max() and metal[..., 1].max() < 0.02 * metal[..., 0].max()
    assert plastic[12, 0, 0] > 0.5 > 0.1 > metal[12, 0, 0]


def test_a_faultless_camera_encodes_srgb_and_a_real_one_clips_and_adds_noise():
    light = np.full((32, 32, 3), (0.214, 0.051, 0.604), np.float32)
    assert np.abs(apply_camera_response(light, CameraResponse()) - np.array([128, 64, 204])).max() <= 1
    image = apply_camera_response(light, CameraResponse(gains=np.full((2, 2, 3), 2.0), noise=0.03))
    assert (image[..., 2] == 255).all() and 2 < image[..., 0].std() < 6


def test_normals_are_smooth_round_a_can_and_sharp_at_its_rim():
    can = trimesh.creation.cylinder(1, 1, 32)
    rows, faces, normals = crease_normals(can.vertices, can.faces)
    on_side = np.abs(normals[:, 2]) < 0.5
    assert (len(rows), on_side.sum()) == (2 * 33 + 64, 64)
    assert normals[on_side, :2] == pytest.approx(can.vertices[rows][on_side, :2], abs=0.04)
    assert (can.vertices[rows][faces] == can.triangles).all()
