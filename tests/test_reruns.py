"""A command that is run again with the same --out succeeds, and keeps what was there."""

import importlib
import json
import os
from unittest import mock

import pytest

from stack_cube import export


@pytest.mark.parametrize(
    ("project", "flags", "image"),
    [
        ("tactile_explorer", "", "touch_maps.png"),
        ("cluttergen", "--num-workers 0", "scenes.png"),
        ("stack_cube", "--num-workers 0 --videos 0", "failure_map.png"),
    ],
)
def test_evaluate_keeps_an_earlier_evaluation(tmp_path, request, project, flags, image):
    earlier = ["summary.json", image]
    if project == "stack_cube":
        request.getfixturevalue("vulkan")
        earlier.append("episode_3.mp4")
    for name in [*earlier, "notes.txt"]:
        (tmp_path / name).write_text("before")
    importlib.import_module(f"{project}.evaluate").main(["--episodes", "1", "--out", str(tmp_path), *flags.split()])
    assert json.loads((tmp_path / "summary.json").read_text())["episodes"] == 1
    assert (tmp_path / image).read_bytes().startswith(b"\x89PNG")
    assert {path.name: path.read_text() for path in tmp_path.glob("earlier_1/*")} == dict.fromkeys(earlier, "before")
    assert (tmp_path / "notes.txt").read_text() == "before"


def test_export_keeps_an_earlier_file(tmp_path, caplog, mistake):
    (tmp_path / "policy.onnx").write_bytes(b"before")
    with mock.patch("torch.onnx.export", return_value=mock.MagicMock()) as exporter:
        exporter.return_value.model_proto.SerializeToString.return_value = b"after"
        export.main(["--out", str(tmp_path / "policy.onnx")])
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files == {"policy.onnx": b"after", "policy.earlier_1.onnx": b"before"}
    assert "policy.earlier_1.onnx" in caplog.text
    os.mkfifo(tmp_path / "pipe")
    assert "pipe; give --out" in mistake(export.main, "--out", tmp_path / "pipe")
