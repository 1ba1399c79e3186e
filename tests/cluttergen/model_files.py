"""Objects and supports as users have them, written to files."""

import json

import numpy as np
import trimesh
from PIL import Image
from trimesh.transformations import rotation_matrix, translation_matrix

from cluttergen.assets.shapes import box, can


def write_jointed(pool, name, parts, scale):
    """As PartNet-Mobility has them: y up under a turned joint, many meshes a link, and no <inertial> anywhere.

    A part is (meshes, joint kind, origin, axis, lower limit), and hangs from the part before it.
    """
    folder = pool / name / "0"
    (folder / "objs").mkdir(parents=True)
    xml, parent = ['<robot name="thing"><link name="base"/>'], "base"
    for index, (meshes, kind, origin, axis, lower) in enumerate(parts):
        xml.append(f'<link name="link_{index}">')
        for number, mesh in enumerate(meshes):
            mesh.export(folder / f"objs/{index}-{number}.obj")
            xml.append(f'<collision><geometry><mesh filename="objs/{index}-{number}.obj"/></geometry></collision>')
        rpy = "1.570796326794897 0 -1.570796326794897" if index == 0 else "0 0 0"
        limit = f'<limit lower="{lower}" upper="{lower + 1}"/>' if kind in ("revolute", "prismatic") else ""
        xml.append(
            f'</link><joint name="joint_{index}" type="{kind}"><origin xyz="{origin}" rpy="{rpy}"/><axis xyz="{axis}"/>'
            f'<parent link="{parent}"/><child link="link_{index}"/>{limit}</joint>'
        )
        parent = f"link_{index}"
    (folder / "mobility.urdf").write_text("\n".join([*xml, "</robot>"]))
    (folder / "label.json").write_text(json.dumps({"globalScaling": scale, "queried_region": None}))


def block(size, centre):
    return trimesh.creation.box(size, translation_matrix(centre))


def write_jointed_pool(pool):
    keys = [block((0.08, 0.02, 0.08), (x, 0.03, z)) for x in np.linspace(-0.5, 0.5, 8) for z in (-0.2, -0.1, 0, 0.1)]
    laptop = [
        ([block((1.4, 0.05, 1), (0, 0, 0)), *keys], "fixed", "0 0 0", "1 0 0", 0),
        ([block((1.4, 0.03, 1), (0, 0.02, 0.5))], "revolute", "0 0.03 -0.5", "-1 0 0", 1.7),
    ]
    foot = trimesh.creation.cylinder(0.4, segment=[(0, -0.8, 0), (0, -0.7, 0)])
    lamp = [
        ([foot, block((0.06, 0.9, 0.06), (0, -0.3, 0))], "fixed", "0 0 0", "1 0 0", 0),
        ([block((0.05, 0.7, 0.05), (0, 0.3, 0))], "revolute", "0 0.15 0", "0 0 1", -0.6),
        ([block((0.04, 0.3, 0.04), (0, 0, 0))], "prismatic", "0 0.5 0", "0 1 0", 0.2),
        ([trimesh.creation.icosphere(1, 0.2)], "continuous", "0 0.2 0", "0 1 0", 0),
    ]
    # One foot is longer, so it does not stand level.
    feet = [block((0.4, 0.14, 0.1), (0, -0.1, 0.7)), block((0.4, 0.04, 0.1), (0, -0.05, -0.7))]
    stapler = [
        ([block((0.4, 0.08, 1.6), (0, 0, 0)), *feet], "fixed", "0 0 0", "1 0 0", 0),
        ([block((0.3, 0.2, 1.5), (0, 0.1, 0.75))], "revolute", "0 0.15 -0.65", "-1 0 0", 0.1),
    ]
    for name, parts, scale in (("laptop", laptop, 0.15), ("lamp", lamp, 0.16), ("stapler", stapler, 0.1)):
        write_jointed(pool, name, parts, scale)
    return pool


def write_bin(path):
    """One closed, hollow mesh in millimetres: 50 × 60 × 20 cm with 5 mm walls, and away from its file's origin."""
    profile = np.array([(0, 0), (250, 0), (250, 200), (245, 200), (245, 5), (0, 5)]) * (2**0.5, 1)
    mesh = trimesh.creation.revolve(profile, sections=4)
    mesh.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 4, (0, 0, 1)))
    mesh.apply_scale((1, 1.2, 1)).apply_translation((300, -100, 50)).export(path)
    return path


