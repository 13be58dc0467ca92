"""Sorting and picking entries by rank or position."""
