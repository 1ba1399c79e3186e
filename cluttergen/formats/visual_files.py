"""A visual mesh as OBJ files, one for each material, since PyBullet and MuJoCo give a mesh one material."""

import io

import numpy as np

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.graphics.visual_mesh import Submesh, VisualMesh


def detailed_parts(item: ObjectAsset, visual: VisualMesh) -> dict[str, Submesh]:
    """The parts by the stems of their files, or none if visual.obj in the item's colour already shows all there is."""
    first, *others = visual.parts
    if (
        others
        or _statements(first)
        or first.texture
        or first.has_vertex_colours
        or len(first.faces) != len(item.visual_faces)
    ):
        return {f"visual_{index}": part for index, part in enumerate(visual.parts)}
    return {}


def part_files(parts: dict[str, Submesh]) -> dict[str, bytes]:
    """By name. The meshes are in the source's frame."""
    files = {}
    for stem, part in parts.items():
        content, corner, statements = io.BytesIO(), "%d//%d", _statements(part)
        if part.texture and part.uv is not None:
            files[texture_name(stem, part)], corner = part.texture, "%d/%d/%d"
            statements.append(f"map_Kd {texture_name(stem, part)}")
        if statements:
            colour = "Kd {:.7g} {:.7g} {:.7g}".format(*part.colour)
            files[f"{stem}.mtl"] = "\n".join([f"newmtl {stem}", colour, *statements, ""]).encode()
            content.write(f"mtllib {stem}.mtl\nusemtl {stem}\n".encode())
        if part.uv is not None:
            np.savetxt(content, part.uv, "vt %.6f %.6f")
        columns = np.hstack([part.vertices, part.vertex_colours]) if part.has_vertex_colours else part.vertices
        # MuJoCo refuses a mesh of under four vertices.
        columns = np.resize(columns, (max(len(columns), 4), columns.shape[1]))
        np.savetxt(content, columns, "v" + " %.6f" * columns.shape[1])
        np.savetxt(content, part.normals, "vn %.4f %.4f %.4f")
        np.savetxt(content, (part.faces + 1).repeat(corner.count("%"), axis=1), "f" + f" {corner}" * 3)
        files[f"{stem}.obj"] = content.getvalue()
    return files


def texture_name(stem: str, part: Submesh) -> str:
    return f"{stem}.{part.image_format.replace('jpeg', 'jpg')}"


def _statements(part: Submesh) -> list[str]:
    """Its finish, in MTL's extension for physically based materials."""
    return [f"{key} {value:.4g}" for key, value in (("Pm", part.metallic), ("Pr", part.roughness)) if value is not None]
