"""Each mesh format, as exporters write it."""

import re
import sys
import zipfile

import DracoPy
import meshopt
import numpy as np
import pytest
import trimesh

from common.errors import UserError
from common.geometry.meshes import join, model_files, read_mesh, read_model
from tests.common import mesh_writers as write
from tests.common.mesh_writers import Gltf, cuboid, extruded, save

BLOCK_MM, BLOCK_M = cuboid(60, 40, 20), cuboid(0.06, 0.04, 0.02)
BLOCK_OBJ, BLOCK = write.obj(BLOCK_MM), write.as_mesh(BLOCK_M)
BLOCK_3MF, BLOCK_STL = write.three_mf_object(BLOCK_MM), write.stl(BLOCK_MM)
ASCII_STL = write.as_mesh(BLOCK_MM).export(file_type="stl_ascii")
MIXED = BLOCK_MM[0], [[3, 2, 1], [3, 1, 0], *BLOCK_MM[1][1:]]
U = extruded(write.U_OUTLINE, 20)
GREEN = (10, 200, 30)


def fans_and_a_strip():
    file = Gltf()
    attributes = {"POSITION": file.accessor(write.y_up(BLOCK_M[0]))}
    for mode, corners in [(6, [3, 2, 1, 0]), (6, [4, 5, 6, 7]), (5, [4, 0, 5, 1, 6, 2, 7, 3, 4, 0]), (1, [0, 6])]:
        file.primitives.append({"attributes": attributes, "indices": file.accessor(corners, "u1"), "mode": mode})
    return file


def draco():
    file = Gltf.of(BLOCK_M, extensionsRequired=["KHR_draco_mesh_compression"])
    view = file.view(DracoPy.encode(write.y_up(BLOCK.vertices), BLOCK.faces, quantization_bits=16))
    file.primitives[0]["extensions"] = {
        "KHR_draco_mesh_compression": {"bufferView": view, "attributes": {"POSITION": 0}}
    }
    for accessor in file.document["accessors"]:
        del accessor["bufferView"]
    return file


def quantized(normalized=False, packed=False):
    """As gltfpack writes: padded 16-bit positions that the node scales, and with -c their view compressed."""
    file, steps = Gltf.of(BLOCK_M, extensionsRequired=["KHR_mesh_quantization"]), 32767 / 0.03
    rows = np.pad(np.round(write.y_up(BLOCK.vertices) * steps), ((0, 0), (0, 1))).astype("i2")
    file.primitives[0]["attributes"]["POSITION"] = file.accessor(rows, "i2", type="VEC3", normalized=normalized)
    file.node["scale"], view = [0.03 if normalized else 1 / steps] * 3, file.document["bufferViews"][-1]
    view["byteStride"] = 8
    if packed:
        stored = file.document["bufferViews"][file.view(meshopt.encode_gltf_buffer(rows, "ATTRIBUTES"))]
        layout = {"count": len(rows), "byteStride": 8, "mode": "ATTRIBUTES"}
        view |= {"buffer": 1, "extensions": {"EXT_meshopt_compression": stored | layout}}
    return file


def sparse():
    file = Gltf.of(cuboid(0.06, 0.04, 0.5))
    indices = {"bufferView": file.view(bytes([4, 5, 6, 7])), "componentType": 5121}
    values = {"bufferView": file.view(write.y_up(BLOCK_M[0][4:]).astype("f4").tobytes())}
    file.document["accessors"][0]["sparse"] = {"count": 4, "indices": indices, "values": values}
    return file


def morphed():
    file = Gltf.of(cuboid(0.06, 0.04, 0.01))
    file.primitives[0]["targets"] = [{"POSITION": file.accessor(np.repeat([(0, 0, 0), (0, 0.02, 0)], 4, axis=0))}]
    file.node["weights"] = [0.5]
    return file


def skinned():
    file = Gltf.of(BLOCK_MM)
    file.primitives[0]["attributes"] |= {
        "JOINTS_0": file.accessor(np.zeros((8, 4)), "u1"),
        "WEIGHTS_0": file.accessor([(1, 0, 0, 0)] * 8),
    }
    inverse = file.accessor([np.diag([0.01, 0.01, 0.01, 1]).ravel()])
    file.node |= {"skin": 0, "scale": [7, 7, 7]}
    file.document["nodes"].append({"scale": [0.1] * 3})
    file.document |= {"skins": [{"joints": [1], "inverseBindMatrices": inverse}], "scenes": [{"nodes": [0, 1]}]}
    return file


