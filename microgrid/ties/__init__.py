"""Derivatives of a smooth function that is spelled with kinks, at a point that is exactly on one.

`abs(r)**2` is smooth at 0, but the rule for `abs` gives it no curvature there. So where a rule may
be wrong, the graph is replayed a little way off on either side, where there is no tie. If the two
derivatives agree, the function is smooth, and their mean is the answer. If they do not, it has a
true kink, and the rule stands. The user's function is never run again, as it may have effects.

A comparison that meets a tie stays in the graph as a mask, so that a replay compares again. All
that the rule needs is in the graph, and every transform uses it.

    kinks    where a graph sits on a tie, and whether the usual derivative may be wrong there
    replay   the derivatives on either side
"""
