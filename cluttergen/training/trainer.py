"""The training loop: PPO, through the stages of the curriculum."""

import functools
import json
from pathlib import Path
from typing import Any

import torch

from cluttergen.arrangements import ARRANGEMENTS
from cluttergen.assets.pool import AssetPool
from cluttergen.config import PROJECT, Config
from cluttergen.env import Stage, build_envs
from cluttergen.evaluation.episodes import Episodes, make_envs
from cluttergen.models.paper_policy import PaperPolicy
from cluttergen.policy import build_model
from cluttergen.task.region import task_sites
from cluttergen.training.curriculum import Curriculum
from cluttergen.training.hints import Hints
from cluttergen.training.pretraining import pretrain
from cluttergen.training.variety import varied_stage
from common import ranks
from common.config import Launch
from common.distributions import Beta
from common.envs.base import MappedObservations, VecEnv
from common.envs.parallel import spread_beside
from common.errors import notice
from common.evaluation import run_episodes
from common.logs.metrics import Metrics
from common.model import to_device
from common.ppo import PPO
from common.rollout import Collector, Rollout
from common.run import Run
from common.run.trainer import Trainer
from common.storage.files import atomic_write

_VALIDATION_ENVS = 32
_AXES = ("x", "y", "z", "yaw", "face")


def train(config: Config, launch: Launch | None = None) -> Path:
    """Train as `config` says, and return the run folder."""
    config = config.replace(arrangement=ARRANGEMENTS.reference(config.task.arrangement))
    build_model(config)  # Settings that the arrangement has no network for are refused before a folder is made.
    run = Run(PROJECT, config, launch)
    assets = AssetPool.from_state(run.resumed.policy) if run.resumed else AssetPool.load(config.task)
    assets = ARRANGEMENTS[config.task.arrangement].prepare(assets, config.task)
    with make_envs(config, assets, config.ppo.num_envs) as env:
        return SceneTrainer(config, assets, env, run).train()


class SceneTrainer(Trainer):
    """Training skips the stability check, which costs as much as many scenes. Validation makes it."""

    length_figure, saved_attributes = "mean_attempts", ("tallies",)

    def __init__(self, config: Config, assets: AssetPool, env: VecEnv, run: Run) -> None:
        self._config, self._assets, self._env, self._model = config, assets, env, build_model(config)
        super().__init__(run, {"model": self._model}, assets.to_state())
        # The paper's policy sees what any placed object does to a falling one, so it gets no shortcut unasked.
        hasty = config.curriculum.hasty_physics
        self._stage = Stage(check_stability=False, shortcuts=hasty or config.env.observation == "compact", hasty=hasty)
        if config.curriculum.variety:
            self._stage = varied_stage(self._stage, config.curriculum.variety, config.task)
        self._pool = self._stage.pool or assets.pool
        self._hints: Hints | None = None
        if isinstance(self._model, PaperPolicy):
            if not (run.resumed or run.warm_start):
                pretrain(self._model, config, self._pool, task_sites(config.task, assets.supports)[0])
            self._hints = Hints(self._model, self._pool, config) if config.curriculum.hint_weight else None
        self._ppo, self._curriculum = PPO(self._model, config.ppo), Curriculum(config, run.budget_ratio)
        self.tallies = torch.zeros(2, len(self._pool))
        """Each object's attempts in this stage, and those that settled."""
        self._collector: Collector | None = None
        # PyBullet has one window, so with --rendering the validation envs have none.
        build = functools.partial(build_envs, config.replace(rendering=False), assets)
        self._validation_env = spread_beside(env, build, min(env.num_envs, config.run.eval_episodes, _VALIDATION_ENVS))

    def iterate(self, progress: float) -> tuple[int, Metrics]:
        curriculum = self._curriculum
        if self._hints is not None:
            self._hints.fade(progress)
        if self._collector is None:
            self._env.call("configure", self._stage._replace(num_objects=curriculum.num_objects))
            env = self._env
            if isinstance(self._model, PaperPolicy):
                # The frozen PointNet runs once for each step, so that a rollout holds features and not clouds.
                env = MappedObservations(env, self._hints or self._model.encode_clouds)
            self._collector = Collector(env, self.run.env_seed)
        rollout, metrics = self._ppo.iterate(self._collector, curriculum.schedule(progress), curriculum.num_steps)
        self._tally(rollout)
        metrics |= self.window.means() | self._beta_figures(rollout) | {"objects": curriculum.num_objects}
        metrics["calm_attempts"] = rollout.info["calm"].mean().item()
        successes = rollout.episodes.get("success", torch.empty(0))
        if curriculum.update(successes, progress, self.run.global_step + rollout.size * ranks.count()):
            notice(f"Curriculum: on to {curriculum.num_objects} objects.")
            self._write_record()
            self.window.clear()
            self.tallies.zero_()
            self._collector = None
        return rollout.size, metrics

    def evaluate(self, episodes: int, seed: int) -> Metrics:
        self._write_record()
        act = functools.partial(self._model.act, deterministic=self._config.curriculum.deterministic)
        outcomes = run_episodes(self._validation_env, act, episodes, seed)
        return Episodes(self._config.task, self._assets, outcomes).report().scalars()

    def stateful(self) -> dict[str, Any]:
        return {"optimizer": self._ppo.optimizer, "curriculum": self._curriculum}

    @torch.no_grad()
    def _beta_figures(self, rollout: Rollout) -> Metrics:
        """Each axis's α, β and entropy on the rollout's last observations, where one Beta makes the action."""
        latest = {name: group[-1] for name, group in rollout.obs.items()}
        beta = self._model.distribution(to_device(latest, self._model.device))
        if not isinstance(beta, Beta):
            return {}
        figures = {"alpha": beta.alpha, "beta": beta.beta, "entropy": beta.axis_entropies()}
        return {
            f"beta/{name}_{axis}": value
            for name, values in figures.items()
            for axis, value in zip(_AXES[: values.shape[1]], values.mean(0).tolist(), strict=True)
        }

    def _tally(self, rollout: Rollout) -> None:
        self.window.add(
            {name: rollout.episodes[name] for name in ("success", "return", "length", "placed") if rollout.episodes}
        )
        items, settled = rollout.info["item"].flatten().long(), rollout.info["calm"].flatten()
        self.tallies.index_add_(1, items, torch.stack([torch.ones_like(settled), settled]))

    def _write_record(self) -> None:
        if not ranks.is_main_process():
            return
        attempts, settled = self.tallies.tolist()
        record = {
            "milestones": self._curriculum.milestones,
            "calm_attempts_by_object": {
                item.name: round(settled[index] / attempts[index], 3)
                for index, item in enumerate(self._pool)
                if attempts[index]
            },
        }
        with atomic_write(self.run.folder / "curriculum.json") as temporary:
            temporary.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
