"""A model's symmetries are those turns that neither its shape nor its colours show."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from trimesh.creation import box, cylinder, icosphere

from cluttergen.assets import shapes
from cluttergen.formats.datasets.bop_models import model_info, model_origin
from cluttergen.graphics.visual_mesh import VisualMesh
from common.geometry.meshes import join, read_model
from common.geometry.model import Model
from tests.cluttergen.model_files import write_textured

TILT = np.eye(4)
TILT[:3] = np.column_stack([Rotation.from_rotvec((0.3, 0.5, -0.8)).as_matrix(), (0.1, 0, 0.2)])
BRACKET = join([shapes.box(0.06, 0.02, 0.004), shapes.box(0.004, 0.02, 0.03, (0.028, 0, 0.004))])
CASES = {
    "brick": (box((0.06, 0.04, 0.02)), 3, 0),
    "square bar": (box((0.02, 0.02, 0.08)), 7, 0),
    "cube": (box((0.03,) * 3), 23, 0),
    "hexagonal nut": (cylinder(0.01, 0.008, 6), 11, 0),
    "pyramid": (trimesh.creation.cone(0.03, 0.05, 5), 4, 0),
    "rod": (cylinder(0.01, 0.08, 32), 1, 1),
    "bowl": (shapes.vessel(0.04, 0.08, 0.055), 0, 1),
    "ball": (icosphere(3, 0.03), 0, 3),
    "mug": (shapes.with_handle(shapes.vessel(0.039, 0.044, 0.082), 0.044, 0.042, 0.024), 0, 0),
    "bracket": (BRACKET, 0, 0),
}


@pytest.mark.parametrize("name", CASES)
def test_a_shapes_symmetries_are_found_in_any_frame(name):
    mesh, discrete, continuous = CASES[name]
    visual = VisualMesh.from_model(Model([mesh.copy().apply_transform(TILT)]))
    info, vertices = model_info(name, visual), 1000 * (visual.vertices - model_origin(visual))
    turns, lines = info.get("symmetries_discrete", []), info.get("symmetries_continuous", [])
    assert (len(turns), len(lines)) == (discrete, continuous)
    if continuous == 1:
        assert abs(lines[0]["axis"] @ TILT[:3, 2]) == pytest.approx(1)
        assert np.cross(1000 * (TILT[:3, 3] - model_origin(visual)) - lines[0]["offset"], TILT[:3, 2]) == pytest.approx(
            0, abs=0.01
        )
    for turn in turns if not continuous else ():
        assert KDTree(vertices).query(trimesh.transform_points(vertices, np.reshape(turn, (4, 4))))[0].max() < 0.2


def test_a_texture_that_shows_a_turn_rules_it_out(tmp_path):
    visual = VisualMesh.from_model(read_model(write_textured(tmp_path) / "carton.obj"))
    assert "symmetries_discrete" not in model_info("carton", visual)
