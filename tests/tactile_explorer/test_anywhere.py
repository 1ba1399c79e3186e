"""Parts that lie anywhere, either way up, or are not in the set; and answers that say so."""

import json
import shutil
import tarfile

import gymnasium
import numpy as np
import pytest
import shapely
import torch
from shapely import affinity

import tactile_explorer
from benchmarks.objects.concave_parts import write_parts
from benchmarks.touch.probe import Probe, pose_error_mm
from benchmarks.touch.shapes import KNOWN, UNKNOWN
from common.checkpoint import load_checkpoint
from tactile_explorer import classify, evaluate, train
from tactile_explorer.assets.parts import Parts, centred, mirrored
from tactile_explorer.config import PROJECT, TaskConfig
from tactile_explorer.evaluation import evaluate as evaluate_in_python
from tactile_explorer.models.agent import load_agent
from tactile_explorer.models.explorer_networks import EgocentricExplorer
from tactile_explorer.models.fitting.evidence import expected_contacts, turned_guidance
from tactile_explorer.robot import Identifier
from tactile_explorer.sim import part_sampler
from tactile_explorer.sim.backends import open_simulator
from tactile_explorer.sim.contact import Scenes
from tactile_explorer.sim.part_checks import lookalikes, placed_parts
from tactile_explorer.task.belief import Belief
from tactile_explorer.task.grid import CONTACT, FREE, Probes
from tactile_explorer.task.move_masks import moves_near_contacts, without_redundant_contacts
from tests.fixtures import make

PARTS = {name: affinity.translate(KNOWN[name], 400, -250) for name in ("angle", "zed", "hook")}
ANYWHERE = {"translate_range": 0.1, "flip": True, "open_set": True}
UNTRAINED = {"units": "mm", "explorer": "edge", "discriminator": "bayes"}


@pytest.fixture(autouse=True)
def few_unknown_parts(monkeypatch):
    monkeypatch.setattr(part_sampler, "_UNKNOWN_PARTS", 6)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    write_parts(PARTS, folder := tmp_path_factory.mktemp("parts"))
    return folder


def quiet_probe(reach_mm=20.1):
    return Probe(reach_mm, np.random.default_rng(0), noise=0.0)


@pytest.mark.parametrize("reach_mm", [20.1, 3.0])
def test_a_part_is_found_named_and_located_in_its_files_frame(files, reach_mm):
    probe, flips = quiet_probe(reach_mm), set()
    identifier = Identifier(probe, objects=files, reach_m=reach_mm / 1000, units="mm", **ANYWHERE)
    for name in 2 * list(PARTS):
        probe.put(PARTS[name])
        answer = identifier.identify()
        assert (answer.status, answer.name, answer.moves) == ("known", name, len(probe.waits_s))
        assert pose_error_mm(PARTS[name], answer.pose, probe.part) < 2
        flips.add(answer.pose.flipped)
    assert flips == {False, True}
    for outline, status in (UNKNOWN["star"], "unknown"), (None, "empty"):
        probe.put(outline)
        answer = identifier.identify()
        assert (answer.status, answer.name, answer.prediction, answer.pose) == (status, None, None, None)
        assert answer.confidence >= 0.98


def test_the_search_misses_no_small_part_and_stops_at_no_false_contact():
    parts = Parts(("pin", "washer"), (shapely.box(-0.02, -0.003, 0.02, 0.003), shapely.Point(0, 0).buffer(0.008)))
    task, rng = TaskConfig(search=True, translate_range=0.1, reach_m=0.002), np.random.default_rng(1)
    simulator = open_simulator(parts, task.replace(sensor_noise=0.0))
    far_beyond_the_range = Scenes.sample(task.replace(translate_range=0.25), 2, 500, rng)
    assert simulator.start(far_beyond_the_range, rng)[0].last_touched.all()
    nothing = Scenes(np.zeros(200, int), np.zeros(200), np.full((200, 2), 9.0))
    assert not open_simulator(parts, task).start(nothing, rng)[0].last_touched.any()


def test_a_policy_for_the_papers_task_is_unsure_of_what_no_pose_explains():
    probe = Probe(20.1, np.random.default_rng(0))
    identifier = Identifier(probe, max_ep_len=150)
    probe.put(None)
    answer = identifier.identify()
    assert (answer.status, answer.name, answer.confidence) == ("unsure", None, 0.0)


