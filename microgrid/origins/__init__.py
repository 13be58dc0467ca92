"""Where a vertex came from, and what follows from knowing that.

sites       the place in the user's code
bytecode    the name of the variable that a value was assigned to
notes       a given name, and the step as it was written
ground      the level of graphs built by hand, and their `.grad`
quiet       running with NumPy's warnings off, as microgrid gives its own
masked      a backward pass that leaves out what was not selected
nonfinite   where a NaN or inf began
"""
