"""The built-in tasks, one in each file. `--task` finds a new file here by the name that it registers."""
