"""Pictures, checked from what is rendered and from where the layout puts it."""

import itertools
import json
import re
import runpy
import subprocess
import sys
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from show import geometry, models

import microgrid as mg
from microgrid.show.dot import ALARM, BACKWARD, FORWARD
from microgrid.show.rendering import library, render

DOCS = Path(__file__).parents[2] / "docs"
GRAPHS = runpy.run_path(str(DOCS / "pictures.py"))
TEXTBOOK = ["first_graph", "lesson", "cost", "three_layers", "used_twice", "recurrent"]


def drawn(name, **options):
    result = GRAPHS[name]()
    result.backward()
    return mg.draw(result, **options)


def texts(diagram):
    """The lines of text in each box and on each arrow, by id."""
    groups = ET.fromstring(diagram.svg).iterfind(".//{*}g[@id]")
    return {g.get("id"): [text.text for text in g.iterfind("{*}text")] for g in groups}


def boxes(diagram):
    found = texts(diagram).items()
    return {lines[0].split(" = ")[0]: lines for id, lines in found if id.startswith("step-")}


def printed(diagram):
    """Each line that Graphviz hands to a renderer, with its left, right and baseline."""
    layout = json.loads(render(diagram.source, "json"))
    for part in [layout, *layout["objects"], *layout.get("edges", [])]:
        for item in part.get("_ldraw_", []):
            if item["op"] == "T":
                x, y = item["pt"]
                left = x - item["width"] * {"l": 0, "c": 0.5, "r": 1}[item["align"]]
                yield item["text"], left, left + item["width"], y


def test_the_lesson_has_a_box_for_each_name():
    found = boxes(drawn("lesson"))
    assert set(found) == {"w1", "w2", "b", "x1", "x2", "y", "z", "a", "L"}
    assert found["a"][:2] == ["a = σ(z)", "0.5622"]
    assert found["w1"] == ["w1", "0.5", "dw1 = x1·dz = -0.8756"]
    assert found["x1"] == ["x1", "2"]


def test_red_arrows_carry_local_derivatives():
    diagram = drawn("first_graph")
    found = texts(diagram)
    name = {id[5:]: lines[0][0] for id, lines in found.items() if id.startswith("step-")}
    arrows = {
        "".join(name[end] for end in id.split("-")[1:]): lines
        for id, lines in found.items()
        if id.startswith("backward-")
    }
    assert arrows == {"Jv": ["3"], "va": ["1"], "vu": ["1"], "ub": ["c"], "uc": ["b"]}


def test_the_lesson_fits_a_slide_in_twelve_point_type():
    svg = ET.fromstring(drawn("lesson").svg)
    width, height = (float(svg.get(side).removesuffix("pt")) for side in ("width", "height"))
    assert width * 96 / 72 <= 1400 and height * 96 / 72 <= 800
    assert svg.find("{*}g").get("transform").startswith("scale(1 1)")
    assert {float(text.get("font-size")) for text in svg.iterfind(".//{*}text")} == {12}


def type_on_a_slide(diagram):
    """The size of its type in pixels, once it is scaled to fill 1280 by 720."""
    _, _, width, height = map(float, ET.fromstring(diagram.svg).get("viewBox").split())
    return 12 * min(1280 / width, 720 / height)


@pytest.mark.parametrize("model", [*TEXTBOOK, *models.MODELS, *models.LAYERS])
def test_a_course_fits_on_slides_and_no_arrow_touches_another_box(model):
    diagram = drawn(model) if model in TEXTBOOK else mg.draw(model())
    assert type_on_a_slide(diagram) >= 12
    assert geometry.touches(diagram.svg) == []


@pytest.mark.parametrize("options", [{"numbers": False}, {"detail": "ops"}])
@pytest.mark.parametrize("layer", models.LAYERS)
def test_no_arrow_touches_another_box_at_any_detail(layer, options):
    assert geometry.touches(mg.draw(layer(), **options).svg) == []


def test_an_arrow_through_a_box_is_found():
    source = 'digraph {node [shape=box]; a [pos="0,0"]; b [pos="99,0"]; c [pos="198,0"]; a -> c}'
    svg = library("pygraphviz").AGraph(string=source).draw(format="svg", prog="nop2")
    assert geometry.touches(svg) == [("a->c", "b")]


@pytest.mark.parametrize("layer", models.LAYERS)
def test_a_layer_has_each_formula_once_and_no_made_up_gradient(layer):
    diagram = mg.draw(layer())
    assert not [lines for id, lines in texts(diagram).items() if "ward-" in id and lines]
    red = ET.fromstring(diagram.svg).iterfind(f".//{{*}}text[@fill='{BACKWARD}']")
    assert not re.search(r"\d\.\d", " ".join(text.text for text in red))
    assert "and is given." in " ".join(texts(diagram)["graph0"])


