"""Derivations read as a teacher's do, and every formula evaluates to its gradient."""

import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from hypothesis import Phase, given, settings
from show import models

import microgrid as mg
from microgrid.graph.operation import Operation
from microgrid.show.derivation import local_derivatives
from microgrid.show.outline import Outline
from microgrid.show.symbolic import Symbolic
from microgrid.testing import strategies

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(3, 4)), np.array([[1.0, 0, 0, 1]])
W = RANDOM.normal(size=(3, 1))


def checked(node):
    node.backward()
    derivation = mg.explain(node)
    made_up = [line.identifier for line in derivation.lines if line.step.invented]
    scope = {k: v for k, v in derivation.values.items() if not {k, f"d{k}"} & set(made_up)}
    for line in derivation.lines:
        found, wanted = eval(derivation[line.name], scope), line.step.vertex.grad
        assert np.shape(found) == np.shape(wanted), (line.name, line.code)
        np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-9, err_msg=line.code)
    assert derivation.latex.count("&=") == len(derivation.lines)
    return derivation


def lesson():
    w = [mg.variable(0.5, "w1"), mg.variable(-0.3, "w2")]
    x = [mg.constant(1.5, "x1"), mg.constant(2.0, "x2")]
    return mg.logistic.loss(w, mg.variable(0.1, "b"), x, mg.constant(1.0, "y"))


def test_the_lesson():
    derivation = checked(lesson())
    assert derivation["da"] == "-y/a + (1 - y)/(1 - a)"
    assert [derivation[name] for name in ("dz", "dw1", "db")] == ["a - y", "x1*dz", "dz"]
    assert "chain rule: da*a*(1 - a)" in str(derivation)


def test_local_derivatives():
    outline = Outline(lesson(), seed=1.0)
    level = Symbolic(outline)
    step = {each.name: each for each in outline.steps}
    edges = [("L", "a"), ("a", "z"), ("z", "w1"), ("z", "b")]
    found = [local_derivatives(level, step[user])[step[source]] for user, source in edges]
    assert found == ["-y/a + (1 - y)/(1 - a)", "a·(1 - a)", "x1", "1"]


def textbook(w, b, X, Y):
    m = X.shape[1]
    Z = np.dot(w.T, X) + b
    A = 1 / (1 + np.exp(-Z))
    J = -1 / m * np.sum(Y * np.log(A) + (1 - Y) * np.log(1 - A))
    return J


@pytest.mark.parametrize(("cost", "m"), [(mg.logistic.cost, "4"), (textbook, "m")])
def test_the_vectorised_cost(cost, m):
    derivation = checked(mg.trace(cost, W, 0.1, X, Y, argnums=(0, 1)))
    found = [derivation[name] for name in ("dZ", "dw", "db")]
    assert found == [f"(A - Y)/{m}", "X @ dZ.T", "np.sum(dZ)"]
    assert derivation["dA"] == f"(-Y/A + (1 - Y)/(1 - A))/{m}"


def test_labels_may_be_integers_or_booleans():
    assert checked(mg.trace(textbook, W, 0.1, X, Y.astype(int)))["dZ"] == "(A - Y)/m"
    assert checked(mg.trace(textbook, W, 0.1, X, Y > 0))["dZ"] == "(A - np.float64(Y))/m"


def test_two_layers():
    def cost(W1, b1, W2, X, Y):
        Z1 = W1 @ X + b1
        A1 = np.tanh(Z1)
        Z2 = W2 @ A1
        A2 = mg.sigmoid(Z2)
        return -np.mean(Y * np.log(A2) + (1 - Y) * np.log(1 - A2))

    derivation = checked(mg.trace(cost, X[:, :3], W, W.T, X, Y, argnums=(0, 1, 2)))
    assert derivation["dZ2"] == "(A2 - Y)/4"
    assert derivation["dW2"] == "dZ2 @ A1.T"
    assert derivation["dA1"] == "W2.T @ dZ2"
    assert derivation["dZ1"] == "dA1*(1 - A1**2)"
    assert derivation["db1"] == "np.sum(dZ1, axis=1, keepdims=True)"


def by_hand(Z, axis):
    return np.exp(Z) / np.sum(np.exp(Z), axis=axis, keepdims=True)


@pytest.mark.parametrize("softmax", [mg.softmax, by_hand])
def test_softmax_cross_entropy(softmax):
    def cost(Z, Y):
        A = softmax(Z, axis=0)
        return -np.mean(np.sum(Y * np.log(A), axis=0))

    assert checked(mg.trace(cost, 3 * X, np.eye(3)[:, [0, 2, 1, 0]]))["dZ"] == "(A - Y)/4"


