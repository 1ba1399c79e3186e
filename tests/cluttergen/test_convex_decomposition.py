"""Convex pieces hold the whole surface of a mesh, and leave its hollows free."""

import numpy as np
import pytest
import shapely
import trimesh
from scipy.spatial import ConvexHull

from cluttergen.assets.shapes import box
from common.geometry.convex_decomposition import decompose


def test_a_turned_bracket_with_a_bolt_hole_is_two_exact_plates():
    bracket = trimesh.creation.extrude_polygon(shapely.box(0, 0, 0.06, 0.004) | shapely.box(0, 0, 0.004, 0.04), 0.03)
    hole = trimesh.creation.cylinder(0.0025, segment=[(0.04, -1, 0.015), (0.04, 1, 0.015)])
    turn = trimesh.transformations.euler_matrix(0.3, 1.1, 2.0)
    volumes = sorted(ConvexHull(piece).volume for piece in decompose(bracket.difference(hole).apply_transform(turn)))
    assert len(volumes) == 2
    assert sum(volumes) == pytest.approx(bracket.volume, rel=0.01)


def test_an_open_box_of_no_thickness_with_faces_either_way_is_five_sheets():
    tote = box(0.3, 0.2, 0.1)
    tote.update_faces(tote.face_normals[:, 2] < 0.5)
    tote.faces[::2] = tote.faces[::2, ::-1]
    assert [np.ptp(piece, axis=0).min() < 0.0003 for piece in decompose(tote)] == [True] * 5
