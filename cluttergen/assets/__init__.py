"""The objects and supports."""
