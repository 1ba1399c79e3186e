"""Objects as users save them give the right size, mass, colour and friction, or are named."""

import json
import os
import shutil
import struct
import tracemalloc

import mujoco
import numpy as np
import pybullet
import pytest
import trimesh
from PIL import Image
from scipy.spatial import ConvexHull

import cluttergen
from benchmarks.scene_check import is_stable
from cluttergen.assets.object_files import find_objects
from cluttergen.assets.preflight import refuse_early
from cluttergen.assets.preparation import load_pool
from cluttergen.assets.simplification import hull_vertices
from cluttergen.assets.supports import load_supports
from cluttergen.config import TaskConfig
from cluttergen.sim.bodies import add_support
from common.errors import UserError
from common.logs.console import Progress
from common.sim.bullet import Client
from tests.cluttergen.model_files import BLOCK, BLOCK_M, block, joint, link, named, robot, write
from tests.common.test_mesh_formats import BLOCKS

BODY, FINGER = link("body", BLOCK, 0.2), '<box size="0.01 0.02 0.02"/>'
MESH, CUBE = trimesh.creation.box(BLOCK_M), trimesh.creation.box([0.03] * 3)
Y_UP = trimesh.creation.box((0.06, 0.02, 0.04))
PURPLE_LINEAR = [0.214, 0.051, 0.604, 1]


def scaled(mesh, factor):
    return mesh.copy().apply_scale(factor)


def dae(mesh, metres, up="Z_UP"):
    points, corners = (" ".join(map(str, array.ravel())) for array in (mesh.vertices, mesh.faces))
    params = "".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ")
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit name="own" meter="{metres}"/><up_axis>{up}</up_axis></asset><library_geometries><geometry id="g"><mesh>
<source id="s"><float_array id="f" count="24">{points}</float_array><technique_common>
<accessor source="#f" count="8" stride="3">{params}</accessor></technique_common></source>
<vertices id="v"><input semantic="POSITION" source="#s"/></vertices>
<triangles count="12"><input semantic="VERTEX" source="#v" offset="0"/><p>{corners}</p></triangles>
</mesh></geometry></library_geometries><library_visual_scenes><visual_scene id="w"><node id="n">
<instance_geometry url="#g"/></node></visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#w"/></scene></COLLADA>"""


def pool_of(folder, files, **settings):
    return {item.name: item for item in load_pool(TaskConfig(objects=write(folder, files), **settings))}


def mjcf(out):
    return mujoco.MjModel.from_xml_path(str(out / "scene_000000.xml"))


def loaded(out):
    client = Client(pybullet)
    return client, cluttergen.load_scene(out / "scene_000000.json", client.id).objects[0]


def gripper(limits):
    mirror = '<mimic joint="to_right" multiplier="-1"/>'
    slides = joint("body", "right", 0.02, (0.01, 0.05)), joint("body", "left", 0.02, limits, mirror)
    return robot(BODY, link("right", FINGER, 0.01), link("left", FINGER, 0.01), *slides)


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        ({"a.glb": Y_UP}, {"units": "mm"}),
        ({"a.glb": scaled(Y_UP, 1000)}, {"units": "mm"}),
        ({"a.dae": dae(scaled(Y_UP, 100), 0.01, "Y_UP")}, {}),
        ({"a.3mf": scaled(MESH, 1000)}, {}),
        ({"a.urdf": robot(link("body", named("b.dae"), 0.2)), "b.dae": dae(scaled(MESH, 100), 0.01)}, {}),
        ({"a.urdf": robot(link("body", named("b.dae"), 0.2)), "b.dae": dae(MESH, 1, "Y_UP")}, {}),
        ({"a.urdf": robot(link("body", BLOCK, 0.2, visual=named("b.glb"))), "b.glb": Y_UP}, {"units": "mm"}),
        ({"a/google_16k/textured.obj": MESH, "a/google_16k/nontextured.stl": MESH}, {}),
        ({"scans/a/meshes/model.obj": MESH}, {}),
    ],
    ids=["glb", "glb in mm", "dae", "3mf", "urdf dae unit", "urdf dae axis", "urdf glb visual", "ycb", "gso"],
)
def test_the_block_has_its_size_however_it_is_saved(tmp_path, files, settings):
    (item,) = pool_of(tmp_path, files, **settings).values()
    assert 2 * item.half_extents == pytest.approx(BLOCK_M, abs=1e-5)
    assert item.visual.extents == pytest.approx(BLOCK_M, abs=1e-5)


