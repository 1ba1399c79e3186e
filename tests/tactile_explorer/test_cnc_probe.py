"""`identify` and the GRBL driver, against the simulated machine."""

import csv
import json
import os
import re
import signal

import numpy as np
import pytest
import shapely
from shapely import affinity

from benchmarks.objects.concave_parts import write_parts
from benchmarks.touch.probe import pose_error_mm
from benchmarks.touch.shapes import KNOWN
from common.errors import RunError
from tactile_explorer import identify
from tactile_explorer.deployment import grbl
from tactile_explorer.deployment.simulated_grbl import SimulatedGrbl
from tactile_explorer.robot import Pose
from tactile_explorer.task.grid import DOWN, LEFT, RIGHT, UP

pytest.importorskip("serial")

PARTS = {name: KNOWN[name] for name in ("hook", "clip")}
WALL = shapely.box(8.2, -50, 30, 50)
"""A ball of 1 mm touches it at x = 7.2."""


def lying(outline):
    return affinity.translate(affinity.rotate(affinity.scale(outline, 1, -1, origin=(0, 0)), 33, (0, 0)), 25, 85)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for name, seconds in {"_BOOT_S": 0, "_POLL_S": 0, "_HAND_AWAY_S": 0}.items():
        monkeypatch.setattr(grbl, name, seconds)


@pytest.fixture
def impatient(monkeypatch):
    """For runs that end by waiting in vain."""
    for name, seconds in {"_PATIENCE_S": 0.5, "_HAND_S": 0.5, "_POLL_S": 0.005}.items():
        monkeypatch.setattr(grbl, name, seconds)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    write_parts(PARTS, folder := tmp_path_factory.mktemp("parts"))
    return f"--objects {folder} --units mm --reach-m 0.001 --workspace-m 0.13".split()


class Failing(SimulatedGrbl):
    """After its tenth contact it calls `fail`, which may change the answer to that line."""

    contacts = 0

    def execute(self, line):
        replies = super().execute(line)
        touched = bool(replies) and replies[0].endswith(":1]")
        self.contacts += touched
        return self.fail(self, replies) or replies if touched and self.contacts == 10 else replies


def moves(machine):
    return [line for line in machine.received if re.search("[XYZ]", line)]


def require_gentle(machine):
    assert machine.overtravel_mm < 0.55
    assert not any("Z" in line or re.search(r"\$X|\$H|=|G10|G92", line) for line in machine.received)
    # A plain move goes back along the last probing move that has not been undone yet.
    probed = []
    for line in moves(machine):
        way = {axis: sign == "-" for axis, sign in re.findall(r"([XY])(-?)", line)}
        if "G38" in line:
            probed.append(way)
        else:
            assert way == {axis: not negative for axis, negative in probed.pop().items()}


def test_a_part_is_named_and_located_on_a_machine_left_in_awkward_modes(flags, tmp_path, capfd):
    modes = {"G20", "G91", "G93", "M5"}
    with SimulatedGrbl(lying(PARTS["hook"]), 1.0, modes=set(modes), settings={10: 0, 13: 1, 120: 10}) as machine:
        identify.main([*flags, "--grbl", machine.port, "--json", "--out", str(tmp_path)])
    output = capfd.readouterr()
    result = json.loads(output.out)
    assert (result["status"], result["name"], result["pose"]["flipped"]) == ("known", "hook", True)
    assert pose_error_mm(PARTS["hook"], Pose(**result["pose"]), machine.part) < 0.05
    on_the_machine = affinity.translate(machine.part, *machine.start)
    assert pose_error_mm(PARTS["hook"], Pose(**result["machine_pose"]), on_the_machine) < 0.05
    with (tmp_path / "contacts.csv").open() as file:
        contacts = [(float(row["machine_x_mm"]), float(row["machine_y_mm"])) for row in csv.DictReader(file)]
    assert len(contacts) > 40
    np.testing.assert_allclose(shapely.distance(on_the_machine, shapely.points(contacts)), 1, atol=0.01)
    assert (tmp_path / "contacts.png").read_bytes().startswith(b"\x89PNG")
    assert re.search(r"following the outline, move \d+, .* left", output.err)
    assert machine.modes == modes
    assert "!" not in machine.received
    require_gentle(machine)


def test_the_simulated_port_needs_no_hardware(flags, capfd):
    identify.main([*flags, "--grbl", "simulated", "--simulated-part", "clip"])
    assert re.search(r"It is clip.*in machine coordinates", capfd.readouterr().out, re.DOTALL)
    identify.main([*flags, "--grbl", "simulated", "--simulated-part", "nothing"])
    assert capfd.readouterr().out.startswith("empty after")


def test_exact_contacts_show_a_difference_that_is_smaller_than_a_cell(flags, capfd):
    with SimulatedGrbl(lying(PARTS["hook"] | shapely.box(0, 0, 18, 78)), 1.0) as machine:
        identify.main([*flags, "--grbl", machine.port, "--json", "--yes"])
    result = json.loads(capfd.readouterr().out)
    assert (result["name"], result["pose"], result["best_guess"]) == (None, None, "hook")


