"""What a file says of its surfaces reaches the visual mesh, and survives the OBJ and the GLB that we write of it."""

import io
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image

from cluttergen.assets.poses import AT_ORIGIN
from cluttergen.formats.gltf import Node, glb_bytes
from cluttergen.formats.visual_files import part_files
from cluttergen.graphics import baking
from cluttergen.graphics.baking import sample
from cluttergen.graphics.visual_mesh import VisualMesh
from common.errors import UserError
from common.geometry.meshes import read_model
from common.geometry.model import Model, Surface
from common.geometry.urdf import Urdf
from tests.common import mesh_writers as write
from tests.common.mesh_writers import Gltf, save

R, G, B, GONE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (-1, -1, -1)
CARD = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], float), [[0, 1, 2, 3]]
UV = CARD[0][:, :2]
SPOTS = (np.arange(6) + 0.5) / 6


def png(*colours):
    """Upright stripes."""
    Image.fromarray(np.uint8([colours] * 2).repeat(8, 1)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def seen(visual, side=1):
    """The colours that rays along the z axis meet, at six places across the card."""
    colours = []
    for x in SPOTS:
        hits = [(-np.inf, GONE)]
        for part in visual.parts:
            flat = part.vertices[part.faces] * (1, 1, 0)
            weights = trimesh.triangles.points_to_barycentric(flat, np.tile((x, 0.37, 0), (len(flat), 1)))
            for face, weight in ((f, w) for f, w in zip(part.faces, weights, strict=True) if w.min() >= 0):
                colour = (
                    sample(part.image(), weight @ part.uv[face]) if part.texture else weight @ part.vertex_colours[face]
                )
                hits.append((side * weight @ part.vertices[face, 2], 255 * colour))
        colours.append(max(hits, key=lambda hit: hit[0])[1])
    return np.array(colours)


def obj(mtl, uv=UV, faces="usemtl a\nf 1/1 2/2 3/3 4/4\n", **images):
    rows = [f"v {write.spaced(point)}" for point in CARD[0]] + [f"vt {write.spaced(spot)}" for spot in uv]
    files = {"a.obj": "\n".join(["mtllib a.mtl", *rows, faces]), "a.mtl": f"newmtl a\n{mtl}\n"}
    return files | {f"{name}.png": image for name, image in images.items()}


def glb(image, uv=UV, sampler=None, colours=None, pbr=None, **material):
    pbr = {"baseColorTexture": {"index": 0}} | (pbr or {})
    file = Gltf(
        materials=[material | {"pbrMetallicRoughness": pbr}], images=[{"uri": "a.png"}], samplers=[sampler or {}]
    )
    file.document["textures"] = [{"source": 0, "sampler": 0}]
    values = {"POSITION": CARD[0], "TEXCOORD_0": uv} | ({} if colours is None else {"COLOR_0": colours})
    attributes = {name: file.accessor(value) for name, value in values.items()}
    file.primitives.append(
        {"attributes": attributes, "indices": file.accessor([0, 1, 2, 0, 2, 3], "u4"), "material": 0}
    )
    return {"a.glb": file.binary(), "a.png": image}


def dae(image, uv=UV, sampler="", extra=""):
    libraries = f"""<library_images><image id="i"><init_from>a.png</init_from></image></library_images>
        <library_effects><effect id="e"><profile_COMMON>
        <newparam sid="a"><surface type="2D"><init_from>i</init_from></surface></newparam>
        <newparam sid="b"><sampler2D><source>a</source>{sampler}</sampler2D></newparam><technique sid="c"><phong>
        <diffuse><texture texture="b" texcoord="UV">{extra}</texture></diffuse></phong></technique>
        </profile_COMMON></effect></library_effects>
        <library_materials><material id="m"><instance_effect url="#e"/></material></library_materials>"""
    nodes = """<node><instance_geometry url="#part"><bind_material><technique_common>
        <instance_material symbol="slot" target="#m"/></technique_common></bind_material></instance_geometry></node>"""
    source = f"""<source id="uv"><float_array id="st" count="8">{write.spaced(uv)}</float_array><technique_common>
        <accessor source="#st" count="4" stride="2"><param name="S" type="float"/><param name="T" type="float"/>
        </accessor></technique_common></source><vertices"""
    text = write.dae(CARD, nodes=nodes, libraries=libraries).replace("<vertices", source)
    return {
        "a.dae": text.replace("<vcount", '<input semantic="TEXCOORD" source="#uv" offset="0"/><vcount'),
        "a.png": image,
    }


def three_mf(image, uv, style):
    spots = "".join(f'<tex2coord u="{u}" v="{v}"/>' for u, v in uv)
    points = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in CARD[0])
    faces = "".join(
        f'<triangle v1="0" v2="{a}" v3="{b}" pid="4" p1="0" p2="{a}" p3="{b}"/>' for a, b in ((1, 2), (2, 3))
    )
    layers = "".join(f'<multi pindices="0 {row}"/>' for row in range(4))
    content = io.BytesIO(
        write.three_mf(
            f'<texture2d id="2" path="/a.png" tilestyleu="{style}"/><texture2dgroup id="3" texid="2">{spots}'
            '</texture2dgroup><basematerials id="5"><base displaycolor="#000000"/></basematerials>'
            f'<multiproperties id="4" pids="5 3">{layers}</multiproperties>'
            f'<object id="1"><mesh><vertices>{points}</vertices><triangles>{faces}</triangles></mesh></object>'
        )
    )
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("a.png", image)
    return {"a.3mf": content.getvalue()}