@pytest.mark.parametrize("name", ["embedded.gltf", "fans.glb", "draco.glb", "normalized.glb", "millimetres.step"])
def test_a_pool_takes_packed_gltf_and_step(tmp_path, name):
    (item,) = pool_of(tmp_path, {name: BLOCKS[name]}).values()
    assert item.visual.extents == pytest.approx(BLOCK_M, abs=1e-5)
    assert item.visual.area == pytest.approx(0.0088, rel=0.001)


def test_a_pool_mixes_formats_units_and_names(tmp_path, caplog):
    files = {"box.obj": scaled(MESH, 1000), "box.stl": scaled(CUBE, 1000), "b.glb": Y_UP, "c.fbx": "?"}
    sizes = {name: item.visual.extents.max() for name, item in pool_of(tmp_path, files, units="mm").items()}
    assert sizes == pytest.approx({"box.obj": 0.06, "box.stl": 0.03, "b": 0.06})
    assert "c.fbx" in caplog.text


def test_obj_groups_are_convex_pieces(tmp_path, scenes_of):
    arms = [block((0.02, 0.08, 0.02), (x, 0, 0)) for x in (-0.04, 0.04)]
    text = trimesh.Scene([block((0.06, 0.02, 0.02), (0, -0.03, 0)), *arms]).export(file_type="obj")
    write(tmp_path, {"pool/u.obj": text.replace("\no ", "\ng ")})
    model = mjcf(scenes_of(physics="source", formats=["mjcf"]))
    assert (model.geom_contype[model.geom_bodyid == 1] > 0).sum() == 3


def test_a_group_for_each_face_is_one_piece(tmp_path):
    text = trimesh.creation.icosphere(3, 0.03).export(file_type="obj").replace("\nf ", "\ng face\nf ")
    (file,) = find_objects(write(tmp_path, {"ball.obj": text}), TaskConfig())
    assert [len(piece.vertices) for piece in file.read().pieces] == [642]


@pytest.mark.parametrize("name", ["a.glb", "a.urdf"])
def test_colours_are_linear_in_gltf_and_srgb_elsewhere(tmp_path, scenes_of, name):
    painted = Y_UP.copy()
    painted.visual = trimesh.visual.TextureVisuals(
        material=trimesh.visual.material.PBRMaterial(baseColorFactor=PURPLE_LINEAR)
    )
    write(tmp_path / "pool", {name: painted if "glb" in name else robot(link("body", BLOCK, 0.2, rgb="0.5 0.25 0.8"))})
    out = scenes_of(formats=["glb", "ply"])
    assert trimesh.load_mesh(out / "scene_000000.ply").visual.vertex_colors[-1].tolist() == [128, 64, 204, 255]
    glb = (out / "scene_000000.glb").read_bytes()
    material = json.loads(glb[20 : 20 + struct.unpack_from("<I", glb, 12)[0]])["materials"][1]
    assert material["pbrMetallicRoughness"]["baseColorFactor"] == pytest.approx(PURPLE_LINEAR, abs=0.002)


@pytest.mark.parametrize("through", ["mtl", "urdf"])
def test_textures_are_kept_on_reading(tmp_path, through):
    sheet = "mtllib a.mtl\nusemtl skin\nv 0 0 0\nv .1 0 0\nv 0 .1 0\nvt 0 0\nvt 1 0\nvt 0 1\nf 1/1 2/2 3/3\n"
    visual = f'<visual><geometry>{named("a.obj")}</geometry><material name="m"><texture filename="a.png"/></material>'
    urdf = robot(link("body", BLOCK, 0.2)).replace(f"<visual><geometry>{BLOCK}</geometry>", visual)
    write(
        tmp_path, {"a.obj": sheet} | ({"a.mtl": "newmtl skin\nmap_Kd a.png"} if through == "mtl" else {"a.urdf": urdf})
    )
    Image.new("RGB", (2, 2), (9, 8, 7)).save(tmp_path / "a.png")
    (file,) = find_objects(tmp_path, TaskConfig())
    (piece,) = file.read().look.pieces
    assert piece.visual.material.baseColorTexture.getpixel((0, 0)) == (9, 8, 7)
    assert piece.visual.uv == pytest.approx(10 * piece.vertices[:, :2])