def mirrored_under_a_turned_parent():
    file = Gltf.of(cuboid(0.04, 0.06, 0.02), scenes=[{"nodes": [0]}, {"nodes": [1]}], scene=1)
    file.node["matrix"] = np.diag([-1, 1, 1, 1]).ravel().tolist()
    file.document["nodes"].append({"children": [0], "rotation": [0, 0.5**0.5, 0, 0.5**0.5]})
    return file


def in_another_part():
    component = '<component objectid="1" p:path="/3D/Objects/Other.model" transform="2 0 0 0 1 0 0 0 1 9 9 9"/>'
    support = write.three_mf_object(cuboid(99, 99, 99), 'id="2" type="support"')
    resources = f'<object id="1"><components>{component}</components></object>{support}'
    build = '<item objectid="1"/><item objectid="2"/>'
    return write.three_mf(resources, build, other_resources=write.three_mf_object(cuboid(30, 40, 20)))


BLOCKS = {
    "relative.obj": write.obj(BLOCK_MM, relative=True),
    "comments.obj": BLOCK_OBJ.replace("\n", " # a note\n"),
    "tight_comments.obj": BLOCK_OBJ.replace("\n", "#note\n"),
    "folder_in_comment.obj": BLOCK_OBJ.replace("\nv", "\n# C:\\scans\\\nv"),
    "continued.obj": BLOCK_OBJ.replace("f 1 ", "f 1 \\\n  "),
    "commas.obj": write.obj(cuboid(60, 40, 20, (0.25, 0.5, 0.75))).replace(".", ","),
    "normals.obj": "vn 0 0 1\n" + re.sub(r"(?<= )(\d)(?=[ \n])", r"\1//1", BLOCK_OBJ) + "l 1 7\n",
    "loose_edge.obj": BLOCK_OBJ + "v 0 0 99\nl 1 9",
    "no_last_line_feed.obj": BLOCK_OBJ.rstrip(),
    "indented.obj": BLOCK_OBJ.replace("\n", "\r\n\t").replace(" ", "  "),
    "padded.stl": BLOCK_STL + bytes(16),
    "padded_solid.stl": b"solid" + BLOCK_STL[5:] + b"\r\n",
    "uncounted.stl": bytes(84) + BLOCK_STL[84:],
    "wide.stl": ASCII_STL.encode("utf-16"),
    "commas.stl": ASCII_STL.replace(".", ","),
    "mixed.ply": write.ply(MIXED),
    "mixed_little.ply": write.ply(MIXED, "binary_little_endian"),
    "mixed_big.ply": write.ply(MIXED, "binary_big_endian"),
    "no_last_line_feed.ply": write.ply(MIXED).rstrip(),
    "embedded.gltf": Gltf.of(BLOCK_M).text(),
    "windows.gltf": Gltf.of(BLOCK_M).text().replace("\n", "\r\n").encode("utf-8-sig"),
    "counts_as_floats.gltf": re.sub(r'(": \d+)(?=[,\n])', r"\1.0", Gltf.of(BLOCK_M).text()),
    "fans.glb": fans_and_a_strip().binary(),
    "draco.glb": draco().binary(),
    "quantized.glb": quantized().binary(),
    "normalized.glb": quantized(normalized=True).binary(),
    "meshopt.glb": quantized(packed=True).binary(),
    "sparse.glb": sparse().binary(),
    "morphed.glb": morphed().binary(),
    "skinned.glb": skinned().binary(),
    "nested.glb": mirrored_under_a_turned_parent().binary(),
    "centimetres.dae": write.dae(cuboid(6, 4, 2), 0.01),
    "y_up.dae": write.dae((write.y_up(BLOCK_M[0]), BLOCK_M[1]), up="Y_UP"),
    "nested.dae": write.dae(
        cuboid(0.04, 0.03, 0.02),
        nodes='<node><scale>2 1 1</scale><node><rotate>0 0 1 90</rotate><instance_geometry url="#part"/></node></node>',
    ),
    "wide.dae": write.dae(BLOCK_M).encode("utf-16"),
    "plain.3mf": write.three_mf(BLOCK_3MF),
    "inches.3mf": write.three_mf(write.three_mf_object((BLOCK_MM[0] / 25.4, BLOCK_MM[1])), unit="inch"),
    "sliced.3mf": in_another_part(),
    "millimetres.step": write.step(BLOCK_MM),
    "metres.STP": write.step(BLOCK_M, "$").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_block_is_read_whole_and_facing_outwards(name, tmp_path, caplog):
    model = read_model(save(tmp_path, {name: BLOCKS[name]}))
    mesh = join(model.shapes()).apply_scale(1000 * (model.metres_per_unit or 0.001))
    assert mesh.extents[[0, 2, 1] if model.up_axis == "y" else ...] == pytest.approx((60, 40, 20), rel=1e-3)
    assert (mesh.area, mesh.volume) == pytest.approx((8800, 48000), rel=1e-3)
    assert mesh.is_watertight and not caplog.text


@pytest.mark.parametrize(("name", "writer"), [("u.obj", write.obj), ("u.ply", write.ply), ("u.dae", write.dae)])
def test_a_concave_face_is_not_filled(name, writer, tmp_path):
    mesh = read_mesh(save(tmp_path, {name: writer(U)}))
    assert (mesh.area, mesh.volume) == pytest.approx((18400, 4400 * 20))


@pytest.mark.parametrize("first", range(4))
def test_a_concave_quad_is_cut_along_its_inner_diagonal(first, tmp_path):
    dart = np.roll([(0, 0), (2, 1), (4, 0), (2, 4)], first, axis=0)
    assert read_mesh(save(tmp_path, {"a.obj": write.obj(extruded(dart, 1))})).area_faces.sum() == pytest.approx(
        12 + 2 * 5**0.5 + 2 * 20**0.5
    )


def test_groups_solids_and_instances_are_pieces(tmp_path):
    shapes = [cuboid(1, 1, 1, (x, 0, 0)) for x in (0, 2, 4)]
    copied = Gltf.of(shapes[0])
    attributes = {"TRANSLATION": copied.accessor([(0, 0, 0), (2, 0, 0), (4, 0, 0)])}
    copied.node["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": attributes}}
    items = "".join(f'<item objectid="1" transform="1 0 0 0 1 0 0 0 1 {x} 0 0"/>' for x in (0, 2, 4))
    for name, content in {
        "a.obj": write.obj(*shapes, keyword="g"),
        "b.obj": write.obj(*shapes, relative=True),
        "a.stl": "\n".join(write.as_mesh(shape).export(file_type="stl_ascii") for shape in shapes),
        "a.glb": copied.binary(),
        "a.3mf": write.three_mf(write.three_mf_object(shapes[0]), items),
    }.items():
        pieces = read_model(save(tmp_path, {name: content})).shapes()
        assert sorted(piece.center_mass[0] for piece in pieces) == pytest.approx([0, 2, 4]), name