def test_a_name_is_withdrawn_if_no_pose_explains_the_grid():
    verifier, grid = load_agent().verifier, np.zeros((1, 60, 60), np.uint8)
    env = gymnasium.make("TactileExplorer-v0").unwrapped
    sure = Belief(np.eye(10, dtype=np.float32)[[3]], np.zeros((1, 0), np.float32))
    for centre, status in ((0.152, 0.147), "known"), ((0.17, 0.15), "unsure"):
        env.reset(seed=0, options={"object": 3, "centre": centre})
        grid[0] = 255 * env.contact_map()
        assert verifier.conclude(grid, sure, np.array([3]))[0].status == status


def test_the_finger_is_kept_near_the_contacts():
    probes = Probes.blank(1, 20)
    probes.grids[0, 10, 10], probes.grids[0, 10, 11:14], probes.fingers[0] = CONTACT, FREE, (10, 13)
    assert moves_near_contacts(probes, 3).tolist() == [[True, False, True, False]]


def test_on_the_papers_task_the_pose_undoes_the_recentring(files):
    probe = quiet_probe()
    identifier = Identifier(probe, objects=files, **UNTRAINED)
    probe.put(None)
    outline = placed_parts(TaskConfig(objects=files, units="mm")).outlines[0]
    probe.part = affinity.translate(
        affinity.rotate(affinity.scale(outline, 1e3, 1e3, origin=(0, 0)), 70, (0, 0)), 152, 147
    )
    answer = identifier.identify()
    assert (answer.name, answer.pose.flipped) == ("angle", False)
    assert pose_error_mm(PARTS["angle"], answer.pose, probe.part) < 10  # The origin was moved by 500 mm.


def test_left_and_right_hands_feel_alike_only_if_parts_can_be_turned_over():
    left = centred(affinity.scale(KNOWN["angle"], 1e-3, 1e-3))
    parts = Parts(("left", "right"), (left, mirrored(left)))
    assert lookalikes(parts, TaskConfig(search=True)) == []
    assert lookalikes(parts, TaskConfig(flip=True)) == [("left", "right")]


def test_the_env_lays_a_part_as_it_is_told():
    env = gymnasium.make("TactileExplorer-v0", flip=True).unwrapped
    maps = []
    for flipped in False, True:
        assert env.reset(seed=0, options={"object": 3, "yaw": 0, "centre": (0.15, 0.15), "flipped": flipped})[1] == {
            "object": 3
        }
        maps.append(env.contact_map()[1:, 1:])
    assert np.array_equal(maps[1], maps[0][:, ::-1])
    assert not np.array_equal(*maps)


def test_training_resuming_evaluating_and_classifying(files, tmp_path, capfd, no_curves):
    task = f"--objects {files} --units mm --translate-range 0.1 --flip --open-set --max-ep-len 200"
    sizes = "--num-envs 16 --explorer-steps 256 --buffer-size 100 --eval-episodes 2 --eval-share 1"
    train.main(f"{task} {sizes} --total-timesteps 1024 --run-dir {tmp_path / 'run'}".split())
    before = load_checkpoint(tmp_path / "run/checkpoints/last.pt", PROJECT).policy
    train.main(["--resume", str(tmp_path / "run"), "--total-timesteps", "1536"])
    after = load_checkpoint(tmp_path / "run/checkpoints/last.pt", PROJECT).policy
    for role in "explorer", "discriminator":
        assert not all(map(torch.equal, before[role].values(), after[role].values()))

    checkpoint = ["--checkpoint", str(tmp_path / "run"), "--json"]
    capfd.readouterr()
    evaluate.main(
        [*checkpoint, "--explorer", "edge", "--sensor-noise", "0", "--episodes", "30", "--out", str(tmp_path / "out")]
    )
    summary = json.loads(capfd.readouterr().out)
    assert min(summary[f"success_{kind}"] for kind in ("known", "unknown", "empty")) > 0.7
    assert summary["median_pose_error_mm"] < 1
    assert summary["mean_moves"] > summary["mean_actions"] + 20

    known_only = evaluate_in_python(
        checkpoint=tmp_path / "run", episodes=8, open_set=False, explorer="info_gain", max_ep_len=5
    )
    assert {row["object"] for row in known_only.rows} <= PARTS.keys()
    assert len(tactile_explorer.load_policy(tmp_path / "run").probabilities(np.full((60, 60), 127))) == len(PARTS) + 1

    probe = quiet_probe()
    identifier, answers = Identifier(probe, tmp_path / "run", explorer="edge"), []
    for index, outline in enumerate([PARTS["zed"], UNKNOWN["star"], None]):
        probe.put(outline)
        answers.append(identifier.identify())
        np.save(tmp_path / f"{index}.npy", answers[-1].grid)
    np.save(tmp_path / "3.npy", np.full((60, 60), 127))
    capfd.readouterr()
    classify.main([*(str(tmp_path / f"{index}.npy") for index in range(4)), *checkpoint])
    results = json.loads(capfd.readouterr().out)["results"]
    assert [result["status"] for result in results] == ["known", "unknown", "empty", "unsure"]
    assert results[0]["pose"]["flipped"] == answers[0].pose.flipped
    assert results[0]["pose"]["yaw_rad"] == pytest.approx(answers[0].pose.yaw_rad, abs=0.05)


