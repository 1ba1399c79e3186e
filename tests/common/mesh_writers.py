"""Small mesh files, written as other programs write them. A shape is (vertices, polygons), with z up."""

import base64
import io
import json
import struct
import zipfile

import numpy as np
import trimesh
from PIL import Image

U_OUTLINE = [(-50, -40), (50, -40), (50, 40), (30, 40), (30, -20), (-30, -20), (-30, 40), (-50, 40)]


def extruded(outline, height, offset=(0, 0, 0)):
    ring = np.arange(len(outline))
    vertices = np.vstack([np.column_stack([outline, np.full(len(ring), z)]) for z in (0.0, height)]) + offset
    walls = np.column_stack([ring, np.roll(ring, -1), np.roll(ring, -1) + len(ring), ring + len(ring)])
    return vertices, [ring[::-1].tolist(), *walls.tolist(), (ring + len(ring)).tolist()]


def cuboid(length, width, height, offset=(0, 0, 0)):
    return extruded(np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (length / 2, width / 2), height, offset)


def as_mesh(shape):
    """For convex polygons."""
    faces = [(polygon[0], *polygon[at : at + 2]) for polygon in shape[1] for at in range(1, len(polygon) - 1)]
    return trimesh.Trimesh(shape[0], faces, process=False)


def spaced(values):
    return " ".join(map(str, np.ravel(values).tolist()))


def save(folder, files):
    """Write the files, and return the first one's path."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / next(iter(files))


def png(rgb=(10, 200, 30)):
    Image.new("RGB", (2, 2), rgb).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def obj(*shapes, keyword="o", relative=False):
    text, count = "", 0
    for vertices, polygons in shapes:
        text += f"{keyword} from_{count}\n" + "".join(f"v {spaced(vertex)}\n" for vertex in vertices)
        shift = -len(vertices) if relative else count + 1
        text += "".join(f"f {spaced(np.add(polygon, shift))}\n" for polygon in polygons)
        count += len(vertices)
    return text


def stl(shape):
    return as_mesh(shape).export(file_type="stl")


def ply(shape, encoding="ascii", extra=(), comment="by a test"):
    """`extra` names the columns after x, y and z, which are floats."""
    vertices, polygons = shape
    header = ["ply", f"format {encoding} 1.0", f"comment {comment}", f"element vertex {len(vertices)}"]
    header += [f"property float {name}" for name in (*"xyz", *extra)]
    header += [f"element face {len(polygons)}", "property list uint8 int32 vertex_indices", "end_header"]
    if encoding == "ascii":
        return "\n".join([*header, *map(spaced, vertices), *(spaced([len(p), *p]) for p in polygons), ""]).encode()
    order = ">" if "big" in encoding else "<"
    body = b"".join(bytes([len(polygon)]) + np.array(polygon, order + "i4").tobytes() for polygon in polygons)
    return "\n".join([*header, ""]).encode() + vertices.astype(order + "f4").tobytes() + body


class Gltf:
    """A document with one node, whose mesh is built up by hand."""

    def __init__(self, **entries):
        self.blob, self.primitives, self.node = b"", [], {"mesh": 0}
        self.document = {"asset": {"version": "2.0"}, "bufferViews": [], "accessors": [], "nodes": [self.node]}
        self.document |= {"meshes": [{"primitives": self.primitives}], "scenes": [{"nodes": [0]}], **entries}

    @classmethod
    def of(cls, shape, **entries):
        file, mesh = cls(**entries), as_mesh(shape)
        attributes = {"POSITION": file.accessor(y_up(mesh.vertices))}
        file.primitives.append({"attributes": attributes, "indices": file.accessor(mesh.faces.ravel(), "u4")})
        return file

    def view(self, content):
        self.document["bufferViews"].append({"buffer": 0, "byteOffset": len(self.blob), "byteLength": len(content)})
        self.blob += content + bytes(-len(content) % 4)
        return len(self.document["bufferViews"]) - 1

    def accessor(self, values, dtype="f4", **entries):
        values = np.asarray(values).astype(dtype)
        kind = "SCALAR" if values.ndim == 1 else {16: "MAT4"}.get(values.shape[1], f"VEC{values.shape[1]}")
        component = {"u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}[dtype]
        stated = {"bufferView": self.view(values.tobytes()), "componentType": component, "type": kind}
        self.document["accessors"].append(stated | {"count": len(values)} | entries)
        return len(self.document["accessors"]) - 1

    def text(self, uri=None):
        uri = uri or f"data:application/gltf-buffer;base64,{base64.b64encode(self.blob).decode()}"
        return json.dumps(self.document | {"buffers": [{"byteLength": len(self.blob), "uri": uri}]}, indent=1)

    def binary(self):
        text = json.dumps(self.document | {"buffers": [{"byteLength": len(self.blob)}]}).encode()
        text = text.ljust(-(-len(text) // 4) * 4)
        body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.blob), b"BIN") + self.blob
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


def y_up(vertices):
    x, y, z = np.transpose(vertices)
    return np.column_stack([x, z, -y])


def dae(shape, metres=1, up="Z_UP", nodes='<node><instance_geometry url="#part"/></node>', libraries=""):
    vertices, polygons = shape
    axes = "".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ")
    return f"""<?xml version="1.0"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
  <asset><unit meter="{metres}"/><up_axis>{up}</up_axis></asset>{libraries}
  <library_geometries><geometry id="part"><mesh>
    <source id="xyz">
      <float_array id="floats" count="{vertices.size}">{spaced(vertices)}</float_array>
      <technique_common><accessor source="#floats" count="{len(vertices)}" stride="3">{axes}</accessor>
      </technique_common>
    </source>
    <vertices id="vertices"><input semantic="POSITION" source="#xyz"/></vertices>
    <polylist material="slot" count="{len(polygons)}"><input semantic="VERTEX" source="#vertices" offset="0"/>
      <vcount>{spaced([len(p) for p in polygons])}</vcount><p>{spaced(np.concatenate(polygons))}</p>
    </polylist>
  </mesh></geometry></library_geometries>
  <library_visual_scenes><visual_scene id="scene">{nodes}</visual_scene></library_visual_scenes>
  <scene><instance_visual_scene url="#scene"/></scene>