def painted_dae(effect, images=""):
    libraries = f"""{images}<library_effects><effect id="e"><profile_COMMON>{effect}</profile_COMMON></effect>
        </library_effects>
        <library_materials><material id="m"><instance_effect url="#e"/></material></library_materials>"""
    nodes = """<node><instance_geometry url="#part"><bind_material><technique_common>
        <instance_material symbol="slot" target="#m"/></technique_common></bind_material></instance_geometry></node>"""
    return write.dae(BLOCK_M, nodes=nodes, libraries=libraries)


def test_a_plain_colour_is_given_in_srgb(tmp_path):
    purple = Gltf.of(BLOCK_M, materials=[{"pbrMetallicRoughness": {"baseColorFactor": [0.214, 0.051, 0.604, 1]}}])
    purple.primitives[0]["material"] = 0
    effect = '<technique sid="a"><lambert><diffuse><color>0.5 0.25 0.8 1</color></diffuse></lambert></technique>'
    bases = '<basematerials id="5"><base displaycolor="#000000"/><base displaycolor="#8040CCFF"/></basematerials>'
    coloured = np.hstack([BLOCK_MM[0], np.tile((0.5, 0.25, 0.8), (8, 1))]), BLOCK_MM[1]
    two_materials = BLOCK_OBJ.replace("f 4", "usemtl Material #1\nf 4", 1).replace("f 1", "usemtl Material #2\nf 1", 1)
    files = {
        "a.glb": purple.binary(),
        "a.dae": painted_dae(effect),
        "a.3mf": write.three_mf(bases + write.three_mf_object(BLOCK_MM, 'id="1" pid="5" pindex="1"')),
        "a.ply": write.ply(coloured, extra=("red", "green", "blue")),
        "a.step": BLOCKS["millimetres.step"],
        "vertex_colours.obj": write.obj(coloured),
        "a.obj": "mtllib my colours.mtl\n" + two_materials,
    }
    save(tmp_path, files | {"My Colours.mtl": "newmtl Material #1\nKd 1 0 0\nnewmtl Material #2\n\tKd 0,5 0,25 0,8"})
    for name in files:
        assert read_model(tmp_path / name).colour == pytest.approx((0.5, 0.25, 0.8), abs=0.005), name
    assert read_model(save(tmp_path, {"bare.stl": BLOCK_STL})).colour is None


