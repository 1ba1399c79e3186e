"""A MuJoCo model of a real rig. It shares the arm's shapes with training, and no physics, rendering or textures."""