@pytest.mark.parametrize(
    "state",
    [
        {},
        {"modes": {"G20", "G90", "G94"}},
        {"modes": {"G21", "G91", "G94"}},
        {"settings": {13: 1}},
        {"settings": {10: 0}, "work_offset": (250.0, -13.5)},
    ],
    ids=["work offset", "inch mode", "relative mode", "inch reports", "WPos"],
)
def test_a_contact_is_measured_from_the_corner_whatever_the_machines_state(state):
    with SimulatedGrbl(WALL, 1.0, **state) as machine:
        modes = set(machine.modes)
        with grbl.Grbl(machine.port, 0.005, 60) as driver:
            readings = [driver.try_move(move) for move in (RIGHT, DOWN, DOWN)]
    assert readings == [False, False, pytest.approx((0.0072, 0.005), abs=5e-6)]
    assert machine.position - machine.start == pytest.approx((5, 5), abs=0.01)
    assert machine.modes == modes
    require_gentle(machine)


def test_a_probe_that_stays_pressed_a_hair_from_the_part_is_freed():
    with SimulatedGrbl(shapely.box(6.01, -50, 30, 50), 1.0) as machine, grbl.Grbl(machine.port, 0.005, 60) as driver:
        readings = [bool(driver.try_move(move)) for move in (DOWN, DOWN, RIGHT, DOWN, UP, LEFT)]
    assert readings == [False, True, False, True, False, False]
    assert machine.position == pytest.approx(machine.start, abs=0.03)
    require_gentle(machine)


def test_a_probe_that_stays_pressed_after_a_glancing_contact_is_freed():
    slope = shapely.Polygon([(-45, 1.51), (55, 0.51), (55, 20), (-45, 20)])
    with SimulatedGrbl(slope, 1.0) as machine, grbl.Grbl(machine.port, 0.005, 60) as driver:
        readings = [bool(driver.try_move(move)) for move in (DOWN, DOWN, UP)]
    assert readings == [False, True, False]
    require_gentle(machine)


def test_a_machine_that_is_not_where_it_was_left_is_not_moved_again():
    with SimulatedGrbl(WALL, 1.0) as machine, pytest.raises(RunError, match="do not jog"):  # noqa: SIM117
        with grbl.Grbl(machine.port, 0.005, 60) as driver:
            machine.position = machine.position + 3
            driver.try_move(DOWN)
    assert not moves(machine)


@pytest.mark.parametrize(
    ("state", "more", "message"),
    [
        ({"state": "Alarm"}, "", r"state Alarm.*\$X"),
        ({"state": "Hold:0"}, "", "state Hold.*Ctrl-X"),
        ({"probe": "stuck"}, "--yes", r"reads as pressed.*\$6"),
        ({"probe": "unplugged"}, "", "no touch.*plugged in"),
        ({"modes": {"G21", "G90", "M3"}}, "", "spindle is on.*M5"),
        ({"settings": {20: 1, 131: 100}}, "", "100 mm of travel.*--workspace-m"),
        ({"settings": {120: 10}}, "--feed-mm-min 600", "break the probe; give --feed-mm-min 345"),
    ],
)
def test_a_machine_that_is_not_ready_is_left_as_it_is(flags, mistake, impatient, state, more, message):
    with SimulatedGrbl(WALL, 1.0, **state) as machine:
        assert re.search(message, mistake(identify.main, *flags, "--grbl", machine.port, *more.split()))
    assert set(machine.received) <= {"$G", "$$"}


@pytest.mark.parametrize(
    ("fail", "status", "message"),
    [
        (lambda machine, _: setattr(machine, "probe", "stuck"), 1, "reads as pressed"),
        (lambda machine, _: setattr(machine, "send", lambda lines: None), 1, "does not answer.*USB cable"),
        (lambda *_: ["ALARM:1"], 1, "limit switch"),
        (lambda *_: ["Grbl 1.1h ['$' for help]"], 1, "reset itself"),
        (lambda *_: ["[PRB:-2x0.000,1.000,0.000:1]", "ok"], 1, "garbled"),
        (lambda *_: os.kill(os.getpid(), signal.SIGINT), 130, "Stopped"),
    ],
    ids=["stuck", "silent", "alarm", "reset", "garbled", "Ctrl-C"],
)
def test_a_stop_holds_the_machine_and_saves_the_contacts(
    flags, tmp_path, capfd, caplog, impatient, fail, status, message
):
    with Failing(lying(PARTS["hook"]), 1.0) as machine, pytest.raises(SystemExit) as stop:
        machine.fail = fail
        identify.main([*flags, "--grbl", machine.port, "--yes", "--out", str(tmp_path)])
    assert stop.value.code == status
    assert re.search(message, capfd.readouterr().err + caplog.text)
    assert (machine.received[-1], machine.contacts) == ("!", 10)
    assert len((tmp_path / "contacts.csv").read_text().splitlines()) > 5
    assert (tmp_path / "contacts.png").exists()
    require_gentle(machine)


def test_mistakes(flags, mistake, tmp_path):
    assert "--grbl simulated" in mistake(identify.main, *flags)
    assert "--reach-m" in mistake(identify.main, "--grbl", tmp_path / "port", *flags[:4])
    assert "cannot open" in mistake(identify.main, "--grbl", tmp_path / "port", *flags)
