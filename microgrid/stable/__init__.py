"""Right answers where floating point or a kink would give wrong ones. Importing this sets hooks.

A stable form has the value of a textbook formula, but neither overflows nor cancels. It takes the
formula's place as the graph is built. Gradients flow through it, and pictures show the original.

    table       the stable forms, one to a row
    records     those of them that NumPy has no name for
    rewriting   looking a step up in that table
    chains      finding a row such as log(1 - sigmoid(u)) in the graph
    softmax     the rows that involve a sum of exponentials
    scaling     one rule for products, quotients, powers and weighted sums that leave the range
    matching    what those use to read the graph
    kinks       where a graph sits exactly on a kink or a tie
    replay      the graph again, a little way off a tie
    ties        derivatives of a smooth function that is spelled with `abs`, `max` or `eigh`
"""

from ..graph.hooks import hooks
from ..origins.ground import GROUND
from .kinks import note_comparison
from .rewriting import TRIGGERS, stabilise
from .ties import across_ties

hooks.triggers, hooks.stabilise = TRIGGERS, stabilise
hooks.observe = note_comparison
GROUND.across_ties = across_ties
