"""Each example runs, and does what it says."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPECTED = {
    "agent_on_any_env.py": lambda steps: steps > 200,
    "clutter_in_pybullet.py": lambda moved_m: moved_m < 0.005,
    "clutter_in_rows.py": lambda rows: rows <= 3,
    "own_batched_task.py": lambda success_rate: success_rate > 0.8,
    "stack_push_task.py": lambda on_the_mark: on_the_mark,
    "stack_shipped_policy.py": lambda stacked: stacked,
    "touch_own_parts.py": lambda name: name == "wedge",
}
RUN_BY_THE_TUTORIALS = {"detector.py", "sample_objects.py"}


@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - RUN_BY_THE_TUTORIALS))
def test_an_example(name, tmp_path, monkeypatch, request):
    if name.startswith("stack"):
        request.getfixturevalue("vulkan")
    monkeypatch.chdir(tmp_path)
    assert EXPECTED[name](runpy.run_path(str(EXAMPLES / name))["main"]())
