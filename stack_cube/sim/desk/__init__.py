"""A real desk as training simulates it: servos in PhysX, and webcam images from a rasteriser."""
