import gymnasium
import numpy as np
import pytest
import torch

import cluttergen
from cluttergen import train
from cluttergen.assets.pool import AssetPool
from cluttergen.config import PAPER
from cluttergen.env import build_envs
from cluttergen.policy import build_model
from common.checkpoint import load_checkpoint
from common.logs.progress_csv import read_rows

SMALL = PAPER.replace(num_objects=2, max_num_obj_points=16, max_num_qr_scene_points=64, max_traj_history_len=60)


def make(household, **settings):
    settings = PAPER.task.flat() | PAPER.env.flat() | settings | {"objects": [household["tea_box"]]}
    return gymnasium.make("ClutterGen-v0", **settings)


def test_the_observation_is_the_papers(household):
    env = make(household, region_yaw=np.pi / 2, region_position=(0.05, 0))
    obs, _ = env.reset(seed=0)
    shapes = {name: group.shape for name, group in obs.items()}
    assert shapes == {"scene": (20480, 3), "object": (2048, 3), "region": (10,), "history": (5, 10 + 4 + 240 * 13)}
    assert obs["region"] == pytest.approx([0.05, 0, 0.715, 0, 0, 0.5**0.5, 0.5**0.5, 0.3, 0.35, 0.015])
    assert obs["scene"].max(0) == pytest.approx([0.35, 0.35, -0.015])

    on_table, off_table = np.array([0.75, 0.5, 0.54, 0]), np.array([0.5, 0, 0.54, 0])
    obs, _, _, _, info = env.step(on_table)
    assert not obs["history"][:4].any()
    assert obs["history"][4, 10:14] == pytest.approx(on_table)
    track = obs["history"][4, 14:].reshape(240, 13)
    steps = 20 + info["settle_steps"]
    assert track.any(1).tolist() == [False] * (240 - steps) + [True] * steps
    assert track[-1] == pytest.approx([0.15, 0, 0.001, 0, 0, 0, 1] + [0] * 6, abs=0.002)
    assert obs["scene"][:, 2].max() == pytest.approx(0.001, abs=0.001)

    # The history carries over to the next object, and a fall is followed to the end.
    later = env.step(off_table)[0]["history"]
    np.testing.assert_array_equal(later[3], obs["history"][4])
    assert later[4, 14:].reshape(240, 13)[-1, 9] < -7


@pytest.mark.parametrize("observation", ["full", "compact"])
def test_the_ablations_see_less(household, observation):
    def after_two_falls(**settings):
        env = make(household, observation=observation, **settings)
        first, _ = env.reset(seed=0)
        obs, reward, *_ = [env.step(np.array([x, 0.5, 0.0, 0])) for x in (0.4, 0.6)][-1]
        seen = obs["history"].any(1) if observation == "full" else obs["scene"][:, 3] == -1
        return seen.sum(), reward < 0, all(np.array_equal(obs[name], first[name]) for name in obs)

    assert after_two_falls() == (2, True, False)
    assert after_two_falls(short_memory=True) == (1, True, False)
    assert after_two_falls(open_loop=True) == (0, False, True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_traj_encoder": True, "use_seq_obs_encoder": True, "use_relu": False},
        {"use_tf_traj_encoder": True, "use_tf_seq_obs_encoder": True},
        {"use_pc_extractor": False, "distribution": "normal"},
    ],
    ids=["plain", "MLPs", "Transformers", "no clouds"],
)
def test_every_network_reads_the_history_and_trains_all_but_the_pointnet(household, settings):
    config = SMALL.replace(**settings)
    env, model = build_envs(config, AssetPool(list(household.values()), []), 3), build_model(config)
    obs = env.step(model.act(env.reset(0))).obs
    distribution, value, _ = model(obs)
    torch.testing.assert_close(model(model.encode_clouds(obs)).value, value)
    assert not torch.allclose(model(obs | {"history": obs["history"].flip(1)}).value, value)
    assert torch.allclose(model(obs | {"scene": 2 * obs["scene"]}).value, value) != config.network.use_pc_extractor
    (distribution.log_prob(distribution.sample()) + value).sum().backward()
    assert all((weight.grad is None) == name.startswith("pointnet") for name, weight in model.named_parameters())


def test_the_tracks_do_not_drown_the_height_of_the_region(household):
    """With raw inputs, a change of object moves the policy far less than one fall does."""

    def influence_of_region_over_tracks(config):
        env, model = build_envs(config, AssetPool(list(household.values()), []), 16), build_model(config)
        env.reset(0)
        obs = model.encode_clouds([env.step(torch.rand(16, 4)).obs for _ in range(3)][-1])
        model.update_normalizers(obs)
        value = model(obs).value
        region, tracks = (model(obs | {name: obs[name].roll(1, 0)}).value - value for name in ("region", "history"))
        return region.abs().mean() / tracks.abs().mean()

    assert influence_of_region_over_tracks(SMALL.replace(normalize_inputs=False)) < 0.02
    assert influence_of_region_over_tracks(SMALL) > 0.5


def test_an_original_command_line_trains_the_paper_preset(tmp_path):
    flags = (
        "--preset paper --max_num_placing_objs 2 --max_num_obj_points 16 --max_num_qr_scene_points 64 --num_envs 2 "
        "--num-steps 8 --rollout-episodes 0 --total_timesteps 32 --pretraining-steps 2 --hidden_size 16 --lr 0.001 "
        "--tablehalfExtents [0.2,0.3,0.35] --QueryRegion_halfext [0.1,0.1,0.2] --target-kl 5 --wandb false --tau 1 "
        "--use_curriculum True --vel_threshold 0.01 --eval-episodes 2 --num-workers 0 --env_name A --object_pool_name B"
    )
    train.main([*flags.split(), "--result_dir", str(tmp_path)])
    (folder,) = tmp_path.glob("A-B-*")
    config = load_checkpoint(folder, "cluttergen").settings(PAPER)
    assert (config.ppo.kl_guard, config.ppo.learning_rate) == ("rollback_update", 0.001)
    assert (config.task.table_half_extents, config.task.region_half_height) == ((0.2, 0.3, 0.35), 0.2)
    rows = read_rows(folder / "progress.csv")
    assert len(rows) == 2
    assert all(f"beta/{name}_{axis}" in rows[0] for name in ("alpha", "beta", "entropy") for axis in ("x", "yaw"))
    policy = cluttergen.load_policy(folder)
    env = gymnasium.make("ClutterGen-v0", **policy.env_kwargs)
    assert env.action_space.contains(policy(env.reset(seed=0)[0]))