TEXTBOOK = {
    models.linear: {"dy_hat": "(y_hat - y)/m", "dw": "X.T @ dy_hat"},
    models.ridge: {"dtheta": "X.T @ dr + lam*theta"},
    models.logistic: {"dZ": "(A - Y)/m"},
    models.softmax: {"dP": "-onehot/(m*P)", "dshifted": "(P - onehot)/m", "dZ": "dshifted"},
    models.softmax_in_place: {"dscores": "(probs - onehot)/N"},
    models.log_softmax: {"dS": "(mg.softmax(S, axis=1) - onehot)/m"},
    models.one_hot: {"dZ": "(P - Y)/m"},
    models.poisson: {"deta": "rate - k"},
    models.three_layers: {"dZ1": "dA1*(Z1 > 0)", "dW2": "dZ2 @ A1.T + lambd*W2/m"},
    models.dropout: {"dH1": "dA1*D1/keep_prob", "dZ1": "dH1*(Z1 > 0)"},
    models.batchnorm: {"dvar": "-np.sum(x_hat*dx_hat, axis=0)/(2*(var + eps))"},
}


@pytest.mark.parametrize("model", TEXTBOOK)
def test_a_first_course(model):
    derivation = checked(model())
    assert {name: derivation[name] for name in TEXTBOOK[model]} == TEXTBOOK[model]


@pytest.mark.parametrize(
    ("model", "name"),
    [(models.logistic, "dZ"), (models.softmax, "dshifted"), (models.poisson, "deta")],
)
def test_the_chain_collapses_when_every_operation_has_a_name(model, name):
    assert mg.Derivation(Outline(model(), "ops"))[name] == TEXTBOOK[model][name]


def test_arrows_show_no_insides_of_a_stable_form():
    Z = mg.variable(9 * X)
    P = mg.softmax(Z, axis=0)
    J = np.sum(P**0.5 * X) + np.sum(np.log(1 + np.tanh(Z)))
    checked(J)
    source = mg.draw(J).source
    assert not [inside for inside in ("where", "0.75", "expit", "one_plus") if inside in source]


def test_masks_ties_and_unselected_nan():
    Z = mg.variable([0.0, 1, -1])
    A = np.where(Z > 0, Z, 0.01 * Z)
    assert checked(np.sum(A**2))["dZ"] == "0.01*dA*(Z <= 0) + dA*(Z > 0)"
    assert checked(np.sum(-np.maximum(Z, 0)))["dZ"].endswith("(Z >= 0)")
    with np.errstate(divide="ignore"):
        checked(np.sum(np.sqrt(np.maximum(Z - 0.5, 0))))


def test_a_plain_number_has_its_name_only_if_that_is_certain():
    x, m, lambd, eps, p, q = mg.variable(3.0), 4, 0.7, 1e-12, 0.3, 0.7
    derivation = checked(lambd / (2 * m) * x**2 - 1 / m * x + (1 - eps) * np.sin(x))
    assert [derivation.values[name] for name in ("m", "lambd", "eps")] == [m, lambd, eps]
    assert checked(p * q * x)["dx"] == repr(p * q)
    assert checked(sum(k * x for k in (2, 3)))["dx"] == "5"
    dx = 2
    assert checked(dx * x)["dx"] == "2"


def test_latex():
    latex = mg.explain(models.three_layers()).latex + mg.explain(models.batchnorm()).latex
    wanted = [
        r"\sum_{j}",
        r"\lambda",
        r"\hat{x}",
        r"{W_{3}}^\top",
        r"\epsilon",
        r"\sqrt{",
        r"\odot",
    ]
    assert [each for each in wanted if each not in latex] == []
    assert r"\frac{\partial J}{\partial W_{1}} &=" in latex and "axis" not in latex


