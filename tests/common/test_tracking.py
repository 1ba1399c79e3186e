"""`--track`, against the real wandb client. Its `init` is intercepted whenever it would go online."""

import os
import select
import socket
from types import SimpleNamespace
from unittest import mock

import pytest
import wandb

from common.config import Launch
from common.logs.progress_csv import read_rows
from tests.common.toys import toy_config, train_toy

pytestmark = pytest.mark.usefixtures("no_curves")

KEY = "a" * 40
ALL_STEPS = list(range(16, 129, 16))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user with no settings and no key, whose self-hosted server is a socket that nothing may connect to."""
    monkeypatch.chdir(tmp_path)
    others = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        own = {
            "HOME": str(tmp_path),
            "NETRC": str(tmp_path / ".netrc"),
            "WANDB_BASE_URL": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "WANDB_ERROR_REPORTING": "false",
        }
        with mock.patch.dict(os.environ, others | own, clear=True):
            yield tmp_path
            wandb.teardown()
        assert not select.select([listener], [], [], 0)[0]


@pytest.fixture
def server(monkeypatch):
    """Stands in for `wandb.init` and the runs that it opens. `calls` has the mode that wandb would have used."""
    server = SimpleNamespace(calls=[], steps=[], reachable=True)

    def log(row, step, commit):
        if not server.reachable:
            raise ConnectionError("the service has gone")
        server.steps.append(step)

    def init(mode, id, resume, **settings):
        mode = mode or wandb.setup().settings.mode
        server.calls.append(SimpleNamespace(mode=mode, id=id, resume=resume))
        if mode == "online" and not server.reachable:
            raise TimeoutError("no network")
        step = max(server.steps, default=0) + 1
        return SimpleNamespace(id=id or "run7", resumed=bool(resume), step=step, log=log, finish=lambda: None)

    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setattr("wandb.sdk.wandb_setup._WandbSetup.ensure_service", lambda self: None)
    return server


def track(home, launch=None, **kwargs):
    train_toy(toy_config(home / "run", track=True, eval_share=0.5), launch, **kwargs)


@pytest.mark.parametrize("mode", ["offline", "disabled"])
@pytest.mark.parametrize("place", ["wandb/settings", ".config/wandb/settings", "WANDB_MODE"])
def test_a_user_who_has_forbidden_uploads_is_obeyed(home, server, caplog, place, mode):
    os.environ["WANDB_API_KEY"] = KEY
    if place == "WANDB_MODE":
        os.environ[place] = mode
    else:
        (home / place).parent.mkdir(parents=True)
        (home / place).write_text(f"[default]\nmode = {mode}\n")
    track(home)
    assert [call.mode for call in server.calls] == [mode]
    assert "no key" not in caplog.text


@pytest.mark.parametrize(("machine", "mode"), [(None, "online"), ("api.wandb.ai", "offline")])
def test_the_key_is_that_of_the_users_own_server(home, server, caplog, machine, mode):
    machine = machine or os.environ["WANDB_BASE_URL"].removeprefix("http://")
    (home / ".netrc").write_text(f"machine {machine}\n  login user\n  password {KEY}\n")
    track(home)
    assert [call.mode for call in server.calls] == [mode]
    assert ("no key" in caplog.text) == (mode == "offline")


def test_a_resumed_run_carries_on_the_same_wandb_run_and_repeats_no_step(home, server):
    os.environ["WANDB_API_KEY"] = KEY
    with pytest.raises(ZeroDivisionError):
        track(home, before_record=lambda run: 1 / (run.iteration - 6))
    track(home, Launch(resume=True))
    assert [(call.id, call.resume) for call in server.calls] == [(None, None), ("run7", "allow")]
    assert server.steps == ALL_STEPS


@pytest.mark.parametrize(("key", "modes"), [("", ["offline"]), ("cut", ["offline"]), (KEY, ["online", "offline"])])
def test_tracking_without_a_key_or_a_network_never_ends_a_run(home, server, caplog, key, modes):
    os.environ["WANDB_API_KEY"], server.reachable = key, False
    track(home)
    assert [call.mode for call in server.calls] == modes
    assert [row["global_step"] for row in read_rows(home / "run/progress.csv")] == ALL_STEPS
    assert "stopped logging" in caplog.text


def test_an_offline_run_is_recorded_under_one_id(home, caplog):
    os.environ["WANDB_MODE"] = "offline"
    with pytest.raises(ZeroDivisionError):
        track(home, before_record=lambda run: 1 / (run.iteration - 6))
    track(home, Launch(resume=True))
    first, second = home.glob("run/wandb/offline-run-*/*.wandb")
    assert first.name == second.name
    assert all(b"ppo/policy_loss" in record.read_bytes() for record in (first, second))
    assert "Weights & Biases" not in caplog.text
