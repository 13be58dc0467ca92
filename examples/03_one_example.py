"""Logistic regression on one example: dz = a - y, derived, checked and drawn."""

from pathlib import Path

import microgrid as mg

# Variables are what we learn. Constants are the data, and get no derivative.
w1, w2, b = mg.variable(0.5), mg.variable(-1), mg.variable(0.25)
x1, x2, y = mg.constant(2), mg.constant(1), mg.constant(1)

z = w1 * x1 + w2 * x2 + b
a = mg.sigmoid(z)
L = -(y * mg.log(a) + (1 - y) * mg.log(1 - a))
print(f"Forward: z = {z.value:g}, the prediction a = {a.value:.4f}, and the loss L = {L.value:.4f}")

# Derived: da times the sigmoid's slope, a(1 - a), simplifies to a - y.
L.backward()
derivation = mg.explain(L)
print(f"\nBackward, by the chain rule:\n{derivation}")
assert derivation["dz"] == "a - y"

# Checked: the graph's numbers are those of the course's formulas.
dz = a.value - y.value
print("\n     the graph    by hand")
for node, formula, by_hand in [
    (a, "-y/a + (1 - y)/(1 - a)", -y.value / a.value + (1 - y.value) / (1 - a.value)),
    (z, "a - y", dz),
    (w1, "x1 * dz", x1.value * dz),
    (w2, "x2 * dz", x2.value * dz),
    (b, "dz", dz),
]:
    print(f"d{node.name:2} {node.grad:10.6f} {by_hand:10.6f} = {formula}")
    assert abs(node.grad - by_hand) < 1e-14

# Drawn: values forward in blue, and derivatives backward in red.
Path("out").mkdir(exist_ok=True)
mg.draw(L, "out/03_one_example.svg")
mg.draw(L, "out/03_one_example.html")
print("\nDrew out/03_one_example.svg. Open out/03_one_example.html to step through it.")
