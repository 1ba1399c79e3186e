"""Running a policy on a real probe, or on its recordings."""
