"""Ops on the bits of integers."""
