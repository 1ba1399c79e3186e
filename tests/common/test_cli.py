import json
import re

import numpy as np
import pytest
import torch

from common import train
from common.agent.config import DEFAULTS
from common.cli import commands
from common.cli.flags import Ignored, read_flags, switch
from common.config import TrainConfig
from common.errors import UserError, reporting_errors

PRESETS = {"fast": TrainConfig(), "paper": TrainConfig().replace(num_envs=400, clip_vloss=True)}
OLD = {"lr": "learning_rate", "gae": switch({"advantage": "gae"}, {"advantage": "returns"}), "tau": Ignored("unused")}


def parse(line):
    return commands.parse_train("toy", PRESETS, read_flags(line.split(), OLD), "")[0].flat()


@pytest.mark.parametrize("spelling", ["--no-clip-vloss", "--no_clip_vloss", "--clip_vloss false", "--clip-vloss=False"])
def test_a_flag_overrides_its_preset_in_any_spelling(spelling):
    values = parse(f"{spelling} --preset paper")
    assert (values["num_envs"], values["clip_vloss"]) == (400, False)


def test_old_flags_are_rewritten(caplog):
    values = parse("--lr 0.5 --gae false --tau 3")
    assert (values["learning_rate"], values["advantage"]) == (0.5, "returns")
    assert "--tau has no effect" in caplog.text
    assert "--preset paper" in caplog.text


def test_a_config_file_gives_the_defaults_but_not_the_folder(tmp_path):
    saved = TrainConfig().replace(gamma=0.5, seed=7, minutes=3, run_dir="old", cpus=[0])
    (tmp_path / "config.json").write_text(json.dumps({"settings": saved.to_dict()}), encoding="utf-8-sig")
    values = parse(f"--config {tmp_path}/config.json --seed 8 --total-timesteps 9000")
    assert values == saved.replace(seed=8, run_dir=None, minutes=None, total_timesteps=9000).flat()
    assert parse(f"--resume {tmp_path} --minutes 9") == saved.replace(run_dir=str(tmp_path), minutes=9).flat()
    with pytest.raises(UserError, match="keeps its settings; drop --gamma"):
        parse(f"--resume {tmp_path} --gamma 0.9")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--gamma 1.5", "--gamma is 1.5; it must be at most 1"),
        ("--minutes nan", "--minutes is nan; input should be a finite number"),
        ("--minutes 0", "above 0"),
        ("--num-envs many", "--num-envs"),
        ("--total-timesteps 10", "less than one batch"),
        ("--num-envs 1 --num-steps 5", "minibatches of two or more"),
        ("--gama 0.9", "called --gama; did you mean --gamma?"),
        ("--seed 1 2", "--seed takes one value"),
        ("--cpus 0 x", "--cpus"),
        ("--advantage best", "--advantage"),
        ("--preset slow", "choose one of fast, paper"),
        ("--track maybe", "--track is maybe"),
        ("--resume nowhere", "cannot read settings"),
        ("stray", "follows no flag"),
    ],
)
def test_a_mistake_gets_one_line(line, message, mistake):
    def main(argv):
        with reporting_errors():
            parse(line)

    assert message in mistake(main)


def test_a_preset_says_which_defaults_it_changes(caplog):
    wanted = {"num_envs": 32, "gamma": 0.5, "seed": 1}
    config, _ = commands.parse_train("toy", PRESETS, read_flags(["--gamma", "0.9"]), "", lambda config: wanted)
    assert (config.ppo.num_envs, config.ppo.gamma) == (32, 0.9)
    assert "changes its defaults to --num-envs 32." in caplog.text


def test_settings_take_paths_and_array_scalars_as_plain_values(tmp_path):
    changes = {"run_dir": tmp_path, "seed": np.int64(3), "gamma": torch.tensor(0.5), "cpus": [np.int32(1)]}
    values = TrainConfig().replace(**changes, total_timesteps=1e6).flat()
    assert (
        json.dumps([values[name] for name in (*changes, "total_timesteps")]) == f'["{tmp_path}", 3, 0.5, [1], 1000000]'
    )


def test_help_shows_the_main_flags_first_and_every_flag_once(capsys):
    with pytest.raises(SystemExit) as stop:
        train.main(["--help"])
    text = capsys.readouterr().out
    shown = [name.replace("-", "_") for name in re.findall(r"^  --([\w-]+)", text, re.MULTILINE)]
    assert stop.value.code == 0
    assert tuple(shown[: len(DEFAULTS.main_flags)]) == DEFAULTS.main_flags
    assert sorted(shown) == sorted(DEFAULTS.flat())
    assert "--gamma <float ≥ 0, ≤ 1> Discount factor. Default: 0.99." in " ".join(text.split())
