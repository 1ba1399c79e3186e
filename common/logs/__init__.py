"""A run's logs: console, text, CSV, TensorBoard, Weights & Biases and curves."""
