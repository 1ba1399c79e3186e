"""Name and locate a part with the touch probe of a GRBL machine.

Jog the probe to the workspace's corner, at the height of the part's side. The workspace runs from there in +X and +Y.
"""

import contextlib
import dataclasses
import json
import math
import signal
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from common.cli import commands
from common.cli.flags import apply_flags
from common.cli.stdout import quiet_stdout
from common.errors import UserError, notice, reporting_errors
from common.logs.console import Progress
from common.storage.files import make_folder
from tactile_explorer.config import IdentifyConfig

if TYPE_CHECKING:
    from tactile_explorer.deployment.grbl import Grbl
    from tactile_explorer.robot import Answer, Identifier

_SIMULATED_BALL_M = 0.001
_ADVICE = {
    "unknown": "Check that no clamp is at the ball's height, that its file is in --objects, and --reach-m.",
    "unsure": "Check that the probe can get all round the part, and see --reach-m, --tolerance-m and --no-flip.",
    "empty": "Check that the ball is at the height of the part's side, and that the part is in the workspace.",
}


def main(argv: Sequence[str] | None = None) -> None:
    with reporting_errors():
        config = apply_flags(IdentifyConfig(), commands.arguments(argv), "python -m tactile_explorer.identify", __doc__)
        with quiet_stdout(), _signals_as_ctrl_c():
            result = identify(config)
        print(json.dumps(result) if config.json else _describe(result))


def identify(config: IdentifyConfig) -> dict[str, Any]:
    """Run the machine, and return what `--json` prints."""
    settings = _identifier_settings(config)
    from tactile_explorer.deployment.grbl import Grbl
    from tactile_explorer.deployment.simulated_grbl import machine_with_a_part
    from tactile_explorer.robot import Identifier

    identifier = Identifier(lambda move: machine.try_move(move), config.checkpoint, **settings)
    if config.out is not None:
        make_folder(config.out)
    with contextlib.ExitStack() as stack:
        port, task = str(config.grbl), identifier.task
        if port == "simulated":
            simulated = machine_with_a_part(identifier.parts, task, config.simulated_part, config.seed)
            port = stack.enter_context(simulated).port
        machine, answer = Grbl(port, task.cell_m, task.cells, config.feed_mm_min), None
        try:
            with machine:
                answer = _probe(machine, identifier, config)
        finally:
            # Outside the `with` block, so that the feed hold goes first.
            if config.out is not None and machine.has_moved:
                _save(config.out, machine, identifier, answer or identifier.answer_so_far())
    return _result(answer, machine)


def _identifier_settings(config: IdentifyConfig) -> dict[str, Any]:
    if config.grbl is None:
        raise UserError("name the machine's port, as in --grbl /dev/ttyUSB0, or try --grbl simulated")
    if config.grbl != "simulated" and config.checkpoint is None and None in (config.objects, config.reach_m):
        raise UserError("give your parts with --objects, and the radius of the probe's ball with --reach-m")
    settings = {name: getattr(config, name) for name in ("objects", "units", "reach_m", "workspace_m", "cell_m")}
    if config.checkpoint is None:
        settings |= {"reach_m": config.reach_m or _SIMULATED_BALL_M}
    given = {name: value for name, value in settings.items() if value is not None}
    # The probe must go all the way round in any case, so a learned explorer's moves would only add to that.
    return given | {"explorer": None, "flip": config.flip, "open_set": True, "tolerance_m": config.tolerance_m}


def _probe(machine: "Grbl", identifier: "Identifier", config: IdentifyConfig) -> "Answer":
    (x, y), side_mm = machine.corner_mm, 1000 * identifier.task.cell_m * (identifier.task.cells - 1)
    notice(
        f"The probe may go anywhere from X{x:.1f} Y{y:.1f} to X{x + side_mm:.1f} Y{y + side_mm:.1f} in machine "
        f"coordinates, at {machine.feed_mm_min:g} mm/min. Ctrl-C stops it."
    )
    if machine.was_reset:
        notice("Opening the port reset the controller, so machine coordinates count from where it stood then.")
    if not config.yes:
        machine.check_probe()
    progress, shown = Progress("probing"), set()

    def show() -> None:
        moves, stage = (
            identifier.survey.moves,
            "following the outline" if identifier.survey.has_contact else "searching",
        )
        progress.show(moves / (moves + identifier.moves_left()), f"{stage}, move {moves}", force=stage not in shown)
        shown.add(stage)

    with contextlib.closing(progress):
        return identifier.identify(on_move=show)


def _save(folder: str, machine: "Grbl", identifier: "Identifier", answer: "Answer") -> None:
    from tactile_explorer.deployment.contact_report import write_contact_report

    title = answer.name or f"{answer.status}: {answer.reason}"
    title += f"\nThe outline is that of {answer.best_guess}." if answer.best_guess and not answer.name else ""
    write_contact_report(folder, identifier.survey, identifier.task, machine.corner_mm, answer.outline, title)
    notice(f"The contacts are in {folder}, as contacts.png and contacts.csv.")


def _result(answer: "Answer", machine: "Grbl") -> dict[str, Any]:
    result = {name: getattr(answer, name) for name in ("status", "name", "confidence", "moves", "best_guess", "reason")}
    if answer.pose is None:
        return result | {"pose": None, "machine_pose": None}
    pose, (x_m, y_m) = dataclasses.asdict(answer.pose), (machine.corner_mm / 1000).tolist()
    return result | {"pose": pose, "machine_pose": pose | {"x_m": pose["x_m"] + x_m, "y_m": pose["y_m"] + y_m}}


def _describe(result: dict[str, Any]) -> str:
    if result["status"] != "known":
        return f"{result['status']} after {result['moves']} moves: {result['reason']}.\n{_ADVICE[result['status']]}"
    lines = [f"It is {result['name']}, with confidence {result['confidence']:.3f} after {result['moves']} moves."]
    if pose := result["pose"]:
        side = "turned over about its x axis" if pose["flipped"] else "face up"
        lines.append(f"It lies {side}, rotated {math.degrees(pose['yaw_rad']):.2f} degrees anticlockwise.")
        for place, frame in (pose, "from the start"), (result["machine_pose"], "in machine coordinates"):
            lines.append(f"Its file's origin is at X{1000 * place['x_m']:.2f} Y{1000 * place['y_m']:.2f} mm {frame}.")
    return "\n".join(lines)


@contextlib.contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    """A `kill` or a closed terminal must hold the machine too, also in a shell that has the job ignore Ctrl-C."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        notice("Stopped by an interrupt. To start again, jog the probe back to the corner.")
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


if __name__ == "__main__":
    main()
