"""Showing the work: pictures of a graph."""
