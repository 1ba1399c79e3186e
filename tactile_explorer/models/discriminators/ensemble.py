"""The mean of several learned discriminators."""

from tactile_explorer.config import Config
from tactile_explorer.models.discriminators.base import DISCRIMINATORS
from tactile_explorer.models.discriminators.learned import Learned


@DISCRIMINATORS.register("ensemble")
class Ensemble(Learned):
    @classmethod
    def members(cls, config: Config) -> int:
        return config.networks.ensemble_size
