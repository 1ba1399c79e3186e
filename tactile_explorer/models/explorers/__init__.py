"""Explorers: from what has been felt to the next move."""
