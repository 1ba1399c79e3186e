"""Write a few mesh files into samples/. The tutorials use them in place of your own."""

from pathlib import Path

import trimesh

from benchmarks.objects.arm_objects import write_coloured
from benchmarks.objects.concave_parts import write_concave_parts
from cluttergen.assets.household import household_objects
from common.storage.files import make_folder


def main(out: Path = Path("samples")) -> None:
    write_concave_parts(out / "parts")
    household = household_objects()
    for name in ("bottle", "bowl", "mug", "soup_can", "tea_box"):
        mesh, path = household[name].visual, make_folder(out / "kitchen") / f"{name}.ply"
        trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_colors=household[name].colour).export(path)
    write_coloured(out / "arm")
    for folder in sorted(out.iterdir()):
        print(f"{folder}: {', '.join(sorted(path.name for path in folder.iterdir()))}")


if __name__ == "__main__":
    main()
