"""A connection to PyBullet. The projects pass the module in, so that `common` loads no simulator."""

import functools
import weakref
from types import ModuleType
from typing import Any

from common.sim.display import require_display


class Client:
    """PyBullet's functions, bound to one world. Its own `BulletClient` prints on connecting and is slow to call.

    `window_option` is the flag that asks for a window, if one is wanted.
    """

    def __init__(self, pybullet: ModuleType, window_option: str | None = None) -> None:
        if window_option is not None:
            require_display(window_option)
        self._pybullet = pybullet
        self.id: int = pybullet.connect(pybullet.DIRECT if window_option is None else pybullet.GUI)
        self.close = weakref.finalize(self, _disconnect, pybullet, self.id)

    def __getattr__(self, name: str) -> Any:
        function = functools.partial(getattr(self._pybullet, name), physicsClientId=self.id)
        setattr(self, name, function)
        return function


def _disconnect(pybullet: ModuleType, client_id: int) -> None:
    if pybullet.isConnected(client_id):
        pybullet.disconnect(client_id)
