"""The lesson: a computation graph, one example of logistic regression, and then m examples."""

from pathlib import Path

import numpy as np

import microgrid as mg

out = Path("out")
out.mkdir(exist_ok=True)

# J = 3(a + bc), forward and then backward. Nodes take the names of their variables.
a, b, c = mg.variable(5), mg.variable(3), mg.variable(2)
u = b * c
v = a + u
J = 3 * v
J.backward()
print(f"J = 3(a + bc) = {J.value:g}")
for node in (v, a, u, b, c):
    print(f"  d{node.name} = {node.grad:g}")
assert (J.value, v.grad, a.grad, u.grad, b.grad, c.grad) == (33, 3, 3, 3, 6, 9)
mg.draw(J, out / "graph.svg")

# One example with two features. The chain rule through log and sigmoid comes to dz = a - y.
w1, w2, b = mg.variable(0.5), mg.variable(-1), mg.variable(0.25)
x1, x2, y = mg.constant(2), mg.constant(1), mg.constant(1)
z = w1 * x1 + w2 * x2 + b
a = mg.sigmoid(z)
L = -(y * mg.log(a) + (1 - y) * mg.log(1 - a))
L.backward()
print(f"One example: L = {L.value:.6f}")
for name, found, formula, by_hand in [
    ("da", a.grad, "-y/a + (1-y)/(1-a)", (-y / a + (1 - y) / (1 - a)).value),
    ("dz", z.grad, "a - y", a.value - y.value),
    ("dw1", w1.grad, "x1 * dz", x1.value * z.grad),
    ("db", b.grad, "dz", z.grad),
]:
    print(f"  {name} = {found:.6f}, and {formula} = {by_hand:.6f}")
    assert abs(found - by_hand) < 1e-14
print(mg.explain(L))
mg.draw(L, out / "lesson.svg")
mg.draw(L, out / "lesson.html")

# m examples, one in each column of X: the graph, the pass by hand, and a nudge to each weight.
rng = np.random.default_rng(0)
n_x, m = 3, 100
X, Y = rng.standard_normal((n_x, m)), rng.integers(0, 2, (1, m))
w, b = rng.standard_normal((n_x, 1)), 0.1
cost = mg.logistic.cost
dw, db = mg.grad(cost, argnums=(0, 1))(w, b, X, Y)
hand = mg.logistic.hand_gradients(w, b, X, Y)
h = 1e-6
slopes = [
    (cost(w + d, b, X, Y) - cost(w - d, b, X, Y)) / (2 * h) for d in h * np.eye(n_x)[..., None]
]
print(f"{m} examples: dw")
print("  from the graph    ", dw[:, 0])
print("  by hand           ", hand["dw"][:, 0])
print("  finite differences", np.array(slopes))
np.testing.assert_allclose(dw, hand["dw"], atol=1e-14)
np.testing.assert_allclose(db, hand["db"], atol=1e-14)
np.testing.assert_allclose(dw[:, 0], slopes, atol=1e-8)

print(
    f"Drew {out / 'graph.svg'} and {out / 'lesson.svg'}; open {out / 'lesson.html'} to step through"
)
