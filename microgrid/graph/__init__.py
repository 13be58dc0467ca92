"""The core: a graph of operations, and the chain rule over it. Read it in this order.

    vertex      one step of a computation
    node        the handle through which Python code refers to a vertex
    operation   a forward function, with a derivative for each operand
    level       what applying an operation means: `Reverse` adds a vertex to a graph
    backward    the chain rule

`arrays`, `errors` and `hooks` support those. Nothing here imports from the rest of the package, or
knows any operation by name.
"""
