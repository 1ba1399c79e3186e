"""Each export, loaded in its real consumer, has the scene's poses, masses, frictions and textures."""

import json
import shutil

import mujoco
import numpy as np
import pybullet
import pytest
import trimesh
from PIL import Image
from pxr import Usd, UsdGeom, UsdPhysics, UsdShade
from scipy.spatial.transform import Rotation

import cluttergen
from cluttergen.assets.preparation import load_pool
from cluttergen.config import TaskConfig
from cluttergen.generation import generate
from cluttergen.graphics.visual_mesh import visual_of
from common.errors import UserError
from common.sim.bullet import Client
from tests.cluttergen.model_files import BLOCK, BLUE, GREEN, RED, YELLOW, joint, link, robot, write, write_textured

ODD_NAME = 'a "b" @c@ \\ ü\n}'
PURPLE = (128, 64, 204)
FORMATS = ["glb", "ply", "mjcf", "usd"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Scene 0 is as generated. In scene 1 the carton has been tipped over onto the others."""
    folder = tmp_path_factory.mktemp("exports")
    rolling = '<rolling_friction value="0.002"/><spinning_friction value="0.003"/></contact>'
    block = robot(link("body", BLOCK, 0.2, rgb="0.5 0.25 0.8", friction=0.3)).replace("</contact>", rolling)
    ball = trimesh.creation.icosphere(0, 0.03)
    ball.visual.vertex_colors = np.where(ball.vertices[:, :1] > 0, RED, BLUE)
    pool = write(write_textured(folder / "pool", lid=PURPLE), {"block.urdf": block, f"{ODD_NAME}.ply": ball})
    settings = {"objects": pool, "out": folder / "out", "count": 2, "num_objects": 3, "policy": "rrs", "num_workers": 0}
    path = generate(random_select_placing=False, **settings) / "scene_000001.json"
    scene = json.loads(path.read_text())
    scene["objects"][2] |= {"position": [0.1, 0.2, 0.8], "quaternion_xyzw": [0.1, 0.7, -0.1, 0.7]}
    path.write_text(json.dumps(scene))
    return generate(random_select_placing=False, formats=FORMATS, **settings)


def entries(out, number=1):
    return json.loads((out / f"scene_{number:06d}.json").read_text())["objects"]


def matrix(entry):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(entry["quaternion_xyzw"]).as_matrix(), entry["position"]
    return pose


def assert_is_the_cartons_skin(vertices, uv, image):
    """`vertices` are in the file's frame, and `uv` has v up."""
    assert np.abs(vertices[:, :2]) == pytest.approx(np.tile((0.05, 0.04), (len(vertices), 1)), abs=1e-5)
    expected = np.array([[BLUE, YELLOW], [RED, GREEN]])[1 * (vertices[:, 1] > 0), 1 * (vertices[:, 0] > 0)]
    assert (trimesh.visual.uv_to_color(uv, image)[:, :3] == expected).all()


def test_glb_has_poses_as_transforms_and_textures(out):
    import open3d

    glb = trimesh.load_scene(out / "scene_000001.glb", process=False)
    for index, entry in enumerate(entries(out), 1):
        assert glb.graph.get(f"{index}_{entry['name']}", "scene")[0] == pytest.approx(matrix(entry), abs=1e-6)
    assert glb.graph.get("3_carton")[0][:3, 3] == pytest.approx([0.1, 0.8, -0.2])
    (skin,) = (mesh for mesh in glb.geometry.values() if getattr(mesh.visual, "uv", None) is not None)
    assert_is_the_cartons_skin(skin.vertices, skin.visual.uv, skin.visual.material.baseColorTexture)
    model = open3d.io.read_triangle_model(str(out / "scene_000001.glb"))
    assert len(model.meshes) == 5
    assert sum(material.albedo_img is not None for material in model.materials) == 1


def test_ply_has_the_colours_of_textures_and_materials(out):
    colours = trimesh.load_mesh(out / "scene_000000.ply", process=False).visual.vertex_colors[:, :3]
    assert set(map(tuple, colours.tolist())) >= {RED, GREEN, BLUE, YELLOW, PURPLE}


def test_mujoco_has_textures_and_all_three_frictions(out):
    model = mujoco.MjModel.from_xml_path(str(out / "scene_000001.xml"))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    (geom,) = np.flatnonzero(model.geom_matid >= 0)
    mesh = model.geom_dataid[geom]
    faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] + model.mesh_face[faces].ravel()]
    in_world = vertices @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]
    uv = model.mesh_texcoord[model.mesh_texcoordadr[mesh] + model.mesh_facetexcoord[faces].ravel()] * (1, -1) + (0, 1)
    in_file = trimesh.transform_points(in_world, np.linalg.inv(matrix(entries(out)[2])))
    assert_is_the_cartons_skin(in_file, uv, Image.fromarray(model.tex_data.reshape(32, 32, -1)))
    assert model.geom_rgba[geom + 1, :3] * 255 == pytest.approx(PURPLE, abs=0.5)
    block = model.body("0_block").geomadr[0]
    assert [*model.geom_friction[block], model.geom_condim[block]] == pytest.approx([0.3, 0.003, 0.002, 6])


