"""Slices, masks, and ops that place values by their indices."""
