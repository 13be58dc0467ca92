"""The step-through page, used as a person would use it."""

import numpy as np
import pytest
from selenium.webdriver import Keys
from show import models

import microgrid as mg
from microgrid.show.outline import Outline

FORWARD, BACKWARD = 7, 5  # the lesson's steps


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


def test_a_reload_keeps_the_step(visit):
    page = visit(lesson())
    page.press(Keys.RIGHT, 4)
    page.driver.refresh()
    assert "Forward, step 5" in said(page)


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


def test_a_field_keeps_its_own_keys_and_waits_for_a_number(visit):
    page = visit(lesson())
    page.type("x", "-")
    page.press(Keys.END + Keys.RIGHT)
    assert lit(page) == {"step-0"}
    assert_agrees(page, lesson())


def test_every_box_and_arrow_of_an_array_graph_has_its_turn(visit):
    page, seen = visit(models.logistic(), detail="ops"), set()
    for _ in range(int(page.find("nav input").get_attribute("max")) + 1):
        seen |= lit(page)
        page.press(Keys.RIGHT)
    assert seen == set(page.each(".node, .edge", "part.id"))
    assert any(part.startswith("backward") for part in seen) and not page.each("form input")


@pytest.mark.parametrize("phone", [False, True])
@pytest.mark.parametrize("build", [lesson, models.batchnorm])
def test_each_step_shows_its_inputs_its_heading_and_its_answer(visit, build, phone):
    page = visit(build(), phone=phone)
    for _ in range(int(page.find("nav input").get_attribute("max")) + 1):
        boxes = {part if "step" in part else f"step-{part.split('-')[1]}" for part in lit(page)}
        assert page.is_inside(", ".join(f"#{box}" for box in boxes), "main")
        assert page.is_inside("h2, dd:last-child", "section") and page.is_inside("#next", "body")
        page.press(Keys.RIGHT)


def test_a_folded_graph_says_so(visit):
    h = mg.variable(0.5)
    for _ in range(1000):
        h = np.tanh(h)
    h.backward()
    assert "folded" in visit(h, phone=True).find("header").text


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