@pytest.mark.parametrize(
    "others",
    [
        link("root", kg=0) + joint("root", "body"),
        link("world") + joint("world", "body"),
        link("root") + joint("root", "body"),
        link("grasp") + joint("body", "grasp") + link("tag", visual=FINGER) + joint("body", "tag"),
    ],
    ids=["massless root", "world", "empty root", "empty frames"],
)
def test_frames_weigh_nothing_and_the_body_is_free(tmp_path, scenes_of, others):
    write(tmp_path, {"pool/a.urdf": robot(BODY, others)})
    out = scenes_of(formats=["mjcf"])
    assert mjcf(out).body_mass[1] == pytest.approx(0.2)
    client, body = loaded(out)
    assert (client.getDynamicsInfo(body, -1)[0], client.getNumJoints(body)) == (pytest.approx(0.2), 0)


@pytest.mark.parametrize(("limits", "is_own_file"), [((-0.05, -0.01), True), ((0, 0.05), False)])
def test_a_mimic_joint_follows_its_leader(tmp_path, limits, is_own_file):
    item = pool_of(tmp_path, {"a.urdf": gripper(limits)})["a"]
    assert item.visual.extents == pytest.approx([0.06, 0.04, 0.04], abs=1e-5)
    assert item.joints == {"to_right": 0.01, "to_left": -0.01}
    assert (item.source_urdf is not None) == is_own_file


def test_friction_reaches_our_simulation_the_stand_in_and_mujoco(tmp_path, scenes_of):
    parts = link("top", FINGER, 0.01, friction=0.9), link("base", BLOCK, 0.2, friction=0.3), link("root", kg=0)
    files = {"a.urdf": robot(*parts, joint("root", "top", 0.02), joint("root", "base"))}
    item, client = pool_of(tmp_path / "pool", files)["a"], Client(pybullet)
    for physics, frictions in (("prepared", [0.3]), ("source", [0.9, 0.3])):
        assert client.getDynamicsInfo(client.loadURDF(str(item.urdf(physics))), -1)[1] == pytest.approx(0.3)
        out = scenes_of(formats=["mjcf"], physics=physics, out=tmp_path / physics)
        model, (world, body) = mjcf(out), loaded(out)
        assert world.getDynamicsInfo(body, -1)[1] == pytest.approx(0.3)
        # The floor and the table come first.
        assert model.geom_friction[model.geom_contype > 0, 0] == pytest.approx([0.5, 0.5, *frictions])
    mujoco.mj_step(model, data := mujoco.MjData(model), 100)
    assert set(data.contact.friction[:, 0]) == {0.3}


def test_a_support_keeps_its_friction(tmp_path):
    write(tmp_path, {"mat.urdf": robot(link("mat", '<box size="0.5 0.5 0.02"/>', 0, friction=0.8))})
    (support,), client = load_supports(TaskConfig(support=tmp_path)), Client(pybullet)
    assert client.getDynamicsInfo(add_support(client, support), -1)[1] == pytest.approx(0.8)


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + MESH.export(file_type="obj").partition("\n")[2], MESH.export(file_type="obj").replace(".", ",")],
    ids=["byte-order mark", "decimal commas"],
)
def test_a_mesh_that_pybullet_misreads_gets_a_stand_in(tmp_path, scenes_of, text):
    write(tmp_path / "pool", {"a.urdf": robot(link("body", named("b.obj"), 0.2)), "b.obj": text})
    path = scenes_of() / "scene_000000.json"
    assert json.loads(path.read_text())["objects"][0]["source"] == "objects/0_a/model.urdf"
    assert is_stable(path)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"bad.stl": MESH.export(file_type="stl")[:400]}, "cut short"),
        ({"bad.stl": scaled(MESH, 1000)}, "pass --units cm or mm"),
        ({"bad.urdf": robot(link("body", named("part.stl")))[:-20], "part.stl": MESH}, "not a valid URDF"),
        ({"bad.urdf": robot(link("body", named("gone.stl")))}, "gone.stl"),
        ({"bad.urdf": robot(link("body", BLOCK, 0))}, "no mass"),
        ({"bad.urdf": robot(link("body", BLOCK, 1, friction=-1))}, "negative"),
        ({"bad.urdf": gripper((0, 1)).replace('joint="to_right"', 'joint="to_left"')}, "mimics"),
        ({"bad/bad.urdf": robot(BODY), "bad/label.json": "{"}, "line 1 column 2"),
        ({"bad.urdf": robot(*(link(index) for index in range(1001)))}, "1,000 links"),
        ({"bad.urdf": robot(BODY, " " * 5_000_000)}, "larger than 5 MB"),
    ],
)
def test_one_bad_object_is_named_and_left_out_unless_strict(tmp_path, caplog, files, cause):
    assert list(pool_of(tmp_path, files | {"cube.stl": CUBE})) == ["cube"]
    assert "Leaving out bad" in caplog.text
    assert cause in caplog.text
    with pytest.raises(UserError, match=cause):
        pool_of(tmp_path, {}, strict=True)


