"""Collecting experience, and dividing it into minibatches."""

from common.rollout.collector import Collector, Rollout

__all__ = ["Collector", "Rollout"]
