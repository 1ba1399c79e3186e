"""Writing files safely, and reading those of earlier releases."""
