"""A touch probe on a CNC machine that speaks GRBL 1.1 or grblHAL. Lengths here are in millimetres.

Every move into space that has not been felt is a probing move, and the only other move is the way back from a contact.
Moves are relative, so that no work offset can send the probe astray. Each line names its units and distance mode, so
that it means the same after a reset. Z is never moved, no alarm is cleared, and nothing stored is changed.
"""

import contextlib
import math
import re
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from common.errors import RunError, UserError, notice
from tactile_explorer.deployment.survey import Reading
from tactile_explorer.task.grid import STEPS

_BAUD = 115_200
_BOOT_S, _PATIENCE_S, _POLL_S = 2.0, 5.0, 0.1
_HAND_S, _HAND_AWAY_S = 30.0, 2.0
"""How long the owner has to touch the probe, and then to take the hand away."""
_REPORTS_PER_OFFSET = 60
"""GRBL puts the work offset in at least every 30th status report."""

_OVERTRAVEL_MM, _MOST_OVERTRAVEL_MM = 0.5, 2.0
"""How far the machine may run on after a contact: at the default feed, and at one that the owner asks for."""
_REACTION_S = 0.06
"""GRBL starts to brake only after the steps that it has already prepared, which last about 50 ms."""
_DEFAULT_ACCELERATION = 10.0
"""GRBL's own, in mm/s², and lower than any real machine's."""
_FASTEST_DEFAULT_MM_MIN = 300.0
_POSITION_TOLERANCE_MM = 0.25
_HYSTERESIS_MM = 0.2
"""A probe may have to back off this far beyond the point of contact before it lets go."""

_RESET = "reset the controller from your sender (Ctrl-X)"
_STATES = {
    "Alarm": "find the cause, then home ($H) or unlock ($X) it from your sender",
    "Hold": f"{_RESET}, which drops any move that is waiting",
    "Door": f"close the safety door, and {_RESET}",
    "Check": "leave check mode with $C",
    "Sleep": _RESET,
}
_ALARMS = {
    "1": "it hit a limit switch; home it again, and lower --workspace-m or start nearer to -X and -Y",
    "2": "the workspace reaches beyond its soft limits; lower --workspace-m, or start nearer to -X and -Y",
    "4": "the probe was pressed as a move began; check that it springs back and that its wires are sound",
}
_STUCK = (
    "the probe reads as pressed though it should be free; check that the stylus is clear and springs back, "
    "that the cable is plugged in, and that $6 suits the probe"
)


class _Status(NamedTuple):
    state: str
    fields: dict[str, str]

    @classmethod
    def parse(cls, line: str) -> Self:
        state, *fields = line.strip("<>").split("|")
        return cls(state.partition(":")[0], dict(field.partition(":")[::2] for field in fields))

    @property
    def pressed(self) -> bool:
        return "P" in self.fields.get("Pn", "")


