"""What lets a tracer pass for an array, and the general path for all that the core does not take.

node        the node that users hold, and the hooks that NumPy calls
methods     the rest of an array's methods, operators and conversions
dispatch    the general path, and the table of NumPy's functions that work on nodes
ufuncs      a ufunc's keywords and methods
writes      views, filling an array in a loop, and updating a variable
operands    plain data on its way into a graph
values      looking through a tracer, to the numbers under it
labelled    results that pandas would give an index
devices     arrays on a GPU
advice      what to say when a call fails
references  the two places where reference counts are read
"""
