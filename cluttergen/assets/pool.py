"""The objects and supports of a task, which a checkpoint keeps."""

import dataclasses
from typing import Any, NamedTuple, Self

from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.preparation import load_pool
from cluttergen.assets.supports import Support, load_supports
from cluttergen.config import TaskConfig


class AssetPool(NamedTuple):
    pool: list[ObjectAsset]
    supports: list[Support]
    """Those from files."""

    @classmethod
    def load(cls, task: TaskConfig) -> "AssetPool":
        supports = load_supports(task)
        return cls(load_pool(task), supports)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(list(map(ObjectAsset.from_state, state["pool"])), list(map(Support.from_state, state["supports"])))

    @property
    def items(self) -> list[ObjectAsset]:
        """The objects, and then the supports' shapes."""
        return [*self.pool, *(support.shape for support in self.supports if support.shape is not None)]

    def replaced(self, changes: dict[ObjectAsset, ObjectAsset]) -> "AssetPool":
        """With other items in place of some of `items`."""
        supports = [dataclasses.replace(s, shape=changes[s.shape]) if s.shape in changes else s for s in self.supports]
        return AssetPool([changes.get(item, item) for item in self.pool], supports)

    def to_state(self) -> dict[str, Any]:
        return {"pool": [item.to_state() for item in self.pool], "supports": [s.to_state() for s in self.supports]}
