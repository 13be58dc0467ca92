"""Functions that take a function and return another.

gradients   `grad` and `value_and_grad`, and the call of the user's function on a tape
linear      `vjp` and `jvp`
jacobians   `jacobian`, `hessian` and `hvp`
batching    `vmap`
tracing     `trace`, which keeps the graph to draw
hosting     moving arguments to a GPU and back
trees       nested arguments and results
"""