</COLLADA>
"""


def three_mf_object(shape, attributes='id="1"'):
    mesh = as_mesh(shape)
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in mesh.vertices)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in mesh.faces)
    return (
        f"<object {attributes}><mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh></object>"
    )


def three_mf(resources, build='<item objectid="1"/>', unit="millimeter", other_resources=""):
    """`other_resources` go into a second part, /3D/Objects/other.model."""
    schemas = "http://schemas.microsoft.com/3dmanufacturing"
    start = f'<model unit="{unit}" xmlns="{schemas}/core/2015/02" xmlns:p="{schemas}/production/2015/06">'
    link = f'<Relationship Id="a" Target="/3D/main.model" Type="{schemas}/2013/01/3dmodel"/>'
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{link}</Relationships>")
        archive.writestr("3D/main.model", f"{start}<resources>{resources}</resources><build>{build}</build></model>")
        archive.writestr("3D/Objects/other.model", f"{start}<resources>{other_resources}</resources></model>")
    return file.getvalue()


def step(shape, prefix=".MILLI.", colour=(0.5, 0.25, 0.8)):
    """A solid with flat faces."""
    entities = []

    def add(entity):
        entities.append(f"#{len(entities) + 1}={entity};")
        return f"#{len(entities)}"

    def triple(kind, values):
        return add(f"{kind}('',({','.join(f'{value:.6f}' for value in values)}))")

    points, faces = [triple("CARTESIAN_POINT", vertex) for vertex in shape[0]], []
    for polygon in shape[1]:
        a, b, c = shape[0][polygon[:3]]
        axes = ",".join(triple("DIRECTION", trimesh.unitize(axis)) for axis in (np.cross(b - a, c - b), b - a))
        frame = add(f"AXIS2_PLACEMENT_3D('',{points[polygon[0]]},{axes})")
        loop = add(f"POLY_LOOP('',({','.join(points[corner] for corner in polygon)}))")
        bound, plane = add(f"FACE_OUTER_BOUND('',{loop},.T.)"), add(f"PLANE('',{frame})")
        faces.append(add(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
    shell = add(f"CLOSED_SHELL('',({','.join(faces)}))")
    solid, unit = add(f"FACETED_BREP('',{shell})"), add(f"(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT({prefix},.METRE.))")
    space = add(
        f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({unit}))REPRESENTATION_CONTEXT('',''))"
    )
    body, use = add(f"FACETED_BREP_SHAPE_REPRESENTATION('',({solid}),{space})"), add("APPLICATION_CONTEXT('')")
    field = add(f"PRODUCT_CONTEXT('',{use},'mechanical')")
    product, stage = add(f"PRODUCT('a','a','',({field}))"), add(f"PRODUCT_DEFINITION_CONTEXT('',{use},'design')")
    version = add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
    definition = add(f"PRODUCT_DEFINITION('design','',{version},{stage})")
    owner = add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
    add(f"SHAPE_DEFINITION_REPRESENTATION({owner},{body})")
    style = add(f"COLOUR_RGB('',{','.join(map(str, colour))})")
    for wrapper in (
        "FILL_AREA_STYLE_COLOUR('',{})",
        "FILL_AREA_STYLE('',({}))",
        "SURFACE_STYLE_FILL_AREA({})",
        "SURFACE_SIDE_STYLE('',({}))",
        "SURFACE_STYLE_USAGE(.BOTH.,{})",
        "PRESENTATION_STYLE_ASSIGNMENT(({}))",
        f"STYLED_ITEM('',({{}}),{solid})",
        f"MECHANICAL_DESIGN_GEOMETRIC_PRESENTATION_REPRESENTATION('',({{}}),{space})",
    ):
        style = add(wrapper.format(style))
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    return "\n".join(
        ["ISO-10303-21;", "HEADER;", header, "ENDSEC;", "DATA;", *entities, "ENDSEC;", "END-ISO-10303-21;\n"]
    )
