"""Functions that take a function and return another.

gradients   `grad` and `value_and_grad`
run         one call of the user's function, on a level of its own
jacobians   `jacobian`, `hessian` and `hvp`
tracing     `trace`, which keeps the graph to draw
hosting     moving arguments to a GPU and back
function    what the transforms return
trees       nested arguments and results
"""
