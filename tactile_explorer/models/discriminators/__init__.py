"""Discriminators: from touch grids to class probabilities."""
