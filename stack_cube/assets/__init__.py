"""The SO-101's models and kinematics."""
