import os
import platform
import subprocess
import sys

import pytest
import torch

from common.logs.progress_csv import read_rows
from tests.common.toys import ToyLearner, toy_config, train_toy

MANY_BATCH_SIZES = """
import torch
from common.config import RunConfig
from common.parallel.hardware import configure_hardware

configure_hardware(RunConfig(cuda=False))
for size in (*range(2, 200), 2):
    torch.conv2d(torch.zeros(size, 4, 8, 8), torch.zeros(4, 4, 3, 3))
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize(("own", "outcome"), [({}, "miss"), ({"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "1024"}, "hit")])
def test_kernels_of_old_batch_sizes_are_dropped_unless_the_user_says_otherwise(own, outcome):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ONEDNN")}
    variables = inherited | own | {"ONEDNN_VERBOSE": "profile_create"}
    printed = subprocess.check_output([sys.executable, "-c", MANY_BATCH_SIZES], env=variables, text=True)
    assert f"cache_{outcome}" in [line for line in printed.splitlines() if ",convolution," in line][-1]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's heap")
def test_a_validation_gives_its_memory_back(tmp_path, monkeypatch):
    validate, kept = ToyLearner.validate, []

    def wasteful(self, episodes, seed):
        blocks = [b"x" * 50_000 for _ in range(4000)]
        kept.extend(blocks[99::100])
        return validate(self, episodes, seed)

    monkeypatch.setattr(ToyLearner, "validate", wasteful)
    train_toy(toy_config(tmp_path, eval_share=1))
    *_, before, after = read_rows(tmp_path / "progress.csv")
    assert "validation/score" in after
    assert "validation/score" not in before
    assert after["memory_mb"] - before["memory_mb"] < 50