LAYERS = {
    models.attention: {
        "S": "(Q @ K.T)/np.sqrt(d_k)",
        "A": "mg.softmax(S, axis=1)",
        "dV": "A.T @ dout",
        "dS": "A*(dA - np.sum(A*dA, axis=1, keepdims=True))",
        "dK": "(dS.T @ Q)/np.sqrt(d_k)",
    },
    models.masked_attention: {"S": "(Q @ K.mT)/np.sqrt(d) + mask", "dK": "(dS.mT @ Q)/np.sqrt(d)"},
    models.layernorm: {
        "y": "gamma*x_hat + beta",
        "dx": "dmu/N + 2*dvar*(x - mu)/N + dx_hat/np.sqrt(var + eps)",
    },
    models.rnn: {
        "h_1": "np.tanh(W @ h_0 + U @ xs[0] + b)",
        "h_3": "np.tanh(W @ h_2 + U @ xs[2] + b)",
        "dh_2": "W.T @ (dh_3*(1 - h_3**2))",
    },
}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_reads_as_in_a_textbook(layer):
    derivation = mg.explain(layer(), numbers=False)
    found = derivation.forward | {name: derivation[name] for name in derivation}
    assert {name: found[name] for name in LAYERS[layer]} == LAYERS[layer]
    latex = derivation.forward.latex + derivation.latex
    assert not re.search(r"\d\.\d|array|axis|keepdims", latex)
    assert not re.search(r"\d\.\d|array", str(derivation) + str(derivation.forward))
    assert latex.count(r"\frac{\partial") == latex.count(r"\frac{\partial L}")
    assert not has_nested_fraction(latex)


def has_nested_fraction(latex):
    """Whether a \\frac begins inside the braces of another."""
    braces = []  # for each open brace, whether it holds a numerator or a denominator
    for token in re.findall(r"\\frac\{|\}\{|[{}]", latex):
        if token == r"\frac{" and any(braces):
            return True
        braces = {"}": braces[:-1], "}{": braces}.get(token, [*braces, token != "{"])
    return False


@pytest.mark.parametrize("model", [*models.LAYERS, models.softmax, models.batchnorm])
def test_formulas_run_and_hold_for_any_seed(model):
    result = model()
    derivation = mg.explain(result, numbers=False)
    scope = derivation.values
    for name, code in derivation.forward.items():
        np.testing.assert_allclose(eval(code, scope), scope[name], err_msg=code)
    first, *rest = derivation.lines
    scope[first.name] = RANDOM.normal(size=result.shape) if result.shape else 1.0
    result.backward(scope[first.name])
    for line in rest:
        scope[line.name] = eval(line.code, scope)
        np.testing.assert_allclose(scope[line.name], line.step.vertex.grad, atol=1e-9)


def test_no_fraction_is_inside_another():
    assert has_nested_fraction(r"\frac{1}{\sqrt{\frac{a}{b}}}")
    x = mg.variable([1.0, 2.0])
    y = (x / 3) / np.sqrt(1 + 1 / x)
    assert not has_nested_fraction(mg.explain(y).latex + mg.explain(y).forward.latex)


def test_a_seed_is_the_gradient_of_an_unseen_loss():
    x = mg.variable([1, 2])
    L = x * x
    assert str(mg.explain(L)).splitlines() == ["dL is given  # (2,)", "dx = 2*x*dL  # (2,)"]
    L.backward([1, 1])
    assert mg.explain(L)["dx"] == "2*x*dL" and "[2, 4]" in str(mg.explain(L))
    assert r"\frac{\partial J}{\partial L}" in mg.explain(L).latex


def test_a_rule_that_gives_only_numbers_is_not_passed_off_as_a_formula():
    y = opaque(mg.variable([1, 2], "x"))
    assert mg.explain(y).lines[-1].formula == "y_backward(dy)"


def test_plain_arrays_and_sizes_keep_their_names():
    def layer(W, x, y):
        B, _ = x.shape
        h_0, c_0 = np.zeros((B, 2)), np.zeros((B, 2))
        Z = np.concatenate([h_0, x], axis=1) @ W + c_0
        return np.mean(Z[np.arange(B), y]) + np.sum(W.reshape(2, 6) ** 3) / len(W)

    result = mg.trace(layer, RANDOM.normal(size=(6, 2)), X, np.array([1, 0, 1]))
    assert dict(mg.explain(result, numbers=False).forward) == {
        "Z": "np.concatenate([h_0, x], axis=1) @ W + c_0",
        "out": "np.mean(Z[np.arange(B), y]) + np.sum(np.reshape(W, (2, 6))**3)/N",
    }
    derivation = checked(result)
    assert derivation["dZ"] == "onehot/B" and "np.reshape" in derivation["dW"]


def test_a_matrix_that_met_a_vector_has_an_outer_product():
    A, x, z = mg.variable(X), mg.variable(X[0]), mg.variable(X[:, 0])
    u, v = A @ x, z @ A
    assert checked(np.sum(u**3) + np.sum(v**3))["dA"] == "np.outer(du, x) + np.outer(z, dv)"


