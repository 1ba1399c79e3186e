"""The core beside Stable-Baselines3, and how time and memory grow with the size of a job."""