def write_shelf(folder):
    """Open towards +x, with boards whose tops are at 0.02 and 0.42 m."""
    boards = [box(0.35, 0.8, 0.02, (0, 0, z)) for z in (0, 0.4, 0.8)]
    walls = [box(0.35, 0.02, 0.82, (0, y, 0)) for y in (-0.41, 0.41)] + [box(0.01, 0.84, 0.82, (-0.18, 0, 0))]
    folder.mkdir(parents=True)
    fixed = '<inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>'
    shapes = "".join(
        f'<collision><origin xyz="{" ".join(map(str, mesh.centroid))}"/>'
        f'<geometry><box size="{" ".join(map(str, mesh.extents))}"/></geometry></collision>'
        for mesh in boards + walls
    )
    (folder / "mobility.urdf").write_text(f'<robot name="shelf"><link name="body">{fixed}{shapes}</link></robot>')
    (folder / "label.json").write_text('{"queried_region": "in"}')
    return folder / "mobility.urdf"


BLOCK_M = (0.06, 0.04, 0.02)
BLOCK = '<box size="0.06 0.04 0.02"/>'


def write(folder, files):
    """`files` maps each path to its text or bytes, or to a mesh that is saved in the path's format."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content.export(file_type=path.suffix[1:]) if isinstance(content, trimesh.Trimesh) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def robot(*elements):
    return f'<robot name="thing">{"".join(elements)}</robot>'


def link(name, shape=None, kg=None, visual=None, rgb=None, friction=None):
    inertia = '<inertia ixx="1e-4" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/>'
    paint = f'<material name="{name}"><color rgba="{rgb} 1"/></material>' if rgb else ""
    parts = [
        f'<inertial><mass value="{kg}"/>{inertia}</inertial>' * (kg is not None),
        f'<contact><lateral_friction value="{friction}"/></contact>' * (friction is not None),
        f"<visual><geometry>{visual or shape}</geometry>{paint}</visual>" * bool(visual or shape),
        f"<collision><geometry>{shape}</geometry></collision>" * bool(shape),
    ]
    return f'<link name="{name}">{"".join(parts)}</link>'


def joint(parent, child, z_m=0, slides=None, mimic=""):
    limits = (
        '<axis xyz="1 0 0"/><limit lower="{}" upper="{}" effort="9" velocity="1"/>'.format(*slides) if slides else ""
    )
    ends = f'<parent link="{parent}"/><child link="{child}"/><origin xyz="0 0 {z_m}"/>'
    return f'<joint name="to_{child}" type="{"prismatic" if slides else "fixed"}">{ends}{limits}{mimic}</joint>'


def named(file):
    return f'<mesh filename="{file}"/>'


RED, GREEN, BLUE, YELLOW = (220, 30, 30), (30, 200, 30), (30, 30, 220), (220, 220, 30)


def write_textured(folder, name="carton", repeats=1, lid=None):
    """A 10 × 8 × 4 cm block as an OBJ. Seen from above, its texture's quarters are red and green at +y, and blue and
    yellow at -y, from -x to +x. `lid` is the colour of a smaller block on top of it."""
    mesh = box(0.1, 0.08, 0.04)
    uv = repeats * (0.5 + mesh.vertices[:, :2] / (0.1, 0.08) * 0.98)
    lines = [f"mtllib {name}.mtl", "usemtl skin", *(f"vt {u} {v}" for u, v in uv)]
    lines += [f"v {x} {y} {z}" for x, y, z in mesh.vertices]
    lines += ["f " + " ".join(f"{corner}/{corner}" for corner in face) for face in mesh.faces + 1]
    materials = f"newmtl skin\nKd 0.4 0.4 0.4\nmap_Kd {name}.png\n"
    if lid:
        lines += ["usemtl lid", *(f"v {x} {y} {z}" for x, y, z in box(0.02, 0.02, 0.01, (0, 0, 0.04)).vertices)]
        lines += ["f {} {} {}".format(*face) for face in mesh.faces + 9]
        materials += "newmtl lid\nKd {} {} {}\n".format(*np.divide(lid, 255))
    write(folder, {f"{name}.obj": "\n".join([*lines, ""]), f"{name}.mtl": materials})
    Image.fromarray(np.uint8([[RED, GREEN], [BLUE, YELLOW]]).repeat(16, 0).repeat(16, 1)).save(folder / f"{name}.png")
    return folder


def quarter_colours(points, repeats=1):
    """The colours of that block's texture at points of its file's frame, and which are clear of the quarters' edges."""
    halves = 2 * repeats * (0.5 + points[:, :2] / (0.1, 0.08) * 0.98)
    right, upper = (halves % 2).astype(int).T
    return np.array([[BLUE, YELLOW], [RED, GREEN]])[upper, right], (np.abs(halves % 1 - 0.5) < 0.3).all(1)