def gated(Z):
    D = Z > 0
    return D * Z


@pytest.mark.parametrize("f", [lambda Z: Z * (Z > 0), lambda Z: np.where(Z > 0, Z, Z / 9), gated])
def test_a_mask_reads_the_same_at_a_tie(f):
    def shown(first):
        result = mg.trace(f, np.array([first, 1.0, -2.0]))
        derivation = mg.explain(result, numbers=False)
        return str(derivation.forward), str(derivation), mg.draw(result, numbers=False).source

    assert shown(0.0) == shown(-0.5) == shown(0.5)
    assert "Z > 0" in shown(0.0)[0]


def test_labels_that_equal_a_mask_are_still_labels():
    labels = np.array([1.0, 0, 1])

    def cost(Z):
        assert np.all((Z > 0) == labels)
        return np.sum(labels * Z + (1 - labels) * Z**2)

    assert "Z >" not in (text := str(mg.explain(mg.trace(cost, labels - 0.5)).forward))
    assert "Z <" not in text


def test_a_node_used_twice():
    x = mg.variable(3.0)
    u = x * x
    v = np.exp(x)
    f = u * v
    derivation = checked(f)
    assert (derivation["du"], derivation["dv"]) == ("v", "u")
    assert derivation.lines[-1].chain == "2*x*du + v*dv"


cube = mg.operation(lambda x: x**3, lambda g, out, x: 3 * g * x**2, name="exp")
opaque = mg.operation(np.arctan, lambda g, out, x: np.asarray(g) / (1 + np.asarray(x) ** 2))


STEPS = (
    *strategies.STEPS,
    "z = cube(np.tanh(x)) * opaque(y)",
    "z = np.mean(x) * mg.stop_gradient(y)",
    "z = np.sqrt(1 + abs(x)) * mg.logsumexp(y)",
    "z = np.maximum(x, y)",
    "z = X * 1\nz[[0, 0], -1] = np.sum(y)",
    "z = np.sum(np.stack([np.sum(x), np.mean(y), np.min(x)]) ** 2)",
    "z = np.concatenate([np.ravel(x), np.ravel(y), [1.0]])[[1, 0, 0]] @ W[:, 0]",
)


@settings(max_examples=60, phases=[Phase.generate])  # to shrink a graph takes minutes
@given(strategies.graphs(min_steps=4, steps=STEPS, names={"cube": cube, "opaque": opaque, "W": W}))
def test_formulas_evaluate_to_the_gradients(graph):
    checked(mg.trace(graph.f, *graph.args, argnums=graph.argnums))


NAMES = ["<b>", 'a"b', "{}", r"\N", "$_%", "θ₁", "E", "I", "lambda", "np", "ef", "dz", "1/0"]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(name):
    z = mg.variable(X, "z") * mg.variable(2.0, name)
    derivation = checked(np.sum(np.exp(z.named("u")) * z))
    assert f"d{name}" in str(derivation)
    assert "<b>" not in derivation.latex
    assert "$" not in derivation.latex.replace(r"\$", "")


def test_a_large_unnamed_array_is_short_to_read_and_whole_in_code():
    w = mg.variable(np.ones(200))
    derivation = checked(np.sum(np.tanh(RANDOM.normal(size=(5, 200)) @ w)))
    assert "<5×200 array>" in str(derivation)


def test_a_new_record_is_written_from_its_name_and_settings():
    running = Operation(
        "cumsum",
        lambda x, axis: np.cumsum(x, axis),
        (lambda g, out, x, axis: running(g[::-1], axis=axis)[::-1],),
    )
    x = mg.variable(X)
    c = running(x, axis=0)
    assert checked(np.sum(c**3))["dx"] == "np.cumsum(dc[::-1], axis=0)[::-1]"


def test_a_rule_that_needs_plain_arrays_is_given_as_its_numbers():
    twice = mg.operation(lambda x: 2 * x, lambda g, out, x: 2 * np.frombuffer(memoryview(g)))
    x = mg.variable([1, 2])
    y = twice(x)
    assert checked(np.sum(y * y))["dx"] == "np.array([8.0, 16.0])"


def test_explaining_changes_no_gradient():
    x = mg.variable(3.0)
    assert mg.explain(x**2).lines[-1].value == 6
    assert x.grad is None