def textured_files():
    uv = BLOCK_M[0][:, :2] * 10 + 0.5
    scan = re.sub(r"(?<= )(\d)(?=[ \n])", r"\1/\1", write.obj(BLOCK_M))
    scan = "mtllib model.mtl\nusemtl skin\n" + "".join(f"vt {u} {v}\n" for u, v in uv) + scan
    material = {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}
    file = Gltf.of(BLOCK_M, materials=[material], textures=[{"source": 0}], images=[{"uri": "my%20skin.png"}])
    file.primitives[0] |= {"material": 0}
    file.primitives[0]["attributes"]["TEXCOORD_0"] = file.accessor(uv * (1, -1) + (0, 1))
    with_uv = np.hstack([BLOCK_M[0], uv]), BLOCK_M[1]
    effect = """<newparam sid="a"><surface type="2D"><init_from>image</init_from></surface></newparam>
        <newparam sid="b"><sampler2D><source>a</source></sampler2D></newparam>
        <technique sid="c"><phong><diffuse><texture texture="b" texcoord="UV"/></diffuse></phong></technique>"""
    image = '<library_images><image id="image"><init_from>./my%20skin.png</init_from></image></library_images>'
    source = f"""<source id="uv"><float_array id="st" count="16">{write.spaced(uv)}</float_array><technique_common>
        <accessor source="#st" count="8" stride="2"><param name="S" type="float"/><param name="T" type="float"/>
        </accessor></technique_common></source><vertices"""
    mapped = painted_dae(effect, image).replace("<vertices", source)
    mapped = mapped.replace("<vcount", '<input semantic="TEXCOORD" source="#uv" offset="0"/><vcount')
    return [
        {"a.dae": mapped, "my skin.png": None},
        {"meshes/model.obj": scan, "meshes/model.mtl": "newmtl skin\nmap_Kd a.png", "materials/textures/a.png": None},
        {
            "a.obj": scan,
            "model.mtl": "newmtl skin\r\nKd 0 0 0\r\nmap_Kd -s 1 1 1 C:\\Users\\me\\Grün 1.PNG\r\n".encode("cp1252"),
            "Grün 1.png": None,
        },
        {"a.obj": scan, "model.mtl": "newmtl skin\nmap_Kd 贴图/皮.png\n", "贴图/皮.png": None},
        {"a.gltf": file.text("a%20b.bin"), "a b.bin": file.blob, "my skin.png": None},
        {"a.ply": write.ply(with_uv, extra=("texture_u", "texture_v"), comment="TextureFile a.png"), "a.png": None},
    ]


@pytest.mark.parametrize("files", textured_files())
def test_a_texture_is_kept_with_its_uvs(files, tmp_path):
    path = save(tmp_path, {name: content or write.png(GREEN) for name, content in files.items()})
    model = read_model(path)
    (piece,) = model.pieces
    assert piece.visual.material.baseColorTexture.getpixel((0, 0)) == GREEN and model.colour is None
    from_above = piece.vertices[:, [0, 2]] * (1, -1) if model.up_axis == "y" else piece.vertices[:, :2]
    np.testing.assert_allclose(piece.visual.uv, from_above * 10 + 0.5, atol=1e-6)
    assert {file.resolve() for file in model_files(path)} == {tmp_path / name for name in files}
    (tmp_path / list(files)[-1]).unlink()
    assert read_mesh(path).volume == pytest.approx(BLOCK.volume)