THRICE = UV * (3, 1) - (1, 0)
RED_BLUE, LEAF = png(R, B), png((*B, 0), (*G, 255), (*B, 0))
CLAMPED, MIRRORED, CUT = [R, R, R, B, B, B], [B, R, R, B, B, R], [GONE, GONE, G, G, GONE, GONE]
YELLOW = (255, 255, 0)
CASES = {
    "mtl scale and offset": (obj("map_Kd -o 0,5 0 -s 0.5 1 1 a.png", a=RED_BLUE), [B] * 6),
    "mtl repeats": (obj("map_Kd -s 3 a.png", a=RED_BLUE), [R, B] * 3),
    "mtl clamp": (obj("map_Kd -clamp on a.png", THRICE, a=RED_BLUE), CLAMPED),
    "mtl grey": (obj("Kd 0.2"), [(51, 51, 51)] * 6),
    "mtl opacity map": (obj("Kd 0 1 0\nmap_d a.png", a=png((0,) * 3, (255,) * 3, (0,) * 3)), CUT),
    "mtl alpha": (obj("map_Kd a.png\nmap_d a.png", a=LEAF), CUT),
    "mtl all invisible": (obj("Kd 0 1 0\nTr 1"), [G] * 6),
    "mtl 16 bits": (
        obj("map_Kd a.png") | {"a.png": Image.fromarray(np.full((2, 2), 2**15, np.uint16))},
        [(128,) * 3] * 6,
    ),
    "gltf clamp": (glb(RED_BLUE, THRICE, {"wrapS": 33071}), CLAMPED),
    "gltf mirror": (glb(RED_BLUE, THRICE, {"wrapS": 33648}), MIRRORED),
    "gltf mask": (glb(LEAF, alphaMode="MASK"), CUT),
    "gltf repeated blend": (glb(png((*B, 0), (*G, 90)), THRICE, alphaMode="BLEND"), [GONE, G] * 3),
    "gltf opaque": (glb(LEAF), [B, B, G, G, B, B]),
    "gltf grey factor": (glb(png(R), pbr={"baseColorFactor": [0.214] * 3 + [1]}), [(128, 0, 0)] * 6),
    "gltf one vertex colour": (glb(png(YELLOW), colours=[(0, 1, 1)] * 4), [G] * 6),
    "gltf vertex colours": (
        glb(png(YELLOW, B), THRICE, colours=[(0, 1, 1), (1, 1, 1), (1, 1, 1), (0, 1, 1)]),
        [B if index % 2 else (255 * x, 255, 0) for index, x in enumerate(SPOTS)],
    ),
    "dae clamp": (dae(RED_BLUE, THRICE, "<wrap_s>CLAMP</wrap_s>"), CLAMPED),
    "dae repeats": (dae(RED_BLUE, extra="<extra><technique><repeatU>3</repeatU></technique></extra>"), [R, B] * 3),
    "dae alpha": (dae(LEAF), CUT),
    "3mf mirror, in layers": (three_mf(RED_BLUE, THRICE, "mirror"), MIRRORED),
}


def visual_of(folder, files):
    for name in [name for name, content in files.items() if isinstance(content, Image.Image)]:
        files[name].save(folder / name)
        files = {key: content for key, content in files.items() if key != name}
    return VisualMesh.from_model(read_model(save(folder, files)))


def as_written(visual, folder):
    """Itself, and what comes back from its OBJ files and from its GLB."""
    files = part_files({f"part_{index}": part for index, part in enumerate(visual.parts)})
    save(folder, files | {"whole.glb": glb_bytes([Node("it", visual, AT_ORIGIN)], y_up=False)})
    pieces = [read_model(folder / f"part_{index}.obj").pieces[0] for index in range(len(visual.parts))]
    return visual, VisualMesh.from_model(Model(pieces)), VisualMesh.from_model(read_model(folder / "whole.glb"))


@pytest.mark.parametrize("case", CASES)
def test_a_card_shows_what_its_file_says(case, tmp_path):
    files, expected = CASES[case]
    own, from_obj, from_glb = as_written(visual_of(tmp_path, files), tmp_path)
    for visual in (own, from_glb, from_obj) if own.parts[0].texture else (own, from_glb):
        assert seen(visual) == pytest.approx(np.array(expected), abs=3)


