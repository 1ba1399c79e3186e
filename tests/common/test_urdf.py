import codecs

import numpy as np
import pybullet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from common.errors import UserError
from common.geometry.urdf import Urdf

TRIPLES = st.tuples(*[st.floats(-3, 3)] * 3)
NEWLINES = st.sampled_from(["\n", "\r\n", "\r"])
URDF = """<?xml version="1.0"?>
<robot><link name="a"><collision><geometry><box size="1 2 3"/></geometry></collision></link><link name="b"/>
<joint name="j" type="revolute"><parent link="a"/><child link="b"/><origin xyz="{}" rpy="{}"/>
<axis xyz="0 0 2"/></joint>
</robot>"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("Würfel 部品") / "a.urdf"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Urdf(path)

    return read


@given(xyz=TRIPLES, rpy=TRIPLES, angle=st.floats(-3, 3), newline=NEWLINES, bom=st.booleans())
def test_a_urdfs_frames_are_those_that_pybullet_composes(read, xyz, rpy, angle, newline, bom):
    text = URDF.format(" ".join(map(repr, xyz)), " ".join(map(repr, rpy))).replace("\n", newline)
    pose = read(codecs.BOM_UTF8 * bom + text.encode()).poses({"j": angle})["b"]
    turn = pybullet.getQuaternionFromEuler((0, 0, angle))
    position, quaternion = pybullet.multiplyTransforms(xyz, pybullet.getQuaternionFromEuler(rpy), (0, 0, 0), turn)
    np.testing.assert_allclose(pose[:3, 3], position, atol=1e-5)
    np.testing.assert_allclose(pose[:3, :3], Rotation.from_quat(quaternion).as_matrix(), atol=1e-5)


def test_a_urdf_that_is_cut_anywhere_is_named(read):
    text = URDF.format("0 0 1", "0 0 0")
    for length in range(len(text)):
        with pytest.raises(UserError, match=r"a\.urdf"):
            read(text[:length])


@given(share=st.floats(0, 1), junk=st.binary(min_size=1, max_size=4))
def test_a_damaged_urdf_is_named_or_has_its_two_links(read, share, junk):
    content = URDF.format("0 0 1", "0 0 0").encode()
    at = int(share * len(content))
    try:
        assert len(read(content[:at] + junk + content[at + len(junk) :]).poses({})) == 2
    except UserError as error:
        assert "a.urdf" in str(error)


def test_what_simulators_load_and_yourdfpy_refuses_is_read(read):
    urdf = read("""<robot><!-- a -- b --><material name="red"><color rgba="1 0 0 1"/></material><link name="a">
        <inertial><mass value="2"/><inertia ixx=""/></inertial><collision><geometry/></collision><drake:tag/>
        <visual><geometry><capsule radius="1" length="2"/></geometry><material name="red"/></visual></link>
        <link name="b"/><joint name="j" type="prismatic"><parent link="a"/><child link="b"/><axis xyz="0 0 2"/>
        <limit effort="${effort}"/></joint></robot>""")
    (capsule,) = urdf.geometries("a", "visual")
    assert capsule.model.pieces[0].extents == pytest.approx([2, 2, 4], abs=0.1)
    assert capsule.colour == (1, 0, 0)
    assert not urdf.geometries("a", "collision")
    assert urdf.poses({"j": 0.5})["b"][2, 3] == 0.5


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<link name="a"', "not a valid URDF"),
        ('<link name="a"/><link name="b"/>', "one tree"),
        ('<link name="a"><visual><geometry><mesh filename="gone.stl"/></geometry></visual></link>', "gone.stl"),
        ('<link name="a"><visual><geometry><box size="1,5 2 3"/></geometry></visual></link>', "give 3 numbers"),
    ],
)
def test_a_broken_urdf_is_named(body, message, read):
    with pytest.raises(UserError, match=message):
        read(f"<robot>{body}</robot>").geometries("a", "visual")
