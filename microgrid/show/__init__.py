"""Showing the work: pictures of a graph, its derivation, and a page that steps through it."""
