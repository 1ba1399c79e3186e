"""A Ray instance on loopback."""

import json
import os
from pathlib import Path

import psutil
import pytest

from benchmarks import reproduce
from cluttergen import generate
from common.logs.console import Progress

ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# Ray lowers its workers' priority, and the tests that run beside these would starve them.
NOT_NICE = {"RAY_worker_niceness": "0"}


@pytest.fixture(scope="module")
def address():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (ON_LOOPBACK | NOT_NICE | {"PYTHONPATH": str(Path(__file__).parent.parent)}).items():
            patch.setenv(name, value)
        cluster_utils = pytest.importorskip("ray.cluster_utils")
        # Even with no dashboard and no usage reports, this server asks the clouds' metadata addresses where it is.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None)
        head = {"num_cpus": 2, "num_gpus": 0, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
        cluster = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
        yield cluster.address
        cluster.shutdown()


def scenes(out, *flags):
    generate.main(["--count", "80", "--num-objects", "3", "--formats", "mjcf", "--out", str(out), *flags])
    return {path.name: path.read_bytes() for path in out.glob("scene_*")}


def test_ray_gives_the_scenes_of_a_local_run_though_its_workers_are_killed(address, tmp_path, monkeypatch):
    local, killed = scenes(tmp_path / "local", "--num-workers", "0"), []

    def kill_the_workers_once(*args):
        for process in [] if killed else psutil.Process(os.getpid()).children(recursive=True):
            if process.name().startswith("ray::RemoteMak"):
                process.kill()
                killed.append(process)

    monkeypatch.setattr(Progress, "show", kill_the_workers_once)
    assert scenes(tmp_path / "remote", "--ray-address", address) == local
    assert len(local) == 160
    assert killed


def test_reproduce_spreads_its_runs(address, tmp_path, monkeypatch):
    tiny = reproduce.Experiment("tactile_explorer", None, "--explorer edge --discriminator gt --episodes 5")
    monkeypatch.setattr(reproduce, "EXPERIMENTS", {"tiny": tiny})
    reproduce.reproduce(out=tmp_path, ray_address=address)
    assert json.loads((tmp_path / "tiny.json").read_text())["seed 1"]["evaluation"]["episodes"] == 5
    assert "tiny" in (tmp_path / "report.md").read_text()
