"""A software renderer, which needs no GPU, driver or display."""
