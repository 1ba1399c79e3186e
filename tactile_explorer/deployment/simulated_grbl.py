"""A simulated GRBL 1.1 machine with a probe and a part, behind a pseudo-terminal. Lengths are in millimetres."""

import math
import os
import re
import select
import threading
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
import shapely

from common.errors import UserError, notice
from tactile_explorer.assets.parts import Parts, mirrored, placed
from tactile_explorer.config import TaskConfig

_STEPS_PER_MM = 250
_REACTION_S = 0.05
_REPORTS_PER_OFFSET = 10
_HAND_REPORTS = range(15, 18)
"""The simulated owner holds the stylus during these of a series of status reports with no command between them."""
_MODE_GROUPS = ("G20", "G21"), ("G90", "G91"), ("G93", "G94"), ("M3", "M5")


@dataclass
class SimulatedGrbl:
    """Use it in a `with` block, and open `port` as a serial port. Moves take no time, but brake as real ones do."""

    part: shapely.Geometry | None
    """Measured from where the probe starts."""
    ball_radius_mm: float
    start: tuple[float, float] = (-310.0, -305.0)
    """In machine coordinates."""
    work_offset: tuple[float, float] = (-120.5, -84.25)
    modes: set[str] = field(default_factory=lambda: {"G21", "G90", "G94", "M5"})
    settings: dict[int, float] = field(default_factory=dict)
    state: str = "Idle"
    probe: Literal["working", "stuck", "unplugged"] = "working"
    hysteresis_mm: float = 0.02
    repeatability_mm: float = 0.0
    """The standard deviation of the reported contact, along the move."""

    def __post_init__(self) -> None:
        self.settings = {10: 1, 13: 0, 20: 0, 120: 100, 121: 100, 130: 400, 131: 400} | self.settings
        self.position, self._rng = np.array(self.start), np.random.default_rng(0)
        self.received: list[str] = []
        """The lines and the feed holds."""
        self.overtravel_mm = self.seconds = 0.0
        """The farthest that the stylus was ever pushed aside, and how long the moves would have taken."""
        part = self.part or shapely.Polygon()
        self._touching = part.buffer(self.ball_radius_mm, quad_segs=32)
        self._still_pressed = part.buffer(self.ball_radius_mm + self.hysteresis_mm, quad_segs=32)
        self._deflected, self._reports, self._reports_in_a_row = False, 0, 0

    def __enter__(self) -> Self:
        import tty  # Windows has no pseudo-terminals, and must still be able to import this module.

        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port, self._done = os.ttyname(self._slave), threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._thread.join()
        os.close(self._master)
        os.close(self._slave)

    def send(self, lines: list[str]) -> None:
        os.write(self._master, "".join(f"{line}\r\n" for line in lines).encode())

    def execute(self, line: str) -> list[str]:
        """The answer to one line."""
        if line == "$$":
            return [*(f"${number}={value:g}" for number, value in self.settings.items()), "ok"]
        if line == "$G":
            return [f"[GC:G0 G54 G17 {' '.join(sorted(self.modes))} M9 T0 F0 S0]", "ok"]
        if "$" in line:
            return ["error:3"]
        if self.state != "Idle":
            return ["error:9"] if self.state == "Alarm" else []
        codes = set(re.findall(r"[GM][\d.]+", line))
        for group in map(set, _MODE_GROUPS):
            self.modes = self.modes - group | codes & group if codes & group else self.modes
        words = {letter: float(value) for letter, value in re.findall(r"([XYF])(-?[\d.]+)", line)}
        if not words.keys() & {"X", "Y"}:
            return ["ok"]
        unit, target = 25.4 if "G20" in self.modes else 1.0, self.position.copy()
        for axis, letter in enumerate("XY"):
            if letter in words:
                target[axis] = unit * words[letter] + (self.position if "G91" in self.modes else self.work_offset)[axis]
        per_minute = math.dist(target, self.position) if "G93" in self.modes else unit
        return self._move(codes, target, words["F"] * per_minute / 60)

    @property
    def _pressed(self) -> bool:
        held = self._deflected or self._reports_in_a_row in _HAND_REPORTS
        return self.probe == "stuck" or (self.probe == "working" and held)

    def _serve(self) -> None:
        line = ""
        while (waiting := select.select([self._master], [], [], 0.02)[0]) or not self._done.is_set():
            for character in os.read(self._master, 256).decode() if waiting else "":
                if character == "?":
                    self.send([self._report()])
                elif character == "!":
                    self.received.append("!")
                    self.state = "Hold:0" if self.state == "Idle" else self.state
                elif character == "\n":
                    self.received.append(line)
                    self._reports_in_a_row = 0
                    self.send(self.execute(line))
                    line = ""
                else:
                    line += character

    def _report(self) -> str:
        self._reports, self._reports_in_a_row = self._reports + 1, self._reports_in_a_row + 1
        in_machine_coordinates = int(self.settings[10]) & 1
        place = self.position - (0 if in_machine_coordinates else np.array(self.work_offset))
        fields = [self.state, f"{'MPos' if in_machine_coordinates else 'WPos'}:{self._text(place)}", "FS:0,0"]
        fields += ["Pn:P"] * self._pressed
        fields += [f"WCO:{self._text(np.array(self.work_offset))}"] * (self._reports % _REPORTS_PER_OFFSET == 0)
        return f"<{'|'.join(fields)}>"

    def _text(self, point: np.ndarray) -> str:
        return ",".join(f"{mm / 25.4:.4f}" if self.settings[13] else f"{mm:.3f}" for mm in (*point, -20.0))

    def _move(self, codes: set[str], target: np.ndarray, speed: float) -> list[str]:
        towards, away = "G38.3" in codes, "G38.5" in codes
        if (towards and self._pressed) or (away and not self._pressed):
            self.state = "Alarm"
            return ["ALARM:4", "ok"]
        start, length, acceleration = self.position, math.dist(target, self.position), self.settings[120]
        direction, path = (target - start) / length, shapely.LineString([start - self.start, target - self.start])
        trigger = path & self._touching if towards else path - self._still_pressed
        triggered = (towards or away) and self.probe == "working" and not trigger.is_empty
        reached = shapely.Point(start - self.start).distance(trigger) if triggered else length
        travelled = min(reached + speed * _REACTION_S + speed**2 / (2 * acceleration), length)
        self.position = np.round((start + travelled * direction) * _STEPS_PER_MM) / _STEPS_PER_MM
        self.seconds += travelled / speed + speed / acceleration
        here = shapely.Point(self.position - self.start)
        self._deflected = (self._still_pressed if self._deflected else self._touching).contains(here)
        if self._touching.contains(here):
            self.overtravel_mm = max(self.overtravel_mm, self._touching.boundary.distance(here))
        if not (towards or away):
            return ["ok"]
        reached = np.clip(reached + triggered * self._rng.normal(0, self.repeatability_mm), 0, travelled)
        return [f"[PRB:{self._text(start + reached * direction)}:{triggered:d}]", "ok"]


