"""The vector env contract, and adapters to and from other libraries' envs."""
