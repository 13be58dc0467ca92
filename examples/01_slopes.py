"""A derivative is a slope: nudge `a` a little, and see how many times as far `f(a)` moves."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import microgrid as mg

# Each function, with the derivative that a calculus book gives for it.
functions = [
    ("3a", lambda a: 3 * a, "3", lambda a: 3),
    ("a^2", lambda a: a**2, "2a", lambda a: 2 * a),
    ("a^3", lambda a: a**3, "3a^2", lambda a: 3 * a**2),
    ("log(a)", np.log, "1/a", lambda a: 1 / a),
]

print("Nudge a by 0.001. The slope is height over width: (f(a + 0.001) - f(a)) / 0.001\n")
print("f        a        f(a)  f(a + 0.001)     slope   mg.grad   derivative")
for name, f, formula, derivative in functions:
    for a in (2.0, 5.0):
        slope = (f(a + 0.001) - f(a)) / 0.001
        exact = mg.grad(f)(a)
        print(f"{name:8} {a:g} {f(a):11.6f} {f(a + 0.001):13.6f}", end="")
        print(f" {slope:9.4f} {exact:9.4f}   {formula}")
        assert np.isclose(exact, derivative(a))
        assert np.isclose(slope, exact, rtol=0.001)

print("\nA derivative is the slope for an infinitely small nudge. For a^3 at a = 2, it is 12:")
for nudge in (1, 0.1, 0.01, 0.001, 0.0001):
    print(f"  nudge {nudge:<6}  slope {((2 + nudge) ** 3 - 2**3) / nudge:.4f}")

# A straight line has one slope. A curve has a different slope at each point.
figure, panels = plt.subplots(1, 4, figsize=(12, 3.2), layout="constrained")
grid, near = np.linspace(0.5, 6, 100), np.array([-1, 1])
for panel, (name, f, _, _) in zip(panels, functions, strict=True):
    panel.plot(grid, f(grid), color="grey")
    for a, color in ((2.0, "tab:blue"), (5.0, "tab:red")):
        slope = mg.grad(f)(a)
        panel.plot(a + near, f(a) + slope * near, color=color, label=f"a={a:g}: slope {slope:g}")
        panel.plot(a, f(a), "o", color=color)
    panel.set(title=f"f(a) = {name}", xlabel="a")
    panel.legend()
Path("out").mkdir(exist_ok=True)
figure.savefig("out/01_slopes.png")
print("\nDrew out/01_slopes.png")
