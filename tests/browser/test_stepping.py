"""The step-through page, used as a person would use it."""

from pathlib import Path

import numpy as np
import pytest
from selenium.webdriver import Keys
from show import models

import microgrid as mg
from microgrid.show.outline import Outline

FORWARD, BACKWARD = 7, 5  # the lesson's steps
DESKTOP, PHONE, SIDEWAYS = (1280, 720), (320, 568), (844, 340)


def lesson(w=0.5, b=0, x=2, y=1, backward=True):
    w, b = mg.variable(w), mg.variable(b)
    x, y = mg.constant(x), mg.constant(y)
    z = w * x + b
    a = mg.sigmoid(z)
    L = -(y * mg.log(a) + (1 - y) * mg.log(1 - a))
    if backward:
        L.backward()
    return L


def said(page):
    return page.find("[aria-live=polite]").text


def trouble(page):
    return page.find("[role=alert]").text


def lit(page):
    return set(page.each(".lit", "part.id"))


def visible(page):
    return page.each(
        "svg text", "getComputedStyle(part).visibility == 'visible' && part.textContent"
    )


def test_keys_walk_forward_and_then_backward(visit):
    page = visit(lesson())
    assert lit(page) == {"step-0"}
    page.press(Keys.RIGHT, 4)
    assert lit(page) == {"step-4", "forward-0-4", "forward-1-4", "forward-2-4"}
    assert "z = 0.5·2 + 0 = 1" in said(page)
    page.press(Keys.SPACE, 5)
    assert lit(page) == {"step-4", "backward-5-4"}
    assert "dz = a - y" in said(page) and "(-1.368)·0.1966 = -0.2689" in said(page)
    page.press(Keys.END + Keys.RIGHT)
    assert f"Backward, step {BACKWARD} of {BACKWARD}" in said(page)
    page.press(Keys.HOME + Keys.LEFT)
    assert f"Forward, step 1 of {FORWARD}" in said(page)


def test_buttons_and_the_slider(visit):
    page = visit(lesson())
    for name, box in [("Next", 1), ("End", 0), ("Back", 1), ("Start", 0)]:
        page.click(name)
        assert f"step-{box}" in lit(page)
    assert page.find("#back").get_attribute("aria-disabled") == "true"
    page.press(Keys.SPACE, 2)  # which does not also press the button that has the focus
    assert "Forward, step 3" in said(page)
    page.find("nav input").click()
    assert "Forward, step 6" in said(page) or "Forward, step 7" in said(page)


def test_a_reload_keeps_the_step_and_the_fields(visit):
    page = visit(lesson())
    page.press(Keys.RIGHT, 4)
    page.type("x", "-3.50")
    page.type("learning rate", 2)
    page.click("Descend")
    page.type("y", "0,")
    typed = page.each("form input", "part.value")
    page.driver.refresh()
    assert "Forward, step 5" in said(page) and page.each("form input", "part.value") == typed
    assert typed[2:] == ["-3.50", "0,", "2"] and trouble(page).startswith("y is not a number")
    page.type("y", 1)
    dz = 1 / (1 + np.exp(1.75)) - 1
    assert_agrees(page, lesson(w=0.5 + 7 * dz, b=-2 * dz, x=-3.5))


def test_a_reload_drops_the_fields_of_a_graph_that_was_drawn_over(visit, tmp_path):
    page = visit(lesson())
    page.type("x", 7)
    mg.draw(lesson(x=3), tmp_path / "lesson.html")
    page.driver.refresh()
    assert_agrees(page, lesson(x=3))


def test_numbers_show_only_once_reached(visit):
    page = visit(lesson())
    for steps, line in [(5, "0.7311"), (4, "dz = a - y = -0.2689")]:
        page.press(Keys.RIGHT, steps - 1)
        assert line not in visible(page)
        page.press(Keys.RIGHT)
        assert line in visible(page)
    page.press(Keys.HOME)
    assert "0.7311" not in visible(page)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("start", "step"), [(-1, 1), (0, 4)], ids=["value", "derivative"])
def test_the_nan_band_waits_for_its_step(visit, start, step):
    x = mg.variable(start)
    r = np.sqrt(x)
    J = 2 * r
    J.backward()
    page, shown = visit(J), []
    for _ in range(6):
        shown.append(any(line and "Began here" in line for line in visible(page)))
        page.press(Keys.RIGHT)
    assert shown == [when >= step for when in range(6)]


def test_before_backward_it_ends_at_the_output(visit):
    page = visit(lesson(backward=False))
    page.press(Keys.END)
    assert f"Forward, step {FORWARD} of {FORWARD}" in said(page)
    assert "Descend" not in page.each("button")