def test_an_early_checkpoint_finds_its_parts_origins_in_their_files(files, tmp_path, caplog, no_curves):
    shutil.copytree(files, tmp_path / "parts")
    sizes = "--poses 64 --num-envs 16 --total-timesteps 256 --max-ep-len 5 --eval-episodes 1"
    train.main(f"--objects {tmp_path / 'parts'} --units mm {sizes} --run-dir {tmp_path / 'run'}".split())
    content = torch.load(tmp_path / "run/checkpoints/last.pt")
    origins_m = content["policy"]["parts"].pop("origins_m")
    torch.save(content | {"format": 1}, tmp_path / "old.pt")
    assert np.array_equal(load_agent(tmp_path / "old.pt").parts.origins_m, origins_m)
    shutil.rmtree(tmp_path / "parts")
    assert load_agent(tmp_path / "old.pt").parts.origins_m is None
    assert "no pose" in caplog.text


def test_an_open_set_run_of_format_1_acts_as_it_did_and_resumes(tmp_path, no_curves):
    with tarfile.open(make.FOLDER / "format_1_open_set_touch.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run, recorded = tmp_path / "run", torch.load(tmp_path / "probe.pt")
    outputs = torch.stack([make.probe(PROJECT, run, grid) for grid in recorded["obs"]])
    torch.testing.assert_close(outputs, recorded["output"], atol=1e-4, rtol=0)
    before = torch.load(run / "checkpoints/last.pt")["training"]["learner"]
    train.main(["--resume", str(run), "--total-timesteps", "768"])
    after = load_checkpoint(run / "checkpoints/last.pt", PROJECT).training["learner"]
    assert after["discriminator_trainer"]["rounds"] > before["supervisor"]["rounds"] > 0
    assert after["buffer"]["added"] > before["buffer"]["added"]


def test_mistakes(mistake, tmp_path):
    assert "need a policy of their own" in mistake(evaluate.main, "--flip")
    assert "face up" in mistake(train.main, "--open-set", "--discriminator", "icp", "--run-dir", tmp_path / "run")
    assert train.parse(["--translate-range", "0.1"])[0].task.searches
    assert not train.parse([])[0].task.searches


def test_the_explorer_turns_its_moves_with_the_scene():
    rng, network = np.random.default_rng(0), EgocentricExplorer(44)
    probes, features = Probes.blank(4, 21), rng.normal(size=(1, 44)).astype(np.float32)
    grid = rng.choice([FREE, CONTACT], (21, 21))
    probes.grids[:], probes.fingers[:] = [np.rot90(grid, quarters) for quarters in range(4)], 10
    probes.last_moves[:] = -np.arange(4) % 4
    belief = Belief(np.ones((4, 1)), np.vstack([turned_guidance(features, quarters) for quarters in range(4)]))
    odds = network.distribution(network.observe(probes, belief, None)).log_probs.detach()
    assert odds[0].std() > 1e-4
    for quarters in range(4):
        torch.testing.assert_close(odds[quarters].roll(quarters), odds[0])
        assert (np.roll(expected_contacts(belief.features)[quarters], quarters) == expected_contacts(features)).all()


def test_an_expected_contact_is_spared_only_near_another_and_never_as_the_last_move():
    probes, allowed = Probes.blank(3, 20), np.array([[1, 1, 0, 0], [1, 1, 0, 0], [1, 0, 0, 0]], bool)
    probes.fingers[:], probes.grids[[0, 1, 2], 9, [7, 6, 7]] = 10, CONTACT
    expected = np.tile([True, False, False, False], (3, 1))
    assert without_redundant_contacts(allowed, probes.grids, probes.fingers, expected)[:, 0].tolist() == [
        False,
        True,
        True,
    ]
