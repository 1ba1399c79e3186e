"""Cores, worker processes and clusters."""