def assert_agrees(page, node):
    """Every box shows Python's value and gradient, to the four digits that it has."""
    for at, step in enumerate(Outline(node).steps):
        for colour, wanted in [("#1558c0", step.value), ("#c5221f", step.grad)]:
            lines = page.each(f"#step-{at} text[fill='{colour}']")
            if wanted is not None:
                shown = float(lines[-1].split()[-1])
                assert shown == pytest.approx(wanted, rel=6e-4, abs=0, nan_ok=True), step.name


def test_typed_numbers_agree_with_python_even_where_the_sigmoid_saturates(visit):
    page = visit(lesson())
    for x, y in [(-3, 1), (1.5, 0), (0.25, 0.5), (80, 0), (80, 1), (-1600, 1), (1600, 0)]:
        page.type("x", x)
        page.type("y", y)
        assert_agrees(page, lesson(x=x, y=y))
    page.click("End")
    page.press(Keys.LEFT, 2)
    assert said(page).endswith("Gradient\ndz = 1")  # and not inf·0


def tangle(p, q):
    p, q = mg.variable(p), mg.variable(q)
    y = mg.constant(1)
    a = 1 / (1 + np.exp(-p))
    miss = y - a  # a stable form takes this y for the 1 of 1 - a
    r = np.maximum(p, q) ** 2 + mg.relu(q) * np.tanh(p) + abs(q) / np.sqrt(1 + p * p)
    s = mg.softplus(q) + np.exp(p) / (np.exp(p) + np.exp(q)) + np.arctan(p) + 2**q
    J = miss**2 + r * np.sin(s)
    return J


def test_other_operations_follow_too(visit):
    J = tangle(0.3, 0.7)
    J.backward()
    page = visit(J)
    for p, q in [(1.2, -0.4), (-2, 3)]:
        page.type("p", p)
        page.type("q", q)
        J = tangle(p, q)
        J.backward()
        assert_agrees(page, J)
    page.type("y", 0)
    assert f"{-1 / (1 + np.exp(2)):.4g}" in page.each("svg text")


def test_descend_takes_one_step_and_reset_undoes_it(visit):
    page = visit(lesson())
    page.type("learning rate", 0.5)
    page.click("Descend")
    dz = 1 / (1 + np.exp(-1)) - 1
    assert_agrees(page, lesson(w=0.5 - 0.5 * 2 * dz, b=-0.5 * dz))
    page.click("Reset")
    assert_agrees(page, lesson())


def test_descend_shows_the_loss_beside_its_button(visit):
    page = visit(lesson())
    assert not page.find("output").text  # until its step, or an edit
    page.click("Descend")
    assert page.find("button + output").text == "L = 0.3133 → 0.2788"


def overflowing(page):
    """The fields that cut their text, and the numbers that spill from their boxes."""
    cut = page.each("form input", "part.scrollWidth > part.clientWidth && part.value")
    outer = "part.closest('.node').querySelector('path, polygon').getBBox().width"
    spills = f"part.getBBox().width > {outer} && part.textContent"
    return list(filter(None, cut + page.each(".node text[text-anchor=middle]", spills)))


@pytest.mark.parametrize("size", [DESKTOP, PHONE])
def test_long_numbers_fit_and_descend_stays_where_it_is(visit, size):
    w = mg.variable(1)
    u = 3 * w
    J = u * u
    J.backward()
    page = visit(J, size)
    page.type("learning rate", 0.06)
    button = page.find("button:has(+ output)")
    place = button.rect
    for _ in range(9):
        button.click()
        assert not overflowing(page) and button.rect == place
    assert page.field("w").get_property("value") == "-1.34218e-10"  # (1 - 0.06·18)⁹
    assert page.is_inside("output", "body")


def test_descend_refuses_a_step_that_would_lose_the_numbers(visit):
    page = visit(lesson(x=20, y=0))
    for rate, sentence in [("", "learning rate is empty."), (1e308, "Descend would make w -inf.")]:
        page.type("learning rate", rate)
        page.click("Descend")
        assert trouble(page).startswith(sentence)
        assert_agrees(page, lesson(x=20, y=0))


def test_a_field_takes_a_number_in_any_usual_form(visit):
    page = visit(lesson())
    for text, x in [("+3", 3), (".5", 0.5), ("4.", 4), ("-2E-1", -0.2), ("−1.5", -1.5), ("007", 7)]:
        page.type("x", text)
        assert not trouble(page)
        assert_agrees(page, lesson(x=x))


