"""The docs' Python examples run, and do what they say."""

import re
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def run_example(page):
    (code,), names = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL), {}
    exec(code, names)
    return names


def test_the_fourth_task_learns():
    assert run_example("core.md")["mean_return"] > 200


def test_the_shipped_touch_policy_names_the_part():
    names = run_example("runs.md")
    assert names["answer"] == names["info"]["object"]
