"""The tutorials can be followed, the other Python examples do what they say, and all commands have valid flags."""

import contextlib
import importlib
import io
import os
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest
import trimesh

from benchmarks.datasets.photos import detector
from common import Agent
from common.cli import commands
from common.cli.flags import apply_flags
from stack_cube.task.episode_rules import EpisodeRules
from tactile_explorer.task.grid import FINGER

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
COMMANDS = {
    command.strip()
    for page in [*PAGES, *ROOT.glob("*/pretrained/README.md")]
    for command in re.findall(
        r"-m ((?:common|stack_cube|tactile_explorer|cluttergen)\.[^#`\n]*)", page.read_text(encoding="utf-8")
    )
    if "--resume" not in command and "--help" not in command
}

ONE_VALIDATION = "--minutes None --eval-episodes 1 --eval-share 1 --log-interval 1"
TINY_BUDGETS = {
    "stack_cube.train": f"{ONE_VALIDATION} --total-timesteps 48 --num-envs 2 --num-steps 4 --teacher-num-steps 4 "
    "--teacher-share 0.4 --image-size 40 --replay-size 100 --num-eval-steps 5 --num-workers 0",
    "stack_cube.evaluate": "--episodes 1 --num-workers 0",
    "tactile_explorer.train": f"{ONE_VALIDATION} --total-timesteps 96 --num-envs 4 --num-steps 8 --poses 64 "
    "--buffer-size 10 --max-ep-len 5",
    "tactile_explorer.evaluate": "--episodes 2",
    "tactile_explorer.identify": "--grbl simulated",
    "cluttergen.generate": "--count 1 --num-objects 3 --distractors 0 --num-workers 0",
    "cluttergen.render": "--views 1 --width 160 --height 120 --num-workers 0",
    "common.evaluate": "--episodes 2",
    "examples/detector.py train": "--steps 2",
}
"""Flags that are added to a tutorial's commands, and so override those that it gives."""
SHORT_REHEARSAL = """
from stack_cube import deploy
from stack_cube.deployment import attempt
attempt.ATTEMPT_S = 0.5
deploy.main()
"""
NEEDS_LEROBOT = ("conda ", "lerobot-", "python -m stack_cube.deploy --port ", "python -m stack_cube.record ")
"""test_lerobot.py runs our commands of this kind, in its own environment and with simulated servos."""


def run_example(page):
    (code,), names = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL), {}
    exec(code, names)
    return names


def run_python(arguments):
    """Run `python ARGUMENTS` with a tiny budget, in this process, which has already paid for the imports."""
    command = os.path.expandvars(arguments.removeprefix("-m "))
    tiny = next((flags for start, flags in TINY_BUDGETS.items() if command.startswith(start)), "")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", shlex.split(f"{command} {tiny}"))
        (runpy.run_module if arguments.startswith("-m ") else runpy.run_path)(sys.argv[0], run_name="__main__")


def run_module_for_a_benchmark(command):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        run_python(f"-m {command}")
    return output.getvalue(), 1.0


