"""The policy for a real rig: learned perception, and a scripted motion planner on what that finds."""
