"""The docs' Python examples run and do what they say, and their commands' flags are good."""

import importlib
import pkgutil
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest

from common import Agent
from common.cli import commands
from common.cli.flags import apply_flags
from tactile_explorer.task.grid import FINGER

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
COMMANDS = [
    command
    for page in [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(ROOT.glob("*/pretrained/README.md"))]
    for command in re.findall(r"-m ((?:common|stack_cube|tactile_explorer|cluttergen)\.[^#`\n]*)", page.read_text())
    if "--resume" not in command and "--help" not in command
]


def run_example(page):
    (code,), names = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL), {}
    exec(code, names)
    return names


def test_the_settings_page_is_up_to_date():
    page = runpy.run_path(str(DOCS / "settings_page.py"))["settings_page"]()
    assert (DOCS / "settings.md").read_text(encoding="utf-8") == page, "run python docs/settings_page.py"


def test_every_public_name_can_be_imported(vulkan):
    names = re.findall(r"^\| `([\w.]+)`", (DOCS / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert "common.Agent" in names
    for name in names:
        assert pkgutil.resolve_name(name).__doc__, name


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def test_the_fourth_task_learns():
    assert run_example("core.md")["mean_return"] > 200


def test_the_agents_example_acts_and_saves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Agent, "learn", lambda agent, steps, learn=Agent.learn: learn(agent, steps // 100))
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

    status, name, pose = run_example("tactile_explorer.md")["identify"](SimpleNamespace(try_move=try_move))
    assert (status, name, pose.flipped) == ("known", "polygon_3", False)


@pytest.mark.parametrize("command", COMMANDS)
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
