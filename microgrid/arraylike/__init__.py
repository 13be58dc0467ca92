"""What lets a node pass for an array. Importing this sets the core's hooks.

node            the node that users hold, `variable` and `constant`
methods         its attributes, methods and operators, and NumPy's protocols
dispatch        the table of NumPy's functions that work on nodes
calls, ufuncs   running one of those
operands        plain data on its way into a graph
snapshots       copies of that data, safe from later writes
devices         questions about numbers on a GPU, asked in one wait
leaves          making and updating variables
views           `row = y[0]` follows writes to `y`
pending_writes  filling an array in a loop, in linear time
labelled        results that pandas would give an index
running         calling the user's function, so that np.zeros can make a node
advice          what to write where NumPy or SciPy gives a node no hook
references      the two places where reference counts are read
"""

from ..graph.hooks import hooks
from .dispatch import explain_forward
from .node import ArrayNode, Node
from .operands import clean, floating
from .snapshots import snapshot

hooks.scalar_type, hooks.array_type = Node, ArrayNode
hooks.clean, hooks.floating, hooks.snapshot = clean, floating, snapshot
hooks.explain = explain_forward
