"""Write a few mesh files into samples/. The tutorials use them in place of your own."""

from pathlib import Path

import trimesh

from benchmarks.objects.concave_parts import write_concave_parts
from cluttergen.assets.household import household_objects
from cluttergen.assets.shapes import box, vessel


def save(mesh: trimesh.Trimesh, colour: tuple[float, ...] | None, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(mesh.vertices, mesh.faces, vertex_colors=colour).export(path)


def main(out: Path = Path("samples")) -> None:
    write_concave_parts(out / "parts")
    household = household_objects()
    for name in ("bottle", "bowl", "mug", "soup_can", "tea_box"):
        save(household[name].visual, household[name].colour, out / "kitchen" / f"{name}.ply")
    save(box(0.05, 0.025, 0.02), (0.95, 0.75, 0.1), out / "arm" / "block.ply")
    save(vessel(0.045, 0.06, 0.03), (0.15, 0.35, 0.85), out / "arm" / "dish.ply")
    for folder in sorted(out.iterdir()):
        print(f"{folder}: {', '.join(sorted(path.name for path in folder.iterdir()))}")


if __name__ == "__main__":
    main()