def test_usd_has_bodies_colliders_masses_and_materials(out, tmp_path):
    stage = Usd.Stage.Open(str(shutil.copytree(out, tmp_path / "moved") / "scene_000001.usd"))
    assert not stage.GetCompositionErrors()
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Z", 1)
    (physics,) = (prim for prim in stage.Traverse() if prim.IsA(UsdPhysics.Scene))
    assert not physics.GetPath().HasPrefix(stage.GetDefaultPrim().GetPath())
    parsed = UsdPhysics.LoadUsdPhysicsFromRange(stage, ["/World"])
    (table,) = parsed[UsdPhysics.ObjectType.CubeShape][1]
    assert [*table.halfExtents, table.localPos[2]] == pytest.approx([0.3, 0.35, 0.35, 0.35])
    assert [len(body.collisions) for body in parsed[UsdPhysics.ObjectType.RigidBody][1]] == [1] * 3
    bodies = [prim for prim in stage.Traverse() if prim.HasAPI(UsdPhysics.RigidBodyAPI)]
    assert [prim.GetMetadata("displayName") for prim in bodies] == ["block", ODD_NAME, "carton"]
    for prim, entry in zip(bodies, entries(out), strict=True):
        assert (
            pytest.approx(matrix(entry), abs=1e-6)
            == np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(0)).T
        )
    block, ball, carton = bodies
    assert UsdPhysics.MassAPI(block).GetMassAttr().Get() == pytest.approx(0.2)
    assert list(UsdPhysics.MassAPI(carton).GetCenterOfMassAttr().Get()) == pytest.approx([0, 0, 0.022], abs=0.002)
    friction = UsdShade.MaterialBindingAPI(block.GetChild("collision_0")).ComputeBoundMaterial("physics")[0]
    assert UsdPhysics.MaterialAPI(friction).GetDynamicFrictionAttr().Get() == pytest.approx(0.3)
    hull = np.array(UsdGeom.Mesh(carton.GetChild("collision_0")).GetPointsAttr().Get())
    assert [*hull.min(0), *hull.max(0)] == pytest.approx([-0.05, -0.04, 0, 0.05, 0.04, 0.05], abs=1e-4)
    assert len(set(UsdGeom.Mesh(ball.GetChild("visual_0")).GetDisplayColorAttr().Get())) == 2
    skin = carton.GetChild("visual_0")
    surface = UsdShade.MaterialBindingAPI(skin).ComputeBoundMaterial()[0].ComputeSurfaceSource()[0]
    file = surface.GetInput("diffuseColor").GetConnectedSources()[0][0].source.GetInput("file").Get().resolvedPath
    points, uv = (np.array(skin.GetAttribute(name).Get()) for name in ("points", "primvars:st"))
    assert_is_the_cartons_skin(points, uv, Image.open(file))


def test_pybullet_draws_a_stand_in_with_its_texture(out):
    client = Client(pybullet)
    cluttergen.load_scene(out / "scene_000000.json", client.id)
    pose = matrix(entries(out, 0)[2])
    view = client.computeViewMatrix((pose @ (0, 0, 0.14, 1))[:3], pose[:3, 3], pose[:3, 1])
    pixels = client.getCameraImage(8, 8, view, client.computeProjectionMatrixFOV(40, 1, 0.01, 1))[2]
    corners = np.reshape(pixels, (8, 8, 4))[1::5, 1::5, :3]
    assert ((corners > 80) == (np.array([[RED, GREEN], [BLUE, YELLOW]]) > 80)).all()