def test_formulas_that_double_at_each_step_are_cut_short():
    nodes = [mg.variable(0.3, "x")]
    for _ in range(40):
        nodes.append(np.tanh(nodes[-1]) * nodes[-1] + 0.5)
    assert len(str(checked(nodes[-1]))) < 10_000


@pytest.mark.parametrize(
    ("step", "count"), [(lambda x, w: x[:], 600), (lambda x, w: x * w + 1, 25)]
)
def test_deep_unnamed_formulas_are_explained(step, count):
    nodes = [mg.variable([0.5, 0.25], "w")]
    for _ in range(count):
        nodes.append(step(nodes[-1], nodes[0]))
    checked(np.sum(np.sin(nodes[-1])))


def test_a_derivation_is_of_its_own_node_whatever_ran_last():
    x = mg.variable(3.0)
    u = x * x
    (u * 10).backward()
    assert [line.value for line in mg.explain(u).lines] == [1, 6]


def test_a_long_loop_is_explained_in_full_and_can_be_folded():
    w = h = mg.variable(0.9, "w")
    for _ in range(150):
        h = np.tanh(w * h + 1)
    assert len(checked(h).lines) == 151
    outline = Outline(h, most=10)
    lines = mg.Derivation(outline).lines
    assert len(lines) == len(outline.steps) - 1
    assert lines[-1].value == w.grad
    level = Symbolic(outline)
    assert "…" in {text for s in outline.steps for text in local_derivatives(level, s).values()}


def test_unnamed_results_and_seeds_need_no_names():
    x = mg.variable(W)
    nodes = [np.exp(x)]
    nodes.append(np.tanh(nodes[0] * nodes[0]))
    nodes[1].backward(2 * W)
    code = mg.explain(nodes[1])["dx"]
    np.testing.assert_allclose(eval(code, {"np": np, "x": W}), x.grad, atol=1e-12)


def test_refusals():
    x = mg.variable(1.0)
    with pytest.raises(mg.InputError, match="2,000"):
        mg.explain(sum([x] * 3000))
    with pytest.raises(mg.InputError, match=r"no mg\.variable"):
        mg.explain(mg.constant(1.0) * 2)
    with pytest.raises(mg.UnsupportedError, match=r"mg\.trace"):
        mg.explain(textbook)
    with pytest.raises(KeyError, match="dx"):
        mg.explain(x * 2)["dy"]


def test_importing_microgrid_does_not_import_sympy():
    code = "import sys, microgrid; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_mask_of_one_entry_keeps_its_axes():
    checked(mg.trace(lambda x: np.sum(np.max(x, axis=1) ** 2), np.array([[1.5]])))


def unit(x):
    out = x / np.linalg.norm(x)
    return out


def gates(x):
    i, g = x[:, :2], x[:, 2:]
    out = i * g
    return out


def error_function(x):
    out = scipy.special.erf(x)
    return out


def pooled(x):
    _, d_k = x.shape
    S = x / np.sqrt(d_k)
    out = S.mean(axis=1)
    return out


@pytest.mark.parametrize(
    ("layer", "printed"),
    [
        (unit, "dout/np.linalg.norm(x) - x*np.sum(out*dout)/np.linalg.norm(x)**2"),
        (gates, "scatter(dg, at=[:, 2:]) + scatter(di, at=[:, :2])"),
        (error_function, "2*dout*np.exp(-x**2)/np.sqrt(pi)"),
    ],
)
def test_a_layer_has_no_guards_numbers_or_opaque_steps_in_its_formula(layer, printed):
    slide = mg.explain(mg.trace(layer, X), numbers=False)
    assert slide.lines[-1].formula == printed
    wanted = mg.vjp(layer, X)[1](slide.values["dout"])[0]
    np.testing.assert_allclose(eval(slide["dx"], slide.values), wanted)


def test_a_size_under_a_root_is_not_the_length_of_a_mean_by_chance():
    def over_rows(x):
        n, d_k = x.shape  # noqa: RUF059
        S = x / np.sqrt(d_k)
        out = S.mean(axis=0)
        return out

    assert "d_k" not in mg.explain(mg.trace(over_rows, np.eye(4)), numbers=False)["dS"]
    assert "d_k" in mg.explain(mg.trace(pooled, X), numbers=False)["dS"]


def test_a_made_up_size_does_not_take_the_name_of_the_users():
    def mean_square(x):
        N, D = x.shape  # noqa: RUF059
        return np.mean(x**2)

    assert mg.explain(mg.trace(mean_square, X), numbers=False)["dx"] == "2*x/N_total"
