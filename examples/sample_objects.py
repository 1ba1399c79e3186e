"""Write a few mesh files into samples/. The tutorials use them in place of your own."""

from pathlib import Path

import trimesh

from benchmarks.objects.arm_objects import OBJECTS, TARGETS
from benchmarks.objects.concave_parts import write_concave_parts
from cluttergen.assets.household import household_objects


def save(mesh: trimesh.Trimesh, colour: tuple[float, ...] | None, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_colors=colour).export(path)


def main(out: Path = Path("samples")) -> None:
    write_concave_parts(out / "parts")
    household = household_objects()
    for name in ("bottle", "bowl", "mug", "soup_can", "tea_box"):
        save(household[name].visual, household[name].colour, out / "kitchen" / f"{name}.ply")
    save(OBJECTS["mug"](), (40, 90, 200), out / "arm" / "mug.ply")
    save(TARGETS["bowl"](), (225, 225, 220), out / "arm" / "bowl.ply")
    for folder in sorted(out.iterdir()):
        print(f"{folder}: {', '.join(sorted(path.name for path in folder.iterdir()))}")


if __name__ == "__main__":
    main()
