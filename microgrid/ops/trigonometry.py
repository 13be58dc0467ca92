"""Circular and hyperbolic functions."""
