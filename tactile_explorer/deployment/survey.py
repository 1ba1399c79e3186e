"""What a real probe has felt so far, and how it feels its way round a part."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from tactile_explorer.task.grid import CONTACT, STEPS, UNKNOWN, Probes

Reading = bool | tuple[float, float]
"""Whether a move touched. A probe that measures where gives its centre's (x, y) at the contact, in metres, for True."""

Cell = tuple[int, int]
_STEPS = STEPS.tolist()
_AROUND = np.ones((3, 3), bool)


class Survey:
    """Moves a probe, and keeps its readings. A surprising contact counts only if it repeats `retries` more times."""

    def __init__(
        self, try_move: Callable[[int], Reading], cells: int, retries: int, on_move: Callable[[], None] | None = None
    ) -> None:
        self._try_move, self._retries, self._on_move = try_move, retries, on_move
        self.probes, self.moves = Probes.blank(1, cells), 0
        self.limit = np.inf
        """`trace` and `visit` stop when `moves` reaches this."""
        self.path: list[Cell] = [(0, 0)]
        self._visited = {(0, 0)}
        # Kept for each move and not for each cell, since a thin wall or a corner can lie between two free cells.
        self._blocked: dict[tuple[Cell, int], Reading] = {}
        self._assumed = np.zeros((cells, cells), bool)

    @property
    def grid(self) -> np.ndarray:
        return self.probes.grids[0]

    @property
    def has_contact(self) -> bool:
        return bool((self.grid == CONTACT).any())

    @property
    def contacts_m(self) -> np.ndarray | None:
        """[N, 2]: the measured contacts in the order of touching, or None if the probe measures none."""
        measured = [reading for reading in self._blocked.values() if isinstance(reading, tuple)]
        return np.array(measured, float) if measured else None

    def move(self, move: int) -> bool:
        """Try one move, and say whether it touched. One that would leave the workspace is not made."""
        moves, here = np.array([move]), self.path[-1]
        targets, on_grid = self.probes.targets(moves)
        reading: Reading = False
        if on_grid[0]:
            i, j = targets[0].tolist()
            alone = not (self.grid[max(i - 2, 0) : i + 3, max(j - 2, 0) : j + 3] == CONTACT).any()
            for _ in range(1 + self._retries * (alone or (i, j) in self._visited)):
                reading, self.moves = self._try_move(move), self.moves + 1
                if not reading:
                    break
            if reading:
                self._blocked[here, move] = reading
            else:
                self._blocked.pop((here, move), None)
                self._visited.add((i, j))
                self.path.append((i, j))
        self.probes.apply(moves, np.array([bool(reading)]))
        if self._on_move is not None:
            self._on_move()
        return bool(reading)

    def trace(self, expect: Callable[[], np.ndarray] | None = None) -> bool:
        """Feel every cell beside a contact, which leads all the way round the part. Says whether it got to the end.

        `expect()` gives a map of the cells that should touch. Those beside a contact are then skipped, so that only
        every second one is felt.
        """
        self._assumed[:] = False
        while self.moves < self.limit:
            contacts, unknown = self.grid == CONTACT, self.grid == UNKNOWN
            if expect is not None:
                self._assumed |= expect() & ndimage.binary_dilation(contacts, _AROUND)
            self._assumed &= unknown
            wanted = ndimage.binary_dilation(contacts | self._assumed, _AROUND) & unknown & ~self._assumed
            if not self.visit(wanted):
                return self.moves < self.limit
        return False

    def visit(self, wanted: np.ndarray, across_unknown: bool = False) -> bool:
        """Go to the nearest `wanted` cell, or until a contact on the way. Says whether there was one to go to."""
        route = self._route(wanted, across_unknown) if self.moves < self.limit else []
        for move in route:
            if self.moves >= self.limit or self.move(move):
                break
        return bool(route)

    def _route(self, wanted: np.ndarray, across_unknown: bool) -> list[int]:
        """The shortest way, by breadth-first search."""
        side, queue, seen = len(wanted), deque([(self.path[-1], [])]), {self.path[-1]}  # type: ignore[var-annotated]
        while queue:
            here, route = queue.popleft()
            for move, (di, dj) in enumerate(_STEPS):
                cell = here[0] + di, here[1] + dj
                if cell in seen or min(cell) < 0 or max(cell) >= side or (here, move) in self._blocked:
                    continue
                if self._assumed[cell]:
                    continue
                if wanted[cell]:
                    return [*route, move]
                if cell in self._visited or (across_unknown and self.grid[cell] == UNKNOWN):
                    seen.add(cell)
                    queue.append((cell, [*route, move]))
        return []
