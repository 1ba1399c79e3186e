import itertools

import gymnasium
import numpy as np
import pytest
import torch

import cluttergen
from cluttergen import train
from cluttergen.assets.pool import AssetPool
from cluttergen.config import PAPER
from cluttergen.env import build_envs
from cluttergen.models.paper_policy import HINT
from cluttergen.models.pointnet import SPOT_SIZE
from cluttergen.policy import build_model
from cluttergen.task.region import task_sites
from cluttergen.training.generated_scenes import GeneratedScenes, takes_middle
from cluttergen.training.hints import Hints
from cluttergen.training.pretraining import pretrain
from common.checkpoint import load_checkpoint
from common.errors import UserError
from common.logs.progress_csv import read_rows

SMALL = PAPER.replace(num_objects=2, max_num_obj_points=16, max_num_qr_scene_points=64, max_traj_history_len=60)
PROJECTED = SMALL.replace(project_features=True, max_num_qr_scene_points=4, track_steps=4)
SITE = task_sites(PAPER.task, [])[0]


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
        {"project_features": True, "track_steps": 4},
    ],
    ids=["plain", "MLPs", "Transformers", "no clouds", "projected"],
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
    frozen = "pointnet", "projection"
    assert all((weight.grad is None) == name.startswith(frozen) for name, weight in model.named_parameters())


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


def test_a_short_track_is_the_start_of_the_whole_one_and_changes_no_outcome(household):
    def attempt(z, **settings):
        env = make(household, **settings)
        env.reset(seed=0)
        obs, *_, info = env.step(np.array([0.5, 0.5, z, 0.1]))
        track = obs["history"][-1, 14:].reshape(-1, 13)
        return track[track.any(1)], info["calm"]

    for z, settles in (0.026, True), (0.9, False):
        (whole, calm), (short, also_calm) = (attempt(z, track_steps=n, fixed_qr_region=True) for n in (None, 4))
        np.testing.assert_array_equal(short, whole[:4])
        assert calm == also_calm == settles


@pytest.mark.parametrize(("bonus", "last"), [(True, 200), (False, 100)])
def test_the_last_objects_bonus_can_be_left_out(household, bonus, last):
    env = make(household, num_objects=2, fixed_qr_region=True, vel_reward_scale=0, last_object_bonus=bonus)
    env.reset(seed=0)
    assert [env.step(np.array([x, 0.5, 0.026, 0]))[1] for x in (0.2, 0.8)] == [100, last]


def test_a_generated_scenes_free_spot_is_clear_of_its_objects(household):
    scenes = GeneratedScenes(PROJECTED.replace(num_objects=5), list(household.values()), SITE)
    first, *additions, again = itertools.islice(scenes, 6)
    assert first.is_first and again.is_first
    points = torch.cat([addition.points[..., :2] for addition in additions], 1)
    spots_m = scenes.spots[additions[-1].free_spot] * torch.tensor([0.3, 0.35])
    assert (points - spots_m[:, None]).norm(dim=2).min() > 0.03
    assert len(additions[-1].free_spot.unique()) > 2


def test_pretraining_finds_the_free_spot_and_whitens_the_objects(household):
    pool, config = list(household.values()), PROJECTED.replace(pretraining_steps=60)
    model = build_model(config)
    pretrain(model, config, pool, SITE)
    scenes = GeneratedScenes(config, pool, SITE)
    empty, one = itertools.islice(scenes, 2)
    for cloud, scene in (empty.points, empty), (torch.cat([empty.points, one.points], 1), one):
        found = model.projection.scene(model.pointnet(cloud))[:, :2].tanh()
        assert (torch.cdist(found, scenes.spots).argmin(1) == scene.free_spot).float().mean() > 0.6
    objects = torch.tensor(np.stack([item.points[:32] - item.centre for item in pool])).float()
    components = model.encode_clouds({"scene": objects, "object": objects})["clouds"][:, SPOT_SIZE:]
    torch.testing.assert_close(components[:, :3].T.cov(correction=0), torch.eye(3), atol=0.01, rtol=0)


def test_hints_point_to_rest_on_the_free_spot_and_only_add_a_fading_loss(household):
    pool, model = list(household.values()), build_model(PROJECTED)
    model.projection.scene.weight.zero_()
    model.projection.scene.bias.fill_(np.arctanh(0.6))
    hints = Hints(model, pool, PROJECTED.replace(hint_weight=2))
    obs = build_envs(PROJECTED, AssetPool(pool, []), 24).reset(0)
    hinted, radii_m = hints(obs), obs["object"][..., :2].norm(dim=2).amax(1)
    assert (hinted[HINT][:, 0] - torch.where(radii_m == radii_m.max(), 0.5, 0.8)).abs().max() < 0.1
    assert ((hinted[HINT][:, 2] - 0.5) * 2 * obs["region"][:, -1]).abs().max() < 0.008
    assert torch.equal(model(hinted).distribution.mode(), model(obs).distribution.mode())
    assert model(obs).extra_loss is None and model(hinted).extra_loss != 0
    hints.fade(0.8)
    late = hints(obs)[HINT]
    assert (late[:, 0] - hinted[HINT][:, 0]).abs().max() < 0.2 and 0 < late[0, -1] < hinted[HINT][0, -1]
    # The untrained policy's own heights are far off, so they are drawn to the edge of the leeway.
    assert ((late[:, 2] - 0.5) * 2 * obs["region"][:, -1]).abs().median() == pytest.approx(0.0025, abs=0.001)
    assert not takes_middle(torch.ones(3)).any()


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"observation": "compact"}, "--preset paper"),
        ({"use_pc_extractor": False}, "--use-pc-extractor"),
        ({"project_features": False, "hint_weight": 1}, "add --project-features"),
        ({"track_steps": None, "hasty_physics": True}, "--track-steps"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, cure):
    with pytest.raises(UserError, match=cure):
        PROJECTED.replace(**settings)


def test_an_original_command_line_trains_the_paper_preset(tmp_path, no_curves):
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
