"""Settings, and the command lines that set them."""
