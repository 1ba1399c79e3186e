"""`Agent`: PPO on any Gymnasium env, with a network, normalisers and action scaling that fit its spaces."""
