"""Nodes take their names from the user's own assignments."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import microgrid as mg

SCRIPT = """
import numpy as np, microgrid as mg
a, b, c = mg.variable(5), mg.variable(3), mg.variable(2)
u = b * c
v = np.exp(a + u)
def double(x):
    return 2 * x
J = double(v)
print(*(node.name for node in (a, b, c, u, v, J)))
"""


def names(*nodes):
    return [node.name for node in nodes]


@pytest.mark.parametrize("how", ["script", "-c"])
def test_at_the_top_level(how, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(mg.__file__).parents[1]))
    (tmp_path / "model.py").write_text(SCRIPT)
    arguments = ["-c", SCRIPT] if how == "-c" else [tmp_path / "model.py"]
    printed = subprocess.check_output([sys.executable, *arguments], text=True)
    assert printed.split() == list("abcuvJ")


def test_tuple_assignment():
    a, b = mg.variable(1), mg.variable(2)
    c, d, e = a + b, np.exp(a), -b
    f, g, h, i = a * 2, a * b + 1, mg.log(b), mg.constant(1)
    (j, k), m = (a + 1, a + 2), a + 3
    assert names(a, b, c, d, e, f, g, h, i, j, k, m) == list("abcdefghijkm")


def test_every_kind_of_call():
    X = mg.variable(np.ones((2, 2)))
    a = X.T
    b = X[0]
    c = np.mean(X, axis=0)
    d = X.sum()
    e = np.ones(2) @ X
    f = 1 / (1 + np.exp(-X))
    g = mg.softmax(X)
    h = X.reshape(-1)
    i = np.ones(2) * X
    j = np.dot(X, X)
    assert names(a, b, c, d, e, f, g, h, i, j) == list("abcdefghij")


def test_parts_of_an_expression_have_no_name():
    a = mg.variable(1)
    J = 3 * (a + a * a)
    K = np.exp(a + 1)
    M = (a + 1).sum() if a > 0 else a
    held = [a + 1, a + 2]
    assert names(J.inputs[1], K.inputs[0], M.inputs[0], *held) == [None] * 5
    assert names(J, K, M) == ["J", "K", "M"]


def test_the_outermost_function_gives_the_name():
    def sigmoid(z):
        e = np.exp(-z)
        s = 1 / (1 + e)
        return s

    def layer(x):
        z = 2 * x
        return sigmoid(z), z

    A, Z = layer(mg.variable(1))
    B = sigmoid(Z) + 1
    assert names(A, Z, B, B.inputs[0], A.inputs[1].inputs[1]) == ["A", "Z", "B", "s", "e"]


def test_a_hot_loop_keeps_its_names():
    x = mg.variable(np.ones(2))
    for _ in range(100):  # enough for the interpreter to specialise the calls
        a = np.exp(x)
        b = x[0]
        c = x.T
        d = mg.sigmoid(b)
        e = x.sum()
        assert names(a, b, c, d, e) == list("abcde")


def test_other_kinds_of_assignment():
    x = mg.variable(1)
    total = x * 2
    total += x
    model = SimpleNamespace()
    model.w = mg.variable(2)
    alias = x
    assert names(total, model.w, alias, y := x + 1) == ["total", "w", "x", "y"]
    assert y.value == 2


def test_a_given_name_wins():
    x = mg.variable(1, name="input")
    y = (x + 1).named("z")
    x.value = 3
    assert names(x, y) == ["input", "z"]
    with pytest.raises(mg.UnsupportedError, match="text"):
        y.named(3)


def test_chained_starred_and_annotated_assignment():
    x = mg.variable(1)
    a = b = x + 1
    c, *rest = x + 2, x + 3, x + 4
    d: mg.Node = x + 5
    e = x * 2 if x > 0 else x * 3
    f = x * 2 if x < 0 else x * 3
    assert names(a, b, c, d, e, f, *rest) == [*"aacdef", None, None]


def test_entries_of_dicts_and_lists():
    params = {"W": mg.variable(1), "b": mg.variable(2) * 2, 3: mg.variable(3)}
    single = {"only": np.exp(params["W"])}
    assert names(*params.values(), single["only"]) == ["W", "b", None, "only"]
    model = SimpleNamespace(cache={}, total=0)
    model.cache["Z"] = params["W"] * 2
    model.total += params["W"]
    params["b"] += 1
    assert names(model.cache["Z"], model.total, params["b"]) == ["Z", "total", "b"]
    h, t = [None] * 3, 1
    h[0] = params["W"] + 1
    h[t] = h[0] * 2
    h[t + 1] = h[t] * 2
    assert names(*h) == ["h[0]", "h[t]", None]


def test_comprehensions_lend_no_wrong_names():
    x = mg.variable(1)
    listed = [x * k for k in range(2)]
    keyed = {k: x * k for k in range(2)}
    a, b = map(mg.variable, (1, 2))
    c, d = (x * k for k in range(2))
    assert names(*listed, *keyed.values(), a, b, c, d) == [None] * 8
    (doubled,) = [(y := x * k) + y for k in range(1)]
    assert names(*doubled.inputs) == ["y", "y"]


def test_exec_and_eval():
    space = {"mg": mg}
    exec("a, b = mg.variable(1), mg.variable(2)\nc = a * b", space)
    d = eval("c + 1", space)
    assert names(space["a"], space["b"], space["c"], d) == list("abcd")


def test_in_the_interactive_interpreter(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(mg.__file__).parents[1]))
    typed = SCRIPT.replace("2 * x\n", "2 * x\n\n")
    done = subprocess.run([sys.executable, "-i"], input=typed, text=True, capture_output=True)
    assert done.stdout.split() == list("abcuvJ")


def test_in_a_notebook(monkeypatch):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("PYTHONPATH", str(Path(mg.__file__).parents[1]))
    messages = []
    with manager.run_kernel() as client:
        client.execute_interactive(SCRIPT, output_hook=messages.append, timeout=60)
    printed = "".join(message["content"].get("text", "") for message in messages)
    assert printed.split()[-6:] == list("abcuvJ")
