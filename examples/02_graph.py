"""The computation graph of J = 3(a + bc): values go forward, and derivatives come back."""

from pathlib import Path

import microgrid as mg

# Forward, left to right. Each node takes the name of its Python variable.
a, b, c = mg.variable(5), mg.variable(3), mg.variable(2)
u = b * c
v = a + u
J = 3 * v
print("Forward, from a = 5, b = 3 and c = 2:")
print(f"  u = bc = {u.value:g}\n  v = a + u = {v.value:g}\n  J = 3v = {J.value:g}")

# Backward, right to left. `v.grad` is dJ/dv, which the course calls dv.
J.backward()
print("\nBackward, by the chain rule (dv is short for dJ/dv):")
print(mg.explain(J))
assert (J.value, v.grad, a.grad, u.grad, b.grad, c.grad) == (33, 3, 3, 3, 6, 9)

# What the numbers mean: db = 6 says that J moves 6 times as far as b does.
print("\nNudge one input by 0.001, and J moves from 33:")
for node, nudged in [
    (a, 3 * (5.001 + 3 * 2)),
    (b, 3 * (5 + 3.001 * 2)),
    (c, 3 * (5 + 3 * 2.001)),
]:
    print(f"  nudge {node.name}: to {nudged:.3f}, and d{node.name} = {node.grad:g}")
    assert abs(nudged - J.value - 0.001 * node.grad) < 1e-12

Path("out").mkdir(exist_ok=True)
mg.draw(J, "out/02_graph.svg")
mg.draw(J, "out/02_graph.html")
print("\nDrew out/02_graph.svg. Open out/02_graph.html to go through it a step at a time.")
