import numpy as np
import pybullet
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cluttergen.assets.poses import AT_ORIGIN, Pose

TRIPLES = st.tuples(*[st.floats(-4, 4)] * 3)
POSES = st.builds(lambda at, turn: Pose(at, tuple(Rotation.from_rotvec(turn).as_quat())), TRIPLES, TRIPLES)


@given(POSES, TRIPLES)
def test_a_pose_moves_a_point_as_scipy_does(pose, point):
    expected = Rotation.from_quat(pose.quaternion_xyzw).apply(point) + pose.position
    np.testing.assert_allclose(pose.apply(np.array(point)), expected, atol=1e-9)


@given(POSES, POSES)
def test_poses_compose_as_pybullets_do(outer, inner):
    ours, theirs = outer.then(inner), Pose(*pybullet.multiplyTransforms(*outer, *inner))
    np.testing.assert_allclose(ours.apply(np.eye(3)), theirs.apply(np.eye(3)), atol=1e-4)


@given(POSES)
def test_a_pose_and_its_inverse_cancel(pose):
    there_and_back = pose.then(Pose(*pybullet.invertTransform(*pose)))
    np.testing.assert_allclose(there_and_back.apply(np.eye(3)), AT_ORIGIN.apply(np.eye(3)), atol=1e-4)