def machine_with_a_part(parts: Parts, task: TaskConfig, name: str | None, seed: int) -> SimulatedGrbl:
    """A machine that holds the named part, or any, or "nothing", at a random pose in the workspace."""
    if os.name != "posix":
        raise UserError("the simulated machine needs a pseudo-terminal; run it on Linux, macOS or WSL")
    if name not in (None, "nothing", *parts.names):
        raise UserError(f"there is no part called {name}; give --simulated-part nothing, or {', '.join(parts.names)}")
    if name is not None and name not in parts.names:
        return SimulatedGrbl(None, 1000 * task.reach_m)
    rng = np.random.default_rng(seed)
    index = int(rng.integers(len(parts))) if name is None else parts.names.index(name)
    outline = mirrored(parts.outlines[index]) if task.flip and rng.random() < 0.5 else parts.outlines[index]
    yaw_rad, margin_m = rng.uniform(0, 2 * np.pi), task.reach_m + task.cell_m
    low, high = np.reshape(placed(outline, yaw_rad, 0, 0).bounds, (2, 2))
    low, high = margin_m - low, task.workspace_m - margin_m - high
    outline = placed(outline, yaw_rad, *(low + rng.random(2) * (high - low).clip(0)))
    notice(f"This machine is simulated. It holds {parts.names[index]}, and plays the owner who touches the probe.")
    return SimulatedGrbl(shapely.transform(outline, lambda points_m: 1000 * points_m), 1000 * task.reach_m)
