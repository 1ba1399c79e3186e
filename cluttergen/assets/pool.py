"""The objects and supports of a task, which a checkpoint keeps."""

from typing import Any, NamedTuple, Self

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.preparation import load_pool
from cluttergen.assets.supports import Support, load_supports
from cluttergen.config import Physics, TaskConfig


class AssetPool(NamedTuple):
    pool: list[ObjectAsset]
    supports: list[Support]
    """Those from files."""

    @classmethod
    def load(cls, task: TaskConfig) -> "AssetPool":
        supports = load_supports(task)
        return cls(load_pool(task), supports).for_physics(task.physics)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(list(map(ObjectAsset.from_state, state["pool"])), list(map(Support.from_state, state["supports"])))

    def to_state(self) -> dict[str, Any]:
        return {"pool": [item.to_state() for item in self.pool], "supports": [s.to_state() for s in self.supports]}

    def for_physics(self, physics: Physics) -> "AssetPool":
        return self._replace(pool=[item.for_physics(physics) for item in self.pool])
