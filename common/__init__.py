"""The PPO core and everything else that the projects share.

This file imports nothing, so that `--help` does not wait for torch.
"""
