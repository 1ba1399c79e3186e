"""Access to PyBullet and to a display, without importing a simulator."""
