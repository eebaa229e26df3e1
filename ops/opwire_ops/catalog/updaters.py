"""Optimizers' steps, each of which gives an update and the optimizer's new state."""
