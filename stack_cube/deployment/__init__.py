"""Running a policy outside the simulator."""
