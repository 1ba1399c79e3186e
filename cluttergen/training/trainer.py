"""The training loop: PPO, through the stages of the curriculum."""

import functools
import json
from pathlib import Path
from typing import Any

import torch

from cluttergen.assets.pool import AssetPool
from cluttergen.config import PROJECT, Config
from cluttergen.env import Stage
from cluttergen.evaluation.episodes import make_envs, play
from cluttergen.models.factory import build_model
from cluttergen.models.grid_policy import GridPolicy
from cluttergen.models.paper_policy import EncodedEnv, PaperPolicy
from cluttergen.training.curriculum import Curriculum
from cluttergen.training.pretraining import pretrain
from cluttergen.training.variety import varied_pool, varied_sites
from common import ranks
from common.checkpoint import load_weights
from common.config import Launch
from common.distributions import Beta
from common.envs.base import VecEnv
from common.errors import notice
from common.logs.metrics import EpisodeWindow, Metrics
from common.model import to_device
from common.ppo import PPO
from common.rollout import Collector, Rollout
from common.run import Run
from common.run.validation import ranking
from common.storage.files import atomic_write

_SUCCESS_PER_ATTEMPT = 0.002
_AXES = ("x", "y", "z", "yaw")


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    run = Run(PROJECT, config, launch)
    assets = AssetPool.from_state(run.resumed.policy) if run.resumed else AssetPool.load(config.task)
    with make_envs(config, assets, config.ppo.num_envs) as env:
        trainer = SceneTrainer(config, assets, env, run)
        with run.recording(trainer):
            while run.active:
                run.record(*trainer.iterate(run.progress))
    return run.folder


class SceneTrainer:
    """Training skips the check of stability, which costs as much as many scenes. Validation makes it."""

    def __init__(self, config: Config, assets: AssetPool, env: VecEnv, run: Run) -> None:
        self._config, self._assets, self._env, self._run = config, assets, env, run
        # The paper's policy sees what any placed object does to a falling one, so it gets no shortcut.
        self._stage = Stage(check_stability=False, shortcuts=config.env.observation == "compact")
        if config.curriculum.variety:
            pool = varied_pool(config.curriculum.variety, config.task.physics)
            self._stage = self._stage._replace(pool=pool, sites=varied_sites())
        self._pool = self._stage.pool or assets.pool
        self._model = build_model(config).to(run.device)
        if start := run.resumed or run.warm_start:
            load_weights(self._model, start.policy["model"])
        elif isinstance(self._model, PaperPolicy) and self._model.pointnet is not None:
            pretrain(self._model.pointnet, config.network.pretraining_steps)
        self._ppo = PPO(self._model, config.ppo)
        self._curriculum = Curriculum(config)
        self._window = EpisodeWindow(config.run.running_stat_len)
        self._tallies = torch.zeros(2, len(self._pool))
        """Each object's attempts in this stage, and its settled ones."""
        self._collector: Collector | None = None
        if state := run.learner_state:
            self._ppo.optimizer.load_state_dict(state["optimizer"])
            self._curriculum.load_state_dict(state["curriculum"])
            self._window.load_state_dict(state["window"])
            self._tallies = state["tallies"]

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        curriculum = self._curriculum
        if self._collector is None:
            self._env.call("configure", self._stage._replace(num_objects=curriculum.num_objects))
            env = EncodedEnv(self._env, self._model) if isinstance(self._model, PaperPolicy) else self._env
            self._collector = Collector(env, self._run.env_seed)
        rollout, metrics = self._ppo.iterate(self._collector, curriculum.schedule(progress), curriculum.num_steps)
        self._tally(rollout)
        metrics |= self._window.means() | self._beta_figures(rollout) | {"objects": curriculum.num_objects}
        metrics["calm_attempts"] = rollout.info["calm"].mean().item()
        successes = rollout.episodes.get("success", torch.empty(0))
        if curriculum.update(successes, progress, self._run.global_step + rollout.size * ranks.count()):
            notice(f"Curriculum: on to {curriculum.num_objects} objects.")
            self._write_record()
            self._window.clear()
            self._tallies.zero_()
            self._collector = None
        return rollout.size, metrics

    def validate(self, episodes: int, seed: int) -> Metrics:
        # It borrows the training envs, which begin new episodes afterwards.
        self._collector = None
        self._write_record()
        act = functools.partial(self._model.act, deterministic=self._config.curriculum.deterministic)
        figures = play(self._env, act, self._config.task, self._assets, episodes, seed).report().scalars()
        return figures | ranking(figures["success_rate"], figures["mean_attempts"], episodes, _SUCCESS_PER_ATTEMPT)

    def policy_state(self) -> dict[str, Any]:
        return {"model": self._model.state_dict()} | self._assets.to_state()

    def training_state(self) -> dict[str, Any]:
        return {
            "optimizer": self._ppo.optimizer.state_dict(),
            "curriculum": self._curriculum.state_dict(),
            "window": self._window.state_dict(),
            "tallies": self._tallies,
        }

    @torch.no_grad()
    def _beta_figures(self, rollout: Rollout) -> Metrics:
        """Each axis's α, β and entropy on the rollout's last observations, where one Beta makes the action."""
        if isinstance(self._model, GridPolicy):
            return {}
        latest = {name: group[-1] for name, group in rollout.obs.items()}
        beta = self._model.distribution(to_device(latest, self._model.device))
        if not isinstance(beta, Beta):
            return {}
        figures = {"alpha": beta.alpha, "beta": beta.beta, "entropy": beta.axis_entropies()}
        return {
            f"beta/{name}_{axis}": value
            for name, values in figures.items()
            for axis, value in zip(_AXES, values.mean(0).tolist(), strict=True)
        }

    def _tally(self, rollout: Rollout) -> None:
        self._window.add(
            {name: rollout.episodes[name] for name in ("success", "return", "length", "placed") if rollout.episodes}
        )
        items, settled = rollout.info["item"].flatten().long(), rollout.info["calm"].flatten()
        self._tallies.index_add_(1, items, torch.stack([torch.ones_like(settled), settled]))

    def _write_record(self) -> None:
        if not ranks.is_main_process():
            return
        attempts, settled = self._tallies.tolist()
        record = {
            "milestones": self._curriculum.milestones,
            "calm_attempts_by_object": {
                item.name: round(settled[index] / attempts[index], 3)
                for index, item in enumerate(self._pool)
                if attempts[index]
            },
        }
        with atomic_write(self._run.folder / "curriculum.json") as temporary:
            temporary.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