def test_bad_input_gets_a_sentence_and_leaves_no_older_number(visit):
    page = visit(lesson())
    page.press(Keys.RIGHT, 4)
    texts = {"": "is empty", "0,7": "is not a number. Use a point", "1e999": "is too large"}
    texts |= dict.fromkeys(["abc", "-", "1e", "1.2.3", "0x10", "1/2", "<b>"], "is not a number.")
    for text, complaint in texts.items():
        page.type("x", text)
        assert trouble(page).startswith(f"x {complaint}")
        assert page.each("[aria-invalid=true]", "part.value") == [text]
        assert said(page).endswith(" = ?")
        assert set(page.each(".node text[fill='#1558c0']")) == {"?"}
    page.type("b", "")
    page.click("Descend")
    assert "b is empty" in trouble(page) and "x is not" in trouble(page)
    assert page.field("w").get_property("value") == "0.5"
    page.click("Reset")
    assert not trouble(page) and not page.each("[aria-invalid=true]")
    assert_agrees(page, lesson())


def test_an_overflow_names_the_field_and_the_step(visit):
    page = visit(lesson())
    page.type("w", "1e308")
    assert trouble(page).startswith("With w = 1e308, inf began at z = w·x + b.")
    page.type("w", 400)
    page.type("y", 0)
    assert "inf began at da = " in trouble(page) and "a stable form goes around" in trouble(page)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_after_an_edit_it_says_where_a_nan_began(visit):
    x = mg.variable(-1)
    r = np.sqrt(x)
    J = 2 * r
    J.backward()
    page = visit(J)
    page.press(Keys.END)
    for text, sentence, boxes in [
        (-4, "With x = -4, NaN began at r = sqrt(x).", ["step-1"]),
        (0, "With x = 0, inf began at dx = dr·∂r/∂x", ["step-0"]),
        (4, "", []),
    ]:
        page.type("x", text)
        assert trouble(page).startswith(sentence) and bool(trouble(page)) == bool(sentence)
        assert page.each(".origin", "part.id") == boxes
        assert not any(line and "Began here" in line for line in visible(page))


def test_a_page_with_no_fields_says_why(visit):
    x = mg.variable(2)
    J = x * x if x.value > 0 else -x
    page = visit(J)
    assert "a value that comes of x before it made J" in page.find("header").text
    assert not page.each("form input, form button")


def test_a_field_keeps_the_keys_that_move_its_cursor(visit):
    page = visit(lesson())
    page.type("x", "15")
    page.press(Keys.LEFT + "." + Keys.HOME + "-" + Keys.RIGHT + Keys.END)
    assert_agrees(page, lesson(x=-1.5))
    page.type("x", "-")
    page.press(Keys.RIGHT)
    assert lit(page) == {"step-0"}


def test_keys_step_again_after_the_form_is_used(visit):
    page = visit(lesson())
    for first in (Keys.SPACE, Keys.RIGHT, Keys.ENTER + Keys.RIGHT, Keys.ESCAPE + Keys.RIGHT):
        page.type("x", 3)
        page.press(first + Keys.RIGHT + Keys.LEFT)
        assert lit(page) == {"step-1"} and page.field("x").get_property("value") == "3"
        page.press(Keys.HOME)
    for button in ("Descend", "Reset"):
        page.click(button)
        values = page.each("form input", "part.value")
        page.press(Keys.SPACE * 2 + Keys.LEFT)
        assert lit(page) == {"step-1"} and page.each("form input", "part.value") == values
        page.press(Keys.HOME)
    page.find("button:has(+ output)").send_keys(Keys.ENTER)  # which still presses it
    assert "→" in page.find("output").text


def vectorised(n_x=3, m=4):
    def cost(w, b, X, Y):
        Z = w.T @ X + b
        A = mg.sigmoid(Z)
        J = -np.mean(Y * np.log(A) + (1 - Y) * np.log(1 - A))
        return J

    random = np.random.default_rng(0)
    w, X = random.normal(size=(n_x, 1)), random.normal(size=(n_x, m))
    return mg.trace(cost, w, 0.1, X, random.integers(0, 2, (1, m)), argnums=(0, 1))


@pytest.mark.parametrize(
    ("shape", "size"), [((3, 4), PHONE), ((3, 4), SIDEWAYS), ((8, 8), DESKTOP)]
)
def test_a_class_can_work_out_a_product_from_what_is_on_show(visit, shape, size):
    def matrices():
        assert page.is_inside("figure", "section")
        rows = "[...row.cells].map((cell) => Number(cell.textContent))"
        entries = page.each("table", f"[...part.rows].map((row) => {rows})")
        names = page.each("figcaption", "part.firstChild.textContent")
        return dict(zip(names, map(np.array, entries), strict=True))

    page = visit(vectorised(*shape), size)
    page.press(Keys.RIGHT, 4)
    shown = matrices()
    assert "b = 0.1" in page.each("figure") and shown["X"].shape == shape
    assert shown["w.T"] @ shown["X"] + 0.1 == pytest.approx(shown["Z"], abs=3e-3)
    page.press(Keys.END)
    shown = matrices()
    assert shown["X"] @ shown["dZ.T"] == pytest.approx(shown["dw"], abs=1e-3)


