"""How often gradient checkers are right, on random graphs with and without a planted bug."""