def test_a_pool_with_nothing_left_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"none of the 2 objects.*a\.stl"):
        pool_of(tmp_path, {"a.stl": "", "b.stl": ""})


def test_one_bad_support_is_left_out(tmp_path, caplog):
    write(tmp_path, {"bad.stl": "", "slab.stl": scaled(MESH, 10)})
    assert [support.shape.name for support in load_supports(TaskConfig(support=tmp_path))] == ["slab"]
    assert "Leaving out bad" in caplog.text


@pytest.mark.parametrize(("size", "cause"), [(2 * 10**9, "larger than 500 MB"), (4 * 10**8, "over 1,000 MB")])
def test_huge_meshes_that_a_urdf_names_are_refused_unread(tmp_path, size, cause):
    urdf = robot(link("a", named("b.stl"), 1), link("b", named("b.stl"), 1), joint("a", "b"))
    os.truncate(write(tmp_path, {"a.urdf": urdf, "b.stl": ""}) / "b.stl", size)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=cause):
            pool_of(tmp_path, {})
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_the_early_check_refuses_only_a_job_that_would_end(tmp_path, caplog):
    os.truncate(write(tmp_path, {"a.stl": "", "b.stl": scaled(CUBE, 1000), "c.fbx": ""}) / "a.stl", 10**9)
    refuse_early({"objects": tmp_path, "units": "mm"})
    assert not caplog.text
    for settings in ({"objects": tmp_path}, {"support": tmp_path, "strict": True}, {"support": tmp_path / "a.stl"}):
        with pytest.raises(UserError, match="larger than"):
            refuse_early(settings)
    assert "c.fbx" in caplog.text
    assert "b.stl is 30 m across" in caplog.text


def test_names_that_are_not_utf_8_or_not_xml_stay_text(tmp_path, scenes_of):
    folder = write(tmp_path / os.fsdecode(b"St\xfccke"), {os.fsdecode(b"W\xfcrfel\x01&.urdf"): robot(BODY)})
    support = write(tmp_path, {os.fsdecode(b"Gr\xfcn.stl"): scaled(MESH, 10)}) / os.fsdecode(b"Gr\xfcn.stl")
    out = scenes_of(objects=folder, support=support, formats=["mjcf", "glb", "ply"], out=folder / "scenes")
    out = shutil.move(out, tmp_path / "out")
    assert json.loads((out / "scene_000000.json").read_text())["objects"][0]["name"] == "W\ufffdrfel\x01&"
    assert mjcf(out).body(1).name == "0_W\ufffdrfel\ufffd&"
    assert is_stable(out / "scene_000000.json")


def test_a_cut_file_in_the_cache_is_written_again(tmp_path):
    path = pool_of(tmp_path, {"cube.stl": CUBE})["cube"].urdf("prepared")
    whole = path.read_bytes()
    path.write_bytes(whole[:50])
    assert pool_of(tmp_path, {})["cube"].urdf("prepared").read_bytes() == whole


def test_a_smooth_scans_hull_is_thinned_within_its_tolerance():
    points = trimesh.creation.icosphere(5).vertices * (0.03, 0.02, 0.01)
    kept = hull_vertices(points)
    planes = ConvexHull(kept).equations
    assert len(kept) < len(points) / 5
    assert (points[::7] @ planes[:, :3].T + planes[:, 3]).max() < 0.0001


def test_progress_is_shown_within_an_object(tmp_path, monkeypatch):
    shares = []
    monkeypatch.setattr(Progress, "show", lambda self, share, status: shares.append(share))
    pool_of(tmp_path, {"new.stl": scaled(CUBE, 1.01)})
    assert len(shares) > 3
    assert (np.diff(shares) > 0).all()
