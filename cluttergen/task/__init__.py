"""The task's rules, with no simulator."""