class Grbl:
    """Use it in a `with` block, which sends a feed hold if anything goes wrong. `try_move` is for `Identifier`.

    The workspace's corner is where the probe stands when the block is entered.
    """

    def __init__(self, port: str, cell_m: float, cells: int, feed_mm_min: float | None = None) -> None:
        self._port, self._cell_mm, self._cells, self._asked_feed = port, 1000 * cell_m, cells, feed_mm_min
        self._cell, self._received = np.zeros(2, int), b""
        self._came_from: np.ndarray | None = None
        self._offset: str | None = None
        self.has_moved = self.was_reset = self._in_control = False

    def __enter__(self) -> Self:
        try:
            import serial
        except ImportError as error:
            raise UserError("talking to a machine needs pyserial; in the checkout, run pip install '.[cnc]'") from error
        try:
            self._serial = serial.Serial(self._port, _BAUD, timeout=0.05, write_timeout=_PATIENCE_S, exclusive=True)
        except (OSError, ValueError) as error:
            raise UserError(
                f"cannot open {self._port} ({error}); check the port's name and the cable, close your sender, "
                "and on Linux join the group dialout"
            ) from error
        try:
            self._connect()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.closing(self._serial):
            if error is None and self.has_moved:
                self._command(" ".join(self._modes))
            # A refusal before the first move leaves the machine as it was found.
            elif error is not None and self._in_control and (self.has_moved or not isinstance(error, UserError)):
                with contextlib.suppress(OSError):
                    self._serial.write(b"!")
                    notice(f"A feed hold was sent. To free the machine, and to leave relative mode, {_RESET}.")

    def check_probe(self) -> None:
        """Have the owner touch the probe, since one that is unplugged would never stop the machine."""
        notice("Touch the probe's stylus with a finger, and let go. The machine then starts to move.")
        if not self._wait_for_probe(True, _HAND_S):
            raise UserError(
                f"the probe reported no touch within {_HAND_S:.0f} s, so it could not stop the machine; check that it "
                "is plugged in and wired to the probe input, then run again and hold the stylus for a second"
            )
        if not self._wait_for_probe(False, _HAND_S):
            raise UserError(_STUCK)
        notice("The probe works. Keep your hands clear.")
        time.sleep(_HAND_AWAY_S)

    def try_move(self, move: int) -> Reading:
        """Probe towards the next cell. After a contact, go back and return where it was, in metres from the corner."""
        cell = self._cell + STEPS[move]
        if not ((cell >= 0) & (cell < self._cells)).all():
            raise UserError(f"move {move} would take the probe out of the workspace")
        start, target = self._position, self.corner_mm + self._cell_mm * cell
        before = self._settled_status()
        self._require_between(self._position, start, start)
        if before.pressed:
            raise RunError(_STUCK)
        contact = self._probe_result(self._go("G38.3", target))
        pressed = self._settled_status().pressed
        if contact is None:
            self._require_between(self._position, target, target)
            if not pressed:
                self._cell, self._came_from = cell, start
                return False
            contact = self._position
        self._require_between(contact, start, target)
        self._require_between(self._position, start, target)
        self._back_off(start, contact, target)
        x_m, y_m = ((contact - self.corner_mm) / 1000).tolist()
        return x_m, y_m

    def _back_off(self, start: np.ndarray, contact: np.ndarray, target: np.ndarray) -> None:
        """Return to `start` with the probe free. If that is a hair from the part, the probe may not let go there."""
        pressed = self._retreat(start)
        if pressed and math.dist(contact, start) < _HYSTERESIS_MM:
            # G38.5 probes away from the part, and stops when the probe lets go.
            self._go("G38.5", start + (start - target) * _HYSTERESIS_MM / math.dist(start, target))
            pressed = self._settled_status().pressed and self._retreat(start)
        # After a glancing contact it takes the move before this one to get clear.
        if pressed and self._came_from is not None and not self._retreat(self._came_from):
            self._go("G38.3", start)
            pressed = self._settled_status().pressed
        if pressed:
            raise RunError(_STUCK)

    def _retreat(self, place: np.ndarray) -> bool:
        """Go back along the way just come, and say whether the probe is still pressed."""
        self._go("G1", place)
        # The ok for a G1 only means that it is queued. That for a dwell comes when the move is over.
        self._command("G4 P0", self._duration_s(self._cell_mm))
        pressed = self._settled_status().pressed
        self._require_between(self._position, place, place)
        return pressed

    def _connect(self) -> None:
        # Some boards reset when the port opens, and their boot loader must not be disturbed.
        for _ in self._lines(_BOOT_S):
            if self.was_reset:
                break
        status = self._status()
        if status.state != "Idle":
            raise UserError(self._not_idle(status.state))
        self._in_control = True
        # An earlier program may have left half a line in the controller. A query cannot turn that into a move.
        with contextlib.suppress(RunError):
            self._command("$G")
        modes = re.findall(r"[GM]\d+", " ".join(line for line in self._command("$G") if line.startswith("[GC:")))
        if {"M3", "M4"} & set(modes):
            raise UserError("the spindle is on, and would wind up the probe's cable; stop it with M5")
        self._modes = [mode for mode in modes if mode in ("G20", "G21", "G90", "G91", "G93", "G94", "G95")] or ["G90"]
        settings = re.findall(r"^\$(\d+)=(\d+\.?\d*)", "\n".join(self._command("$$")), re.MULTILINE)
        self._read_settings({int(number): float(value) for number, value in settings})
        if not self._wait_for_probe(False, _PATIENCE_S):
            raise UserError(_STUCK)
        self._settled_status()
        self.corner_mm = self._position
        """The workspace's corner in machine coordinates."""

    def _read_settings(self, settings: dict[int, float]) -> None:
        self._mm_per_reported_unit = 25.4 if settings.get(13) else 1.0
        acceleration = min(settings.get(number) or _DEFAULT_ACCELERATION for number in (120, 121))
        default = min(_feed_mm_min(_OVERTRAVEL_MM, acceleration), _FASTEST_DEFAULT_MM_MIN)
        self.feed_mm_min, fastest = self._asked_feed or default, _feed_mm_min(_MOST_OVERTRAVEL_MM, acceleration)
        if self.feed_mm_min > fastest:
            raise UserError(
                f"at that feed this machine would run on for over {_MOST_OVERTRAVEL_MM:g} mm after a contact, "
                f"which can break the probe; give --feed-mm-min {fastest:.0f} or less"
            )
        travel_mm = min(settings.get(number, math.inf) for number in (130, 131))
        if travel_mm < self._cell_mm * (self._cells - 1):
            message = f"the workspace is larger than the {travel_mm:g} mm of travel that $130 and $131 state"
            # Without soft limits, those two settings are often left at values that mean nothing.
            if settings.get(20):
                raise UserError(f"{message}; lower --workspace-m")
            notice(f"Warning: {message}. If they are right, press Ctrl-C and lower --workspace-m.")

    def _go(self, motion: str, target: np.ndarray) -> list[str]:
        if not self.has_moved and {"G93", "G95"} & set(self._modes):
            self._command("G94")
        self.has_moved, way = True, target - self._position
        # An axis that is only off by the rounding to a step stays where it is.
        least_mm = min(0.02, abs(way).max() / 2)
        axes = " ".join(f"{axis}{mm:.3f}" for axis, mm in zip("XY", way, strict=True) if abs(mm) > least_mm)
        line = f"G21 G91 {motion} {axes} F{self.feed_mm_min:g}"
        return self._command(line, self._duration_s(math.hypot(*way))) if abs(way).max() >= 0.001 else []

    def _duration_s(self, length_mm: float) -> float:
        return 60 * length_mm / self.feed_mm_min

    def _probe_result(self, replies: list[str]) -> np.ndarray | None:
        """Where the last probing move touched, in machine coordinates."""
        # The message after each move is a build option. `$#` always has it.
        lines = [line for line in replies if line.startswith("[PRB:")] or self._command("$#")
        if not (found := re.search(r"\[PRB:([^:\]]+):([01])\]", " ".join(lines))):
            raise RunError("the machine gave no result for a probing move; it needs GRBL 1.1 or grblHAL, with a probe")
        return self._coordinates(found[1]) if found[2] == "1" else None

    def _require_between(self, point: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
        if math.dist(point, point.clip(np.minimum(start, end), np.maximum(start, end))) > _POSITION_TOLERANCE_MM:
            raise RunError(
                f"the machine reports X{point[0]:.3f} Y{point[1]:.3f}, which is not on its way to X{end[0]:.3f} "
                f"Y{end[1]:.3f}; do not jog it during a run, and turn off any scaling or rotation of its coordinates"
            )

    def _wait_for_probe(self, pressed: bool, limit_s: float) -> bool:
        deadline = time.monotonic() + limit_s
        while self._status().pressed != pressed:
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_S)
        return True

    def _settled_status(self) -> _Status:
        """Wait until the machine stands still, and note its position."""
        deadline, reports = time.monotonic() + _PATIENCE_S, 1
        while (status := self._status()).state != "Idle" or not self._locates(status):
            if status.state != "Idle" and time.monotonic() > deadline:
                raise RunError(self._not_idle(status.state))
            if (reports := reports + 1) > _REPORTS_PER_OFFSET and status.state == "Idle":
                raise RunError("the machine reports neither MPos nor WCO; set $10=1, for machine positions")
            time.sleep(_POLL_S)
        return status

    def _locates(self, status: _Status) -> bool:
        if "MPos" in status.fields:
            self._position = self._coordinates(status.fields["MPos"])
        elif "WPos" in status.fields and self._offset is not None:
            self._position = self._coordinates(status.fields["WPos"]) + self._coordinates(self._offset)
        else:
            return False
        return True

    def _coordinates(self, text: str) -> np.ndarray:
        if not (found := re.match(r"(-?\d+\.?\d*),(-?\d+\.?\d*)(,|$)", text)):
            raise RunError(f"the machine sent the garbled position {text!r}; keep the USB cable away from the motors")
        return np.array([float(found[1]), float(found[2])]) * self._mm_per_reported_unit

    def _not_idle(self, state: str) -> str:
        cure = _STATES.get(state, "wait until it stands still, and close any other program that drives it")
        if state == "Alarm" and self.was_reset:
            cure += f". Opening the port reset this board; `stty -F {self._port} -hupcl` beforehand prevents that"
        return f"the machine is in the state {state}, and not Idle; {cure}"

    def _status(self) -> _Status:
        for _ in range(math.ceil(_PATIENCE_S)):
            self._write("?")
            for line in self._lines(min(_PATIENCE_S, 1.0)):
                if line.startswith("<") and line.endswith(">"):
                    if "|" not in line:
                        raise UserError(f"the status report {line} is not GRBL 1.1's; update the firmware")
                    return _Status.parse(line)
        raise self._silence()

    def _command(self, command: str, duration_s: float = 0.0) -> list[str]:
        """Send a line, and return what came before its ok. It waits for as long as the machine is seen to move."""
        self._write(command + "\n")
        deadline, replies = time.monotonic() + duration_s + _PATIENCE_S, list[str]()
        state, place = "", None
        while time.monotonic() < deadline:
            for line in self._lines(min(_PATIENCE_S, 1.0)):
                if line == "ok":
                    return replies
                if line.startswith("error"):
                    raise RunError(f"the machine answered {line} to {command!r}; it needs GRBL 1.1 or grblHAL")
                if not line.startswith("<"):
                    replies.append(line)
                    continue
                state, fields = _Status.parse(line)
                if place != (place := fields.get("MPos", fields.get("WPos"))):
                    deadline = max(deadline, time.monotonic() + _PATIENCE_S)
            self._write("?")
        raise RunError(self._not_idle(state)) if state in _STATES else self._silence()

    def _lines(self, limit_s: float) -> Iterator[str]:
        """The lines that arrive within the limit. An alarm or a reset ends the run."""
        deadline = time.monotonic() + limit_s
        while b"\n" in self._received or time.monotonic() < deadline:
            if b"\n" not in self._received:
                with self._port_errors():
                    self._received += self._serial.read(max(self._serial.in_waiting, 1))
                continue
            raw, _, self._received = self._received.partition(b"\n")
            line = raw.decode("ascii", "replace").strip()
            if offset := re.search(r"\|WCO:([^|>]+)", line):
                self._offset = offset[1]
            if line.startswith("ALARM") and self._in_control:
                cause = _ALARMS.get(line.partition(":")[2], "look that number up in your controller's manual")
                raise RunError(f"the machine stopped with {line}: {cause}. Then clear the alarm from your sender")
            if "Grbl" in line and not line.startswith(("[", "$")):
                self.was_reset = True
                if self._in_control:
                    raise RunError("the controller reset itself; check its power and the USB cable, and start again")
            yield line

    def _write(self, text: str) -> None:
        with self._port_errors():
            self._serial.write(text.encode())

    @contextlib.contextmanager
    def _port_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"the connection to {self._port} was lost ({error}); check the USB cable") from error

    def _silence(self) -> RunError:
        return RunError(
            f"the machine on {self._port} does not answer; check its power and the USB cable, that this is its port, "
            f"and that it runs GRBL 1.1 at {_BAUD} baud"
        )


def _feed_mm_min(overtravel_mm: float, acceleration: float) -> float:
    """The feed v at which reacting and braking, v · t + v² / 2a, take that distance."""
    lost = acceleration * _REACTION_S
    return math.floor(60 * (math.sqrt(lost**2 + 2 * acceleration * overtravel_mm) - lost))