@pytest.mark.parametrize(("build", "detail"), [(models.logistic, "ops"), (models.rnn, "named")])
def test_every_box_and_arrow_of_an_array_graph_has_its_turn(visit, build, detail):
    page, seen = visit(build(), detail=detail), set()
    for _ in range(int(page.find("nav input").get_attribute("max")) + 1):
        seen |= lit(page)
        page.press(Keys.RIGHT)
    assert seen == set(page.each(".node, .edge", "part.id"))
    assert any(part.startswith("backward") for part in seen) and not page.each("form input")


def assert_each_step_can_be_read(page):
    """The lit box is whole, and it and the panel have type of at least 11 pixels."""
    pixels = "parseFloat(getComputedStyle(part).fontSize) * (part.getScreenCTM?.().a ?? 1)"
    for _ in range(int(page.find("nav input").get_attribute("max")) + 1):
        assert min(page.each(".node.lit text, dt, dd, td", pixels)) >= 11
        assert page.is_inside(".node.lit text", "main") and page.is_inside("nav button", "body")
        assert page.is_inside("h2, dd:last-child", "section")
        page.press(Keys.RIGHT)


@pytest.mark.parametrize("size", [PHONE, SIDEWAYS])
@pytest.mark.parametrize("build", [lesson, vectorised, models.batchnorm])
def test_each_step_can_be_read_on_a_phone(visit, build, size):
    assert_each_step_can_be_read(visit(build(), size))


@pytest.mark.parametrize("size", [DESKTOP, PHONE, SIDEWAYS])
def test_each_step_can_be_read_in_the_tutorials_frame(window, tmp_path, size):
    """The frame has the manual's own style, and the width of its column of text."""
    mg.draw(lesson(), tmp_path / "lesson.html")
    style = (Path(__file__).parents[2] / "docs/style.css").read_text("utf-8")
    column = "<body class=md-typeset style='margin: 0 16px; max-width: 688px'>"
    text = f"<!DOCTYPE html><style>{style}</style>{column}<iframe src=lesson.html></iframe>"
    (tmp_path / "tutorial.html").write_text(text, "utf-8")
    page = window.open((tmp_path / "tutorial.html").as_uri(), size)
    page.driver.switch_to.frame(page.find("iframe"))
    page.click("Descend")
    assert_each_step_can_be_read(page)
    assert "Backward, step 5" in said(page)


def test_a_large_window_shows_the_sources_of_each_step(visit):
    page = visit(lesson())
    for _ in range(FORWARD + BACKWARD):
        boxes = {part if "step" in part else f"step-{part.split('-')[1]}" for part in lit(page)}
        assert page.is_inside(", ".join(f"#{box}" for box in boxes), "main")
        page.press(Keys.RIGHT)


def test_a_folded_graph_says_so(visit):
    h = mg.variable(0.5)
    for _ in range(1000):
        h = np.tanh(h)
    h.backward()
    assert "folded" in visit(h, PHONE).find("header").text


def test_without_numbers_it_gives_formulas(visit):
    page = visit(lesson(), numbers=False)
    page.press(Keys.RIGHT, 9)
    assert said(page).endswith("dz = a - y") and "0.2689" not in page.driver.page_source


def test_it_works_inside_a_notebook_and_leaves_that_where_it_is(window, tmp_path):
    frame = mg.draw(lesson()).page._repr_html_()
    notebook = tmp_path / "notebook.html"
    notebook.write_text(f"<meta charset=utf-8><p style='height: 200vh'></p>{frame}", "utf-8")
    page = window.open(notebook.as_uri())
    assert page.run("return scrollY") == 0
    page.driver.switch_to.frame(page.find("iframe"))
    page.run("document.querySelector('#next').click()")
    assert lit(page) == {"step-1"}
    page.driver.switch_to.default_content()


def test_names_stay_text(visit):
    names = ["<b>", 'a"b', "x|y", "{}", "\\N", "</script>", "<!--", "$_%", "θ₁", "${1+1}", "$&"]
    total = sum(mg.variable(1, name=name) for name in names)
    total.backward()
    page = visit(total)
    assert set(names) <= set(visible(page)) and page.each("label")[:-1] == names
    for name in names:
        assert page.find("dd").text == f"{name} = 1"
        page.press(Keys.RIGHT)
    page.press(Keys.END)
    assert page.find("dd").text.startswith("d<b> = ")
    assert (len(page.each("b")), len(page.each("script"))) == (0, 2)


def test_it_follows_the_colour_scheme(visit, driver):
    if driver.name == "firefox":
        pytest.skip("Firefox cannot be told to change its scheme while it runs.")
    page = visit(lesson())
    for scheme, ground in [("dark", "rgb(18, 18, 18)"), ("light", "rgb(255, 255, 255)")]:
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        assert page.run("return getComputedStyle(document.body).backgroundColor") == ground
