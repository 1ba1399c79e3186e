"""Every flag of the three original training scripts works here, and `--preset paper` has their defaults."""

import importlib
import itertools
import shlex

import pytest

# A flag, the original's default, and another value. The default is ? where `paper` differs by design or the original's
# cannot be typed. A flag with no values is one that may be dropped with a notice.
ORIGINALS = {
    "stack_cube": """
        exp_name StackCubeCamCkpt other; seed 1 2; torch_deterministic True False; cuda True False; track ? True;
        wandb_project_name ManiSkill other; wandb_entity None team; wandb_group PPO other; capture_video True False;
        save_model True False; evaluate False True; checkpoint ? ckpt.pt; render_mode sensors all;
        env_id StackCubeSO101-v0 mine:Mine-v0; include_state True False; obs_mode rgb rgb+state;
        total_timesteps 60000000 64000; learning_rate 0.0003 0.001; num_envs 400 8; num_eval_envs 4 2;
        partial_reset True False; eval_partial_reset False True; num_steps 80 50; num_eval_steps ? 100;
        reconfiguration_freq None 1; eval_reconfiguration_freq ? 1; control_mode pd_ee_delta_pose pd_joint_delta_pos;
        anneal_lr False True; gamma 0.95 0.8; gae_lambda 0.9 0.8; num_minibatches 32 8; update_epochs 5 2;
        norm_adv True False; clip_coef 0.2 0.1; clip_vloss False True; ent_coef 0.01 0; vf_coef 0.5 1;
        max_grad_norm 0.5 1; target_kl 0.1 None; reward_scale 1.0 2; eval_freq 10 1; save_train_video_freq None 5;
        finite_horizon_gae False True; batch_size; minibatch_size; num_iterations
    """,
    "tactile_explorer": """
        exp_name train_rl_ppo other; env_name; explorer_lr 0.001 0.002; discriminator_lr 0.001 0.002; seed 1 0;
        total_timesteps 1000000000 4096; torch_deterministic True False; cuda True False; prod_mode ? True;
        wandb_project_name tandem other; wandb_entity None team; save_interval 50 5; log_interval 10 5;
        save_discriminator_data False True; n_minibatch 4 8; num_envs 16 8; num_steps 128 64; gamma 0.99 0.9;
        gae_lambda 0.95 0.9; ent_coef 0.05 0; vf_coef 0.5 1; max_grad_norm 0.5 1; clip_coef 0.1 0.2; update_epochs 4 2;
        kle_stop False True; kle_rollback False True; target_kl 0.03 0.1; gae True False; norm_adv True False;
        anneal_lr True False; clip_vloss True False; render_pybullet False True; render_ob False True;
        multiprocess True False; debug; log_dir; save_dir models other; discriminator ? icp;
        discriminator_path None a.pt; explorer_path None a.pt; train_discriminator ? False; max_ep_len 2000 50;
        buffer_size 1000000 100; explorer_steps 200000 100; tactile_sim; add_prob 1.0 0.5; save_length 2000 50;
        save_success 0.0 0.5; terminal_confidence 0.98 0.9; start_on_border True False; discriminator_epochs 15 2;
        running_stat_len 100 10; reward_type sparse dense_linear; reward_scale 1 2; exp_knob None 3;
        num_orientations -1 4; num_rotations 1 4; dataset ? parts; use_correctness False True;
        collect_initial_batch True False; initial_batch_ep_len 2000 50; initial_batch_policy random agent;
        rotate False True; translate True False; translate_range 0.01 0.02; sensor_noise ? 0; all_in_one False True
    """,
    "cluttergen": """
        collect_data; object_pool_name Union other; rendering False True; realtime False True; quiet True False;
        num_pool_objs 10 5; min_num_placing_objs 2 1; train_step 2 1; max_num_placing_objs 10 5;
        random_select_objs_pool False True; random_select_placing True False; num_pool_scenes 1 2;
        specific_scene table shelf; random_select_scene_pool False True; fixed_scene_only True False;
        fixed_qr_region False True; num_episode_to_replace_pool ? 100; max_num_obj_points 1024 64;
        max_num_qr_scene_points 10240 64; max_num_scene_points 20480 64;
        tablehalfExtents '[0.3, 0.35, 0.35]' '[0.2, 0.3, 0.35]'; QueryRegion_halfext None '[0.1, 0.1, 0.2]';
        max_trials 5 2; max_traj_history_len 240 120; max_stable_steps 40 20; min_continue_stable_steps 20 10;
        reward_pobj 100.0 1; penalty; vel_reward_scale 0.005 0; vel_threshold 0.005,0.008726646259971648 0.01;
        acc_threshold 1.0,3.141592653589793 2,4; use_bf16 False True; use_curriculum False True; patience_iters;
        short_memory False True; open_loop False True; asset_root ? mine; object_pool_folder ? mine;
        scene_pool_folder ? mine; debug; result_dir train_res other; wandb ? True; force_name None mine;
        env_name ClutterGen other; use_lstm; use_traj_encoder False True; use_seq_obs_encoder False True;
        use_tf_traj_encoder False True; use_tf_seq_obs_encoder False True; use_pc_extractor True False;
        total_timesteps 1000000000 4096; num_envs ? 10; num-steps 80 40; pc_batchsize 20 5; use_relu True False;
        anneal-lr True False; gae True False; gae-lambda 0.95 0.9; minibatch-size 1000 64; update-epochs 10 2;
        norm-adv True False; clip-coef 0.2 0.1; clip-vloss True False; ent-coef 0.01 0; vf-coef 0.5 1;
        max-grad-norm 0.5 1; target-kl None 0.02; deterministic False True; eval; gamma 0.99 0.9; tau; lr 0.0001 0.001;
        seed 123456 1; hidden_size 256 64; cuda True False; checkpoint None run; index_episode best last;
        random_policy False True; sequence_len 5 2; reward_episodes 10000 100; cpus ? 0,1;
        torch_deterministic True False
    """,
}
FLAGS = {project: [shlex.split(entry) for entry in table.split(";")] for project, table in ORIGINALS.items()}
NEEDS = {"index_episode": ["--checkpoint", "run"]}


