"""Products, spreads and running totals."""
