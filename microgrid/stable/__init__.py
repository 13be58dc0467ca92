"""Stable forms: the value of a textbook formula, computed so that it neither overflows nor cancels.

A stable form takes the formula's place as the graph is built. Gradients flow through it, and
pictures show what was written.

    table         the stable forms, one to a row
    transitions   that table, as the forward pass looks it up
    matching      how a row reads the formula that it replaces
    softmax       the rows that involve a sum of exponentials
    scaling       one rule for products, quotients, powers and weighted sums that leave the range
"""
