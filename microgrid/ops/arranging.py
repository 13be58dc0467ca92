"""Flips, rolls, diagonals and differences."""