@pytest.mark.parametrize("back", ["f 4 3 2 1", "f 3 2 1\nf 1 4 3"])
def test_each_side_of_a_sheet_has_its_own_material(back, tmp_path):
    files = obj("Kd 1 0 0\nnewmtl b\nKd 0 0 1", faces=f"usemtl b\n{back}\nusemtl a\nf 1 2 3 4\n")
    own, _, from_glb = as_written(visual_of(tmp_path, files), tmp_path)
    assert not any(part.is_double_sided for part in own.parts)
    for visual in (own, from_glb):
        assert (seen(visual).round().tolist(), seen(visual, -1).round().tolist()) == ([list(R)] * 6, [list(B)] * 6)


def test_an_invisible_material_is_left_out(tmp_path):
    files = obj("Kd 1 0 0\nnewmtl b\nKd 0 0 1\nd 0", faces="usemtl a\nf 1 2 3\nusemtl b\nf 1 3 4\n")
    assert seen(visual_of(tmp_path, files)).round().tolist() == [list(GONE)] * 2 + [list(R)] * 4


@pytest.mark.parametrize(
    ("files", "finishes"),
    [
        (obj("Kd 1 0 0"), [(None, None)]),
        (obj("Kd 1 0 0\nPm 1\nPr 0.25"), [(1, 0.25)]),
        (obj("Kd 1 0 0\nKs 1 1 1\nNs 30\nKa 1 1 1\nillum 3"), [(1, 0.5)]),
        (glb(png(R)), [(None, None)]),
        (glb(png(R), pbr={"roughnessFactor": 0.25}), [(1, 0.25)]),
        (glb(png((0, 51, 0), (0, 102, 255)), pbr={"metallicRoughnessTexture": {"index": 0}}), [(1, 0.4), (0, 0.2)]),
    ],
)
def test_a_finish_is_kept_if_it_is_stated(files, finishes, tmp_path):
    for visual in as_written(visual_of(tmp_path, files), tmp_path)[:2]:
        assert [(part.metallic, part.roughness) for part in visual.parts] == finishes


@pytest.mark.parametrize("shape", ['<box size="1 1 1"/>', '<sphere radius="1"/>', '<cylinder radius="1" length="1"/>'])
def test_a_urdfs_texture_covers_a_primitive(shape, tmp_path):
    visual = f'<visual><geometry>{shape}</geometry><material name="m"><texture filename="a.png"/></material></visual>'
    urdf = Urdf(save(tmp_path, {"a.urdf": f'<robot><link name="a">{visual}</link></robot>', "a.png": RED_BLUE}))
    (part,) = VisualMesh.from_model(urdf.geometries("a", "visual")[0].model).parts
    colours = sample(part.image(), part.uv[part.faces].mean(1))
    assert colours.mean(0) == pytest.approx([0.5, 0, 0.5], abs=0.05)
    assert urdf.textures() == [tmp_path / "a.png"]


FAR = write.cuboid(0.21, 0.13, 0.09, (512345.678, 5412345.678, 312.3))
MOVED = '<node><translate>{} 5412345.678 0</translate><instance_geometry url="#part"/></node>'


@pytest.mark.parametrize(
    "files",
    [
        {"a.obj": write.obj(FAR)},
        {"a.ply": write.ply(FAR)},
        {"a.stl": write.as_mesh(FAR).export(file_type="stl_ascii")},
        {"a.dae": write.dae(FAR)},
        {"a.dae": write.dae(write.cuboid(0.1, 0.13, 0.09), nodes=MOVED.format(512345.6) + MOVED.format(512345.71))},
        {"a.3mf": write.three_mf(write.three_mf_object(FAR))},
    ],
)
def test_a_mesh_in_map_coordinates_keeps_its_shape(files, tmp_path):
    vertices = visual_of(tmp_path, files).vertices
    assert vertices.max(0) == pytest.approx([0.105, 0.065, 0.045], abs=1e-6)
    assert vertices.min(0) == pytest.approx([-0.105, -0.065, -0.045], abs=1e-6)


@pytest.mark.parametrize(
    "files",
    [{"a.stl": write.stl(FAR)}, {"a.ply": write.ply(FAR, "binary_little_endian")}, {"a.glb": Gltf.of(FAR).binary()}],
)
def test_a_shape_that_its_file_has_rounded_away_is_refused(files, tmp_path):
    with pytest.raises(UserError, match="so far from its origin"):
        read_model(save(tmp_path, files))


def test_a_clamped_edge_keeps_its_colour_in_a_small_mipmap():
    image = Image.fromarray(np.repeat(np.uint8([[(255, 0, 0), (0, 0, 255)]]), 32, axis=1))
    beyond = Surface(np.eye(3), np.array([[0, 1, 2]]), np.array([(1.1, 0), (1.4, 0), (1.1, 1)]))
    surface, image = baking.unwrap(beyond, image, ("clamp", "repeat"))
    for step in (-0.1, 0, 0.1):
        assert (baking.sample(image, surface.uv + np.array([step, 0])) == (0, 0, 1)).all()
