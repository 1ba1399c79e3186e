"""`pile`: as `tight`, but objects also lie on and in each other."""

from cluttergen.arrangements.base import register
from cluttergen.arrangements.tight import Tight
from cluttergen.assets.furniture.levels import Level
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.task.attempt import Attempt
from cluttergen.task.candidates import Mix


@register("pile")
class Pile(Tight):
    wanted = Mix(raised=0.4, tipped=0.4)

    def may_rest_on_others(self, item: ObjectAsset, attempt: Attempt, level: Level) -> bool:
        return True
