"""Batches of CPU scenes, which training and evaluation step."""