def test_a_texture_inside_a_file_is_kept(tmp_path):
    scan = read_model(save(tmp_path, {name: text or write.png(GREEN) for name, text in textured_files()[1].items()}))
    coordinates = '<tex2coord u="0.25" v="0.75"/>'
    group = f'<texture2d id="2" path="/skin.png"/><texture2dgroup id="3" texid="2">{coordinates}</texture2dgroup>'
    path = save(tmp_path, {"a.3mf": write.three_mf(group + write.three_mf_object(BLOCK_MM, 'id="1" pid="3"'))})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("skin.png", write.png(GREEN))
    scan.pieces[0].export(tmp_path / "a.glb")
    for name, uv in {"a.3mf": [(0.25, 0.75)] * 8, "a.glb": scan.pieces[0].visual.uv}.items():
        visual = read_model(tmp_path / name).pieces[0].visual
        assert visual.material.baseColorTexture.getpixel((0, 0)) == GREEN
        np.testing.assert_allclose(visual.uv, uv, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["commas.stl", "mixed.ply", "mixed_big.ply", "embedded.gltf", "draco.glb", "y_up.dae", "plain.3mf"]
)
def test_a_file_that_is_cut_anywhere_is_refused(name, tmp_path):
    content = save(tmp_path, {name: BLOCKS[name]}).read_bytes()
    for length in np.linspace(0, len(content.rstrip()) - 1, 40).astype(int):
        with pytest.raises(UserError, match=name):
            read_model(save(tmp_path, {name: content[:length]}))


def test_an_obj_that_is_cut_is_refused_or_warned_of(tmp_path, caplog):
    ball = trimesh.creation.icosphere(1)
    text = write.obj((ball.vertices.round(2), ball.faces))
    for length in range(0, len(text) - 1, 7):
        caplog.clear()
        try:
            mesh = read_mesh(save(tmp_path, {"a.obj": text[:length]}))
        except UserError as error:
            assert "a.obj" in str(error)
        else:
            # A cut between two lines, after every vertex is in use, leaves an open mesh like any other.
            assert "may be cut short" in caplog.text or (text[length - 1] == "\n" and len(mesh.vertices) == 42)


def test_a_cut_is_called_a_cut(tmp_path):
    ball = trimesh.creation.icosphere(1)
    for files in [
        {"a.obj": write.obj(BLOCK_MM, U).rpartition("f 9 ")[0] + "f 9 1"},
        {"a.obj": write.obj(BLOCK_MM, U).partition("v 50.0")[0] + "v 50.0 -40.0 0"},
        {"a.obj": write.obj((ball.vertices, ball.faces))[:-2]},
        {"a.ply": write.ply((ball.vertices, ball.faces))[:-2]},
        {"a.ply": b"".join(write.ply(BLOCK_MM).splitlines(keepends=True)[:-5])},
        {"a.stl": BLOCK_STL[:-50]},
        {"a.step": BLOCKS["millimetres.step"][:-100]},
        {"a.gltf": (file := Gltf.of(BLOCK_M)).text("a.bin"), "a.bin": file.blob[:-12]},
    ]:
        with pytest.raises(UserError, match=f"{next(iter(files))}.* is cut short"):
            read_model(save(tmp_path, files))


def test_what_a_file_needs_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cascadio", None)
    for name, content, need in [
        ("a.gltf", Gltf.of(BLOCK_M).text("gone.bin"), "gone.bin"),
        ("a.glb", Gltf.of(BLOCK_M, extensionsRequired=["ACME_solids"]).binary(), "ACME_solids"),
        ("a.step", BLOCKS["millimetres.step"], r"\[step\]"),
    ]:
        with pytest.raises(UserError, match=f"{name}.*{need}"):
            read_model(save(tmp_path, {name: content}))


def test_a_small_file_that_unfolds_past_a_limit_is_refused(tmp_path):
    ball, copies = trimesh.creation.icosphere(4), 2000
    crowd = Gltf.of((ball.vertices, ball.faces), nodes=[{"mesh": 0}] * copies, scenes=[{"nodes": [*range(copies)]}])
    packed = quantized(packed=True)
    packed.document["bufferViews"][2]["extensions"]["EXT_meshopt_compression"]["count"] = 10**8
    itself = '<object id="1"><components><component objectid="1"/></components></object>'
    for name, content, limit in [
        ("a.glb", crowd.binary(), "10,000,000 faces"),
        ("a.glb", packed.binary(), "500 MB"),
        ("a.ply", write.ply(BLOCK_MM).replace(b"face 6", b"face 10000001"), "10,000,000 faces"),
        ("a.dae", write.dae(BLOCK_M).replace('count="6"', 'count="10000001"'), "10,000,000 faces"),
        ("a.obj", BLOCK_OBJ + "g a\nf 1 2 3\n" * 100_001, "100,000 groups"),
        ("a.3mf", write.three_mf(itself), "100,000 groups"),
    ]:
        with pytest.raises(UserError, match=f"{name}.*more than {limit}"):
            read_model(save(tmp_path, {name: content}))
