"""`TactileExplorer-v0`."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from common.errors import UserError
from tactile_explorer.assets.parts import Parts
from tactile_explorer.config import TaskConfig
from tactile_explorer.sim.backends import open_simulator
from tactile_explorer.sim.part_checks import placed_parts
from tactile_explorer.task.touch_map import touch_map


class TactileExplorerEnv(gymnasium.Env):
    """One finger. The observation is the grid, the action a move, and `info["object"]` the hidden class.

    Deciding when to stop is the policy's job, so the reward is 0 and an episode only ends at `max_ep_len`. Other
    keyword arguments are the fields of `TaskConfig`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self, objects: str | Path | Parts | None = None, render_mode: str | None = None, **settings: Any
    ) -> None:
        self.task = TaskConfig().replace(**settings)
        self.parts = objects if isinstance(objects, Parts) else placed_parts(self.task.replace(objects=objects))
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (1, self.task.cells, self.task.cells), np.uint8)
        self.action_space = spaces.Discrete(4)
        self._simulator = open_simulator(self.parts, self.task)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """`options` may fix the scene's `object`, its `yaw` in radians, its `centre` in metres, and with `flip`
        whether it is `flipped`.
        """
        super().reset(seed=seed)
        options, sampler = options or {}, self._simulator.sampler
        scenes = sampler.sample(1, self.np_random, may_be_empty=not options)
        flipped = sampler.flipped(scenes)
        if options.keys() & {"object", "flipped"}:
            scenes.objects %= len(self.parts)
        fields = {"object": scenes.objects, "yaw": scenes.yaws, "centre": scenes.centres_m}
        fields |= {"flipped": flipped} if self.task.flip else {}
        if options.keys() - fields.keys() or options.get("object", 0) not in range(len(self.parts)):
            raise UserError(f"cannot reset with {options}; give object (0 to {len(self.parts) - 1}), yaw or centre")
        for name, value in options.items():
            fields[name][0] = value
        if options.keys() & {"object", "flipped"}:
            scenes.objects += flipped * len(self.parts)
        self._scenes, self._probes, self._actions = scenes, self._simulator.start(scenes, self.np_random)[0], 0
        return self._probes.images()[0], self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if int(action) not in range(4):
            raise UserError(f"{action} is not a move; give 0 (up), 1 (right), 2 (down) or 3 (left)")
        self._simulator.move(self._probes, self._scenes, np.array([int(action)]), self.np_random)
        self._actions += 1
        return self._probes.images()[0], 0.0, False, self._actions >= self.task.max_ep_len, self._info()

    def contact_map(self) -> np.ndarray:
        """[cells, cells] bool: where the finger would touch, without noise."""
        return self._simulator.contacts.maps(self._scenes)[0]

    def render(self) -> Any:
        return touch_map(self._probes.images()[0, 0], self.contact_map()).repeat(6, 0).repeat(6, 1)

    def close(self) -> None:
        self._simulator.close()

    def _info(self) -> dict[str, Any]:
        return {"object": int(self._simulator.sampler.labels(self._scenes)[0])}
