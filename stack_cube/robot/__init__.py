"""The SO-101: its models, its kinematics, its controller and its ManiSkill agent."""
