"""Workers run code that has no file to be imported from."""

import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from common.errors import UserError
from common.parallel.workers import Worker
from common.storage.pickling import dumps

TYPED_IN = """
from common.envs.parallel import spread
from common.envs.base import VecEnv
import torch

class Reply(int): ...

class Env(VecEnv):
    def __init__(self, count, offset):
        self.num_envs, self.offset = count, offset
    def reset(self, seed):
        return {"state": torch.full((self.num_envs,), seed + self.offset)}
    def step(self, actions): ...
    def apply(self, function):
        return Reply(function(self.offset))

def builder(offset):
    return lambda count: Env(count, offset)

with spread(builder(10), 2, 1) as env:
    (reply,) = env.call("apply", lambda offset: 2 * offset)
    print(env.reset(1)["state"].tolist(), reply, type(reply) is Reply)
"""


def test_spread_takes_classes_and_closures_from_standard_input():
    root = Path(__file__).parents[2]
    finished = subprocess.run([sys.executable], input=TYPED_IN, cwd=root, capture_output=True, text=True)
    assert finished.stdout == "[11, 11] 20 True\n", finished.stderr


def test_a_closure_that_cannot_be_sent_is_named():
    lock = threading.Lock()
    with pytest.raises(UserError, match=r"<lambda>.*lock.*inside it"):
        Worker("worker", lambda: lock)


def test_a_scripts_function_may_use_a_global_that_cannot_be_sent(monkeypatch):
    script = type(sys)("__main__")
    script.__file__ = __file__
    exec("import threading\nlock = threading.Lock()\ndef build(): return lock", vars(script))
    monkeypatch.setitem(sys.modules, "__main__", script)
    assert pickle.loads(dumps(script.build)) is script.build
