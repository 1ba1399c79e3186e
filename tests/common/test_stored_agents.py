"""Agents that were saved in format 1 act as they did, and learn on."""

import tarfile

import numpy as np
import pytest
import torch

from common import Agent, train
from common.checkpoint import load_checkpoint
from tests.fixtures.make import FOLDER


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(FOLDER / "format_1_agent.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("name", ["pendulum", "images", "large_bounds"])
def test_a_stored_agent_acts_as_it_did(stored, name):
    recorded, agent = torch.load(stored / "probe.pt")[name], Agent.load(stored / f"{name}.pt")
    actions = [np.hstack(agent.act(obs)) for obs in recorded["obs"]]
    np.testing.assert_allclose(actions, recorded["actions"], atol=1e-6)


def test_each_weight_keeps_its_own_moments(stored):
    before = torch.load(stored / "pendulum.pt")["training"]["learner"]["optimizer"]["state"].values()
    after = load_checkpoint(stored / "pendulum.pt", "common").training["learner"]["optimizer"]["state"]
    weights = list(Agent.load(stored / "pendulum.pt").model.parameters())
    assert [after[index]["exp_avg"].shape for index in range(len(weights))] == [weight.shape for weight in weights]
    flat = torch.cat([after[index]["exp_avg"].t().ravel() for index in range(len(weights))])
    assert torch.equal(flat, torch.cat([state["exp_avg"] for state in before]))


def test_a_stored_agent_and_its_run_folder_learn_on(stored, no_curves):
    assert Agent.load(stored / "pendulum.pt").learn(32).steps == 96
    train.main(["--resume", str(stored / "run"), "--total-timesteps", "96"])
    assert Agent.load(stored / "run").steps == 96
