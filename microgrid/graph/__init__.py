"""The core: a graph of operations, and the chain rule over it. Read it in this order.

    operation   a forward function with a derivative for each operand, and those of `+ - * /`
    tape        the forward pass: `w * x` computes a value, and adds a vertex to the graph
    backward    the chain rule
    forms       the table that the forward pass looks each step up in

It differentiates floats and arrays by itself, and imports nothing from the rest of the package.
What it cannot do, it leaves to three methods of the level, which `microgrid.reverse` overrides.
"""