def test_terms_that_are_too_long_for_their_box_go_on_the_arrows():
    w = h = mg.variable(0.5, "w")
    for t in range(8):
        h = np.tanh(w * h).named(f"h{t}")
    h.backward()
    diagram = mg.draw(h)
    assert boxes(diagram)["w"][-1] == f"dw = {w.grad:.4g}"
    assert ["h6·(1 - h7²)"] in texts(diagram).values()


def test_the_weights_of_a_loop_are_repeated_at_each_later_step():
    found = texts(drawn("recurrent"))
    copies = [lines[0] for id, lines in found.items() if id.startswith("copy-")]
    assert sorted(copies) == ["u"] * 4 + ["w"] * 4


def test_without_numbers_there_are_formulas_and_shapes():
    found = boxes(drawn("cost", numbers=False))
    assert found["w"] == ["w", "(3, 1)", "dw = X @ dZ.T"]
    assert found["b"] == ["b", "db = sum(dZ)"]


def test_several_results_show_the_gradients_of_one():
    x, k = mg.variable(2), mg.variable(5)
    first = x * x
    second = x * k
    assert BACKWARD not in mg.draw([first, second]).source
    first.backward()
    diagram = mg.draw([first, second])
    assert (boxes(diagram)["x"][-1], boxes(diagram)["k"]) == ("dx = 2·x = 4", ["k", "5"])
    assert "The gradients are those of first." in texts(diagram)["graph0"]
    second.backward()
    assert boxes(mg.draw((first, second)))["x"][-1] == "dx = k = 5"
    assert "Backward, step 3 of 3" in mg.draw([first, second]).page
    for bad in ([], [first, 1.0]):
        with pytest.raises(mg.UnsupportedError, match="Expected a node"):
            mg.draw(bad)


@pytest.mark.parametrize("detail", ["named", "ops"])
@pytest.mark.parametrize("name", TEXTBOOK)
def test_no_label_overlaps_another(name, detail):
    lines = list(printed(drawn(name, detail=detail)))
    assert len(lines) > 10
    for one, other in itertools.combinations(lines, 2):
        beside = one[2] <= other[1] or other[2] <= one[1]
        assert beside or abs(one[3] - other[3]) >= 12, (one, other)


def test_no_red_before_backward():
    svg = mg.draw(GRAPHS["lesson"]()).svg
    assert FORWARD in svg and BACKWARD not in svg and "backward-" not in svg


def test_kinds_and_directions_differ_without_colour():
    layout = json.loads(render(drawn("lesson").source, "json"))
    shape = ("style", "penwidth", "peripheries")
    assert len({tuple(map(box.get, shape)) for box in layout["objects"]}) == 4
    for edge in layout["edges"]:
        assert (edge.get("style") == "dashed") == edge["id"].startswith("backward")


def test_the_picture_brings_its_own_ground():
    assert ET.fromstring(drawn("lesson").svg).find("{*}g/{*}polygon").get("fill") == "white"


def test_ops_shows_every_operation():
    titles = [lines[0] for lines in boxes(drawn("lesson", detail="ops")).values()]
    assert sum("log" in title for title in titles) == 2
    assert sum("·" in title for title in titles) == 4
    assert sum("+" in title for title in titles) == 3


def test_an_array_shows_its_shape():
    assert "(3, 200)" in " ".join(boxes(drawn("cost"))["X"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mistakes_are_marked_where_they_began():
    diagram = mg.draw(GRAPHS["mistakes"]())
    found = {name: " ".join(lines) for name, lines in boxes(diagram).items()}
    assert [name for name in found if "Began" in found[name]] == ["logs"]
    assert [name for name in found if "broadcast" in found[name]] == ["error"]
    assert ALARM in diagram.svg and ALARM not in drawn("cost").svg


NAMES = ["<b>", 'a"b', "x|y", "{}", r"\N", "</script>", "$_%", "θ₁", "&amp;", "&#65;", "a\\", "]]>"]
NAMES += [r"\\G", "a-b", "x**2", "it's"]
ESCAPES = {"a\nb": r"a\nb", "\0\x1b": r"\x00\x1b", "\ud800": r"\ud800", "\ufffe": r"\ufffe"}


@pytest.mark.parametrize(("name", "shown"), [*zip(NAMES, NAMES, strict=True), *ESCAPES.items()])
def test_a_name_stays_text(name, shown):
    result = mg.variable(2, name) * mg.variable(3, "k")
    result.backward()
    diagram = mg.draw(result)
    assert shown in boxes(diagram)
    assert f"d{shown} = k = 3" in boxes(diagram)[shown]


def test_a_very_long_name_is_cut():
    assert boxes(mg.draw(mg.variable(1, "n" * 100_000) + 1))


@pytest.mark.parametrize(
    ("suffix", "start"),
    [
        ("svg", b"<svg"),
        ("PNG", b"\x89PNG"),
        ("pdf", b"%PDF"),
        ("dot", b"digraph"),
        ("html", b"<!doctype html"),
    ],
)
def test_formats(suffix, start, tmp_path):
    diagram = drawn("first_graph", path=tmp_path / f"θ.{suffix}")
    assert (tmp_path / f"θ.{suffix}").read_bytes().lower().startswith(start.lower())
    assert diagram._repr_svg_() == diagram.svg


@pytest.mark.parametrize(
    ("path", "cause"), [("a.jpg", ".svg, .png"), ("a", ".svg, .png"), ("lost/a.svg", "no folder")]
)
def test_a_bad_path_is_refused(path, cause, tmp_path):
    with pytest.raises(mg.InputError, match=cause):
        drawn("first_graph", path=tmp_path / path)
    assert not list(tmp_path.iterdir())


def test_a_long_chain_is_folded_and_says_so():
    x = mg.variable(1)
    for _ in range(5000):
        x = x * 1.0001
    x.backward()
    diagram = mg.draw(x)
    assert len(boxes(diagram)) <= 12
    assert "fold" in " ".join(texts(diagram)["graph0"])


def test_a_tangle_is_folded():
    nodes = [mg.variable(0.1, "x")]
    for i in range(35):
        nodes.append(np.mean(np.stack(nodes)).named(f"n{i}"))
    assert len(boxes(mg.draw(nodes[-1]))) <= 12
    assert len(boxes(mg.draw(nodes[13]))) == 14


def test_a_backward_arrow_runs_beside_its_forward_twin():
    layout = json.loads(render(drawn("recurrent").source, "json"))
    curves = {
        edge["id"]: next(np.array(item["points"]) for item in edge["_draw_"] if item["op"] == "b")
        for edge in layout["edges"]
        if "id" in edge
    }
    pairs = [id.split("-")[1:] for id in curves if id.startswith("backward")]
    assert len(pairs) == 15
    for user, source in pairs:
        gap = curves[f"backward-{user}-{source}"] - curves[f"forward-{source}-{user}"]
        np.testing.assert_allclose(np.hypot(*gap[1:-1].T), 7, atol=0.1)


def test_threads_draw_the_same_picture():
    source = drawn("lesson").source
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(render, [source] * 12, ["svg"] * 12))) == 1