def run_shell_line(line, monkeypatch):
    if line.startswith(rehearse := "./run python -m stack_cube.deploy "):
        # MuJoCo chooses its renderer when it is imported, and this process has done that already.
        command = [sys.executable, "-c", SHORT_REHEARSAL, *shlex.split(line.removeprefix(rehearse)), "--episodes", "1"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    elif line.startswith("./run python "):
        run_python(line.removeprefix("./run python "))
    elif line.startswith("export "):
        monkeypatch.setenv(*line.removeprefix("export ").split("="))
    elif line.startswith("git clone") and "tandem" in line:
        meshes = Path(line.split()[-1], "assets/datasets/extruded_polygons_r_0.1_s_8_h_0.05/origin_shifted_meshes")
        meshes.mkdir(parents=True)
        for part, length_m in enumerate((0.08, 0.14)):
            trimesh.creation.box((length_m, 0.08, 0.05)).export(meshes / f"{part}.obj")
    elif not line.startswith(NEEDS_LEROBOT):
        assert line.startswith(("mkdir ", "cp ")), f"say how the test should run: {line}"
        subprocess.run(line, shell=True, check=True)


def words(text):
    """What a tiny budget leaves unchanged in a command's output."""
    return " ".join(re.findall(r"\b[A-Za-z_]+\b", text))


@pytest.fixture
def short_learning(monkeypatch):
    learn = Agent.learn
    monkeypatch.setattr(Agent, "learn", lambda agent, steps, **kwargs: learn(agent, steps // 100, **kwargs))


@pytest.fixture
def fresh_clone(tmp_path, monkeypatch):
    """An empty working folder with the examples, in which benchmarks start no processes and nothing is downloaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.setattr("benchmarks.commands.run_module", run_module_for_a_benchmark)
    monkeypatch.setattr(detector.Detector, "load_pretrained", lambda network: None)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
@pytest.mark.parametrize("page", sorted(DOCS.glob("tutorials/*.md")), ids=lambda page: page.stem)
def test_a_tutorial_can_be_followed(page, fresh_clone, short_learning, monkeypatch, capfd, caplog, request):
    text, printed = page.read_text(encoding="utf-8"), ""
    if "-m stack_cube" in text:
        request.getfixturevalue("vulkan")
        monkeypatch.setattr("stack_cube.training.rig_conditions.ATTEMPTS", EpisodeRules(5))
    blocks = re.findall(r"(?:Save\sthis\sas\s`(\S+)`:\n\n)?^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert len(blocks) == text.count("```") / 2
    for name, language, content in blocks:
        if name:
            Path(name).write_text(content, encoding="utf-8")
            importlib.invalidate_caches()
        elif language == "sh":
            for line in content.splitlines():
                run_shell_line(line, monkeypatch)
            printed = "".join([*capfd.readouterr(), caplog.text])
            caplog.clear()
        else:
            assert language == "text", "a program needs a file name"
            assert words(content.splitlines()[-1]) in words(printed)
    assert [path for path in re.findall(r"`((?:runs|samples)/[^`]*)`", text) if not Path(path).exists()] == []


def test_the_settings_page_is_up_to_date():
    page = runpy.run_path(str(DOCS / "settings_page.py"))["settings_page"]()
    assert (DOCS / "settings.md").read_text(encoding="utf-8") == page, "run python docs/settings_page.py"


def test_every_public_name_can_be_imported(vulkan):
    names = re.findall(r"^\| `([\w.]+)`", (DOCS / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert "common.Agent" in names
    for name in names:
        assert pkgutil.resolve_name(name).__doc__, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def test_the_cores_training_loop_learns():
    assert run_example("core.md")["mean_return"] > 200


def test_the_agents_example_acts_and_saves(tmp_path, monkeypatch, short_learning):
    monkeypatch.chdir(tmp_path)
    names = run_example("agent.md")
    assert Agent.load("pendulum.pt").act(names["observation"]) == names["action"]


def test_the_shipped_touch_policy_names_the_part():
    names = run_example("runs.md")
    assert names["answer"] == names["info"]["object"]


def test_the_real_probes_example_names_a_simulated_part(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/parts/checkpoints").mkdir(parents=True)
    shutil.copy(ROOT / "tactile_explorer/pretrained/policy.pt", "runs/parts/checkpoints/best.pt")
    env = gymnasium.make("TactileExplorer-v0", start_on_border=False, sensor_noise=0.0)
    grids = [env.reset(seed=0, options={"object": 3})[0]]

    def try_move(move):
        grids.append(env.step(move)[0])
        return ((grids[-1] == FINGER) == (grids[-2] == FINGER)).all()

    status, name, pose = run_example("real_probe.md")["identify"](SimpleNamespace(try_move=try_move))
    assert (status, name, pose.flipped) == ("known", "polygon_3", False)


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_a_commands_flags_are_accepted(command, monkeypatch):
    class AcceptedError(Exception):
        pass

    def parse_and_stop(*args):
        apply_flags(*args)
        raise AcceptedError

    module, *flags = re.sub(r"[\[\]]", "", command).split()
    script = importlib.import_module(module)
    for caller in (script, commands):
        monkeypatch.setattr(caller, "apply_flags", parse_and_stop, raising=False)
    with pytest.raises(AcceptedError):
        script.main(flags)
