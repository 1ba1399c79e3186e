"""Name one of your own parts with your own probe. A few lines of Shapely stand in for the arm."""

import tempfile
from pathlib import Path

import shapely
import trimesh
from shapely import affinity

from tactile_explorer.robot import Identifier

OUTLINES_MM = {
    "plate": shapely.box(-70, -40, 70, 40),
    "wedge": shapely.Polygon([(-60, -50), (80, 0), (-60, 50)]),
    "disc": shapely.Point(0, 0).buffer(55),
}
CELL_MM, REACH_MM = 5, 20.1


class Probe:
    """Replace `try_move` with calls to your arm."""

    def __init__(self, outline: shapely.Geometry) -> None:
        self._outline, self._cell = outline, (0, 0)

    def try_move(self, move: int) -> bool:
        di, dj = [(-1, 0), (0, 1), (1, 0), (0, -1)][move]
        i, j = self._cell[0] + di, self._cell[1] + dj
        touched = self._outline.distance(shapely.Point(i * CELL_MM, j * CELL_MM)) <= REACH_MM
        self._cell = self._cell if touched else (i, j)
        return touched


def main() -> str | None:
    probe = Probe(affinity.translate(affinity.rotate(OUTLINES_MM["wedge"], 40, origin=(0, 0)), 152, 149))
    with tempfile.TemporaryDirectory() as folder:
        for name, outline in OUTLINES_MM.items():
            trimesh.creation.extrude_polygon(outline, height=20).export(Path(folder) / f"{name}.stl")
        # This needs no training. To start with a trained policy, pass checkpoint= instead.
        identifier = Identifier(probe.try_move, objects=folder, units="mm")
    answer = identifier.identify()
    print(f"It is the {answer.name}, with confidence {answer.confidence:.3f} after {answer.actions} moves.")
    return answer.name


if __name__ == "__main__":
    main()