def test_maniskill_loads_the_scene_and_it_stays_put(out, vulkan, tmp_path):
    import sapien
    from mani_skill.envs.sapien_env import BaseEnv

    class Clutter(BaseEnv):
        def _load_scene(self, options):
            with pytest.raises(UserError, match="missing"):
                cluttergen.load_maniskill_scene(shutil.copy(out / "scene_000000.json", tmp_path), self.scene)
            assert not self.scene.actors
            self.clutter = cluttergen.load_maniskill_scene(out / "scene_000000.json", self.scene)

        def get_state_dict(self):
            """ManiSkill's own needs a robot."""
            return self.scene.get_sim_state()

    env = Clutter(robot_uids="none", sim_backend="physx_cpu", render_backend="cpu", reward_mode="none", obs_mode="none")
    for _ in range(2 * env.sim_freq):
        env.scene.step()
    for actor, entry in zip(env.clutter.objects, entries(out, 0), strict=True):
        assert actor.pose.to_transformation_matrix()[0].numpy() == pytest.approx(matrix(entry), abs=0.005)
    block, _, carton = (actor._objs[0] for actor in env.clutter.objects)
    body = block.find_component_by_type(sapien.physx.PhysxRigidDynamicComponent)
    assert (body.mass, body.collision_shapes[0].physical_material.dynamic_friction) == pytest.approx((0.2, 0.3))
    (shape,) = carton.find_component_by_type(sapien.render.RenderBodyComponent).render_shapes
    skin = shape.parts[0]
    image = Image.fromarray(skin.material.base_color_texture.download())
    assert_is_the_cartons_skin(skin.vertices, skin.get_vertex_uv() * (1, -1) + (0, 1), image)
    env.close()


def test_a_label_of_one_triangle_with_a_jpeg_loads_in_mujoco(tmp_path, scenes_of):
    pool = write_textured(tmp_path / "pool")
    Image.new("RGB", (8, 8), RED).save(pool / "label.jpg")
    label = "usemtl label\nv 0 0 .041\nv .01 0 .041\nv 0 .01 .041\nf 9/1 10/3 11/5\n"
    for name, text in (("carton.obj", label), ("carton.mtl", "newmtl label\nmap_Kd label.jpg\n")):
        write(pool, {name: (pool / name).read_text() + text})
    assert mujoco.MjModel.from_xml_path(str(scenes_of(formats=["mjcf"]) / "scene_000000.xml")).ntex == 2


def test_an_object_whose_file_has_changed_since_its_checkpoint_is_plain(tmp_path, caplog):
    (item,) = load_pool(TaskConfig(objects=write_textured(tmp_path, "lost")))
    write_textured(tmp_path, "lost", lid=PURPLE)
    (part,) = visual_of(item).parts
    assert (part.texture, part.colour) == (None, item.colour)
    assert part.vertices.max(0) == pytest.approx([0.05, 0.04, 0.04])
    assert "lost gets one plain colour" in caplog.text


def test_a_stated_inertia_is_exported_and_a_placeholder_is_not(tmp_path, scenes_of):
    turned = '<inertial><origin rpy="0 0 0.5"/>'
    half = link("{}", BLOCK, 0.1).replace('ixx="1e-4"', 'ixx="1e-5"').replace("1e-4", "3e-5")
    files = {
        "pair.urdf": robot(half.format("a").replace("<inertial>", turned), half.format("b"), joint("a", "b", 0.02)),
        "placeholder.urdf": robot(link("body", BLOCK, 0.2)).replace("1e-4", "1"),
    }
    write(tmp_path / "pool", files)
    out = scenes_of(num_objects=2, random_select_placing=False, formats=["mjcf", "usd"])
    own, turn = np.diag([1e-5, 3e-5, 3e-5]), Rotation.from_euler("z", 0.5).as_matrix()
    expected = [
        own + turn @ own @ turn.T + np.diag([2e-5, 2e-5, 0]),
        np.diag([20e-4, 40e-4, 52e-4]) * 0.2 / 12,
    ]
    model = mujoco.MjModel.from_xml_path(str(out / "scene_000000.xml"))
    stage = Usd.Stage.Open(str(out / "scene_000000.usd"))
    masses = [UsdPhysics.MassAPI(prim) for prim in stage.Traverse() if prim.HasAPI(UsdPhysics.MassAPI)]
    for index, (mass, tensor) in enumerate(zip(masses, expected, strict=True), 1):
        quaternion = mass.GetPrincipalAxesAttr().Get()
        in_usd = mass.GetDiagonalInertiaAttr().Get(), (quaternion.real, *quaternion.imaginary)
        for moments, wxyz in ((model.body_inertia[index], model.body_iquat[index]), in_usd):
            axes = Rotation.from_quat(wxyz, scalar_first=True).as_matrix()
            assert axes @ np.diag(moments) @ axes.T == pytest.approx(tensor, abs=2e-7)