def write_cabinet(folder, sections=12, subdivisions=1):
    """As PartNet-Mobility has it: y up, at twice its size, with each face twice, and with a texture.

    It is 40 cm deep and 80 wide, on turned legs. A door at -x closes it, and its boards' tops are at 0.14 and 0.54 m.
    """
    tube = np.array([(0.4, 0), (0.4, 0.4), (0, 0.4), (0, 0.38), (0.38, 0.38), (0.38, 0)]) * (2**0.5, 1)
    carcass = trimesh.creation.revolve(np.vstack([tube, tube[:1]]), sections=4)
    carcass.apply_transform(rotation_matrix(np.pi / 2, (0, 1, 0)) @ rotation_matrix(np.pi / 4, (0, 0, 1)))
    profile = [(0, 0), *((0.02 + 0.008 * np.sin(z * 200), z) for z in np.linspace(0, 0.12, sections)), (0, 0.12)]
    leg = trimesh.creation.revolve(np.array(profile), sections=sections)
    legs = [leg.copy().apply_translation((x, y, 0)) for x in (0.04, 0.36) for y in (-0.35, 0.35)]
    body = [carcass.apply_translation((0, 0, 0.52)), box(0.37, 0.76, 0.02, (0.195, 0, 0.52)), *legs]
    for _ in range(subdivisions):
        body[:2] = [mesh.subdivide() for mesh in body[:2]]
    write(
        folder, {"objs/wood.mtl": "newmtl wood\nmap_Kd ../images/wood.jpg\n", "meta.json": '{"model_cat": "Cabinet"}'}
    )
    (folder / "images").mkdir()
    Image.fromarray(np.uint8([[(150, 100, 50)], [(110, 70, 30)]]).repeat(8, 0)).save(folder / "images/wood.jpg")
    links = []
    for name, meshes in (("body", body), ("door", [box(0.018, 0.798, 0.8, (-0.01, -0.4, 0.12))])):
        for index, mesh in enumerate(meshes):
            lines = ["mtllib wood.mtl", "usemtl wood", *(f"vt {3 * x + y} {5 * z + y}" for x, y, z in mesh.vertices)]
            lines += [f"v {2 * x:.6f} {2 * z:.6f} {-2 * y:.6f}" for x, y, z in mesh.vertices]
            faces = np.vstack([mesh.faces[:, ::-1], mesh.faces]) + 1
            write(
                folder,
                {
                    f"objs/{name}{index}.obj": "\n".join(
                        [*lines, *(f"f {a}/{a} {b}/{b} {c}/{c}" for a, b, c in faces), ""]
                    )
                },
            )
        shapes = (f"<geometry>{named(f'objs/{name}{index}.obj')}</geometry>" for index in range(len(meshes)))
        links.append(
            f'<link name="{name}">{"".join(f"<visual>{s}</visual><collision>{s}</collision>" for s in shapes)}</link>'
        )
    joints = (
        '<joint name="upright" type="fixed"><origin rpy="1.570796326794897 0 0"/><parent link="base"/>'
        '<child link="body"/></joint><joint name="hinge" type="revolute"><origin xyz="0 0 -0.8"/><axis xyz="0 -1 0"/>'
        '<parent link="body"/><child link="door"/><limit lower="0" upper="1.5707963"/></joint>'
    )
    label = '{"globalScaling": 0.5, "queried_region": "in"}'
    write(folder, {"mobility.urdf": robot('<link name="base"/>', *links, joints), "label.json": label})
    return folder / "mobility.urdf"


def write_tray(path):
    """One closed mesh: a 24 × 16 cm floor that is 1.5 mm thick, and sloping sides 2 cm high."""
    profile = np.array([(0, 0), (0.1, 0), (0.11, 0.02), (0.108, 0.02), (0.099, 0.0015), (0, 0.0015)]) * (2**0.5, 1)
    mesh = trimesh.creation.revolve(profile, sections=4).apply_transform(rotation_matrix(np.pi / 4, (0, 0, 1)))
    mesh.apply_scale((1.2, 0.8, 1)).export(path)
    return path


def write_small_parts(folder):
    sizes = {"cube": (0.025,) * 3, "bar": (0.06, 0.012, 0.012), "plate": (0.05, 0.035, 0.006)}
    return write(folder, {f"{name}.stl": box(*size) for name, size in sizes.items()} | {"washer.stl": can(0.02, 0.008)})