def resolve(project, *argv):
    return importlib.import_module(f"{project}.train").parse(["--preset", "paper", *argv])[0]


def typed(name, value):
    return [f"--{name}", *([value] if value.startswith("[") else value.split(","))]


@pytest.mark.parametrize("project", FLAGS)
def test_the_paper_preset_has_the_originals_defaults(project):
    defaults = [typed(name, values[0]) for name, *values in FLAGS[project] if values and values[0] != "?"]
    assert resolve(project, *itertools.chain(*defaults)).flat() == resolve(project).flat()


@pytest.mark.parametrize("project", FLAGS)
def test_every_flag_changes_the_config_or_says_that_it_does_not(project, caplog):
    paper = resolve(project)
    for name, *values in FLAGS[project]:
        if values:
            before = resolve(project, *NEEDS[name]) if name in NEEDS else paper
            assert resolve(project, *NEEDS.get(name, []), *typed(name, values[1])) != before, name
        else:
            assert resolve(project, f"--{name}", "0") == paper
            assert f"--{name.replace('_', '-')} has no effect" in caplog.messages[-1]


@pytest.mark.parametrize("project", FLAGS)
def test_every_spelling_means_the_same(project):
    changed = {name: values[1] for name, *values in FLAGS[project] if values}
    plain = resolve(project, *itertools.chain(*itertools.starmap(typed, changed.items())))
    for old, new in ("_-", "-_"):
        argv = []
        for name, value in changed.items():
            switches = {"True": [f"--{name}"], "False": [f"--no-{name}"]}
            first, *rest = switches.get(value, typed(name, value))
            argv += ["--" + first[2:].replace(old, new), *rest]
        assert resolve(project, *argv) == plain


@pytest.mark.parametrize("project", FLAGS)
def test_the_first_line_names_the_preset(project, caplog):
    dropped = next(name for name, *values in FLAGS[project] if not values)
    importlib.import_module(f"{project}.train").parse([f"--{dropped}"])
    first, *_, last = caplog.messages
    assert "--preset fast" in first
    assert "--preset paper" in first
    assert "no effect" in last