def test_the_docs_pictures_are_made_quietly_with_no_system_graphviz(tmp_path):
    command = [sys.executable, DOCS / "pictures.py", tmp_path]
    done = subprocess.run(command, env={"PATH": ""}, capture_output=True, text=True)
    # The Fontconfig inside pygraphviz may not know every setting of a newer system's.
    said = [line for line in done.stderr.splitlines() if not line.startswith("Fontconfig")]
    assert (done.returncode, said) == (0, [])
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in DOCS.glob("pictures/*")}


def test_a_constant_is_not_rounded_to_look_like_another():
    x = mg.variable(2)
    y = x * 1.0001 + x * (1 + 1e-12) + x / 3.0
    assert "x·1.0001 + x·1.000000000001 + x/3" in " ".join(boxes(mg.draw(y))["y"])


def test_a_picture_shows_the_gradients_of_the_node_drawn():
    x = mg.variable(2)
    first = x * x
    second = x * 10
    first.backward()
    second.backward()
    assert boxes(mg.draw(first))["x"][-1] == "dx = 2·x = 4"
    assert boxes(mg.draw(second))["x"][-1] == "dx = 10"
    assert x.grad == 10


def test_gradients_left_by_another_node_are_not_drawn():
    x = mg.variable(2)
    J = x * 3
    (J * x).backward()
    for node in (J, x * 5, x):
        assert BACKWARD not in mg.draw(node).source


def test_a_picture_starts_from_the_seed_that_backward_was_given():
    x = mg.variable([1, 2])
    y = x * 3
    y.backward([10, 0])
    np.sum(y).backward()
    assert boxes(mg.draw(y))["x"][-1].endswith("[30, 0]")


def test_a_gradient_is_zero_behind_stop_gradient():
    x, w = mg.variable(2), mg.variable(3)
    J = mg.stop_gradient(x) * w
    J.backward()
    (x * x).backward()
    assert "dx = 4" not in mg.draw(J).source


WITHOUT = """
import sys
sys.modules[sys.argv[1]] = None
import microgrid as mg
x = mg.variable(3.0, "x")
assert mg.explain(x * x)["dx"] == "2*x"
assert mg.gradcheck(lambda x: x * x, 3.0)
if sys.argv[1] == "pygraphviz":
    assert "digraph" in mg.draw(x * x, sys.argv[2]).source
mg.draw(x * x)
"""


@pytest.mark.parametrize("missing", ["graphviz", "pygraphviz"])
def test_only_draw_needs_graphviz_and_it_says_so(missing, tmp_path):
    command = [sys.executable, "-c", WITHOUT, missing, tmp_path / "graph.dot"]
    last = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert last.startswith(f"ImportError: mg.draw needs {missing}: pip install {missing}.")


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_on_an_arrow_along_a_row(name):
    h = mg.variable(0.5, "h")
    for t in range(9):
        h = (np.sin(h) if t != 4 else h * mg.constant(2, name)).named(f"h{t}")
    h.backward()
    diagram = mg.draw(h)
    assert type_on_a_slide(diagram) >= 14 and [name] in texts(diagram).values()
