"""The step-through page, used as a person would use it."""

import numpy as np
import pytest

import microgrid as mg

FORWARD, BACKWARD = 7, 5  # the lesson's steps


def lesson(backward=True):
    w, b = mg.variable(0.5), mg.variable(0)
    x, y = mg.constant(2), mg.constant(1)
    z = w * x + b
    a = mg.sigmoid(z)
    L = -(y * mg.log(a) + (1 - y) * mg.log(1 - a))
    if backward:
        L.backward()
    return L


def press(page, key, times=1):
    for _ in range(times):
        page.keyboard.press(key)


def said(page):
    return page.inner_text("[aria-live=polite]")


def lit(page):
    return set(page.eval_on_selector_all(".lit", "parts => parts.map(part => part.id)"))


def visible(page):
    return "\n".join(page.locator("svg text:visible").all_text_contents())


def test_keys_walk_forward_and_then_backward(visit):
    page = visit(lesson())
    assert lit(page) == {"step-0"}
    press(page, "ArrowRight", 4)
    assert lit(page) == {"step-4", "forward-0-4", "forward-1-4", "forward-2-4"}
    assert "z = 0.5·2 + 0 = 1" in said(page)
    press(page, "ArrowRight", 5)
    assert lit(page) == {"step-4", "backward-5-4"}
    assert "dz = a - y" in said(page) and "(-1.368)·0.1966 = -0.2689" in said(page)
    press(page, "End")
    press(page, "ArrowRight")
    assert f"Backward, step {BACKWARD} of {BACKWARD}" in said(page)
    press(page, "Home")
    press(page, "ArrowLeft")
    assert f"Forward, step 1 of {FORWARD}" in said(page)


def test_buttons_and_the_slider(visit):
    page = visit(lesson())
    for name, box in [("Next", 1), ("End", 0), ("Back", 1), ("Start", 0)]:
        page.get_by_role("button", name=name).click()
        assert f"step-{box}" in lit(page)
    assert page.get_by_role("button", name="Back").is_disabled()
    page.get_by_role("slider").fill("5")
    press(page, "ArrowRight")
    assert "Forward, step 7" in said(page)


def test_numbers_show_only_once_reached(visit):
    page = visit(lesson())
    for steps, number in [(5, "0.7311"), (4, "-0.2689")]:
        press(page, "ArrowRight", steps - 1)
        assert number not in visible(page)
        press(page, "ArrowRight")
        assert number in visible(page)
    press(page, "Home")
    assert "0.7311" not in visible(page) and "-0.2689" not in visible(page)


def test_before_backward_it_ends_at_the_output(visit):
    page = visit(lesson(backward=False))
    press(page, "End")
    assert f"Forward, step {FORWARD} of {FORWARD}" in said(page)


def test_every_box_and_arrow_of_an_array_graph_has_its_turn(visit):
    cost = mg.logistic.cost(mg.variable(np.ones((2, 1))), mg.variable(0), np.eye(2, 8), [[1] * 8])
    cost.backward()
    page, seen = visit(cost, detail="ops"), set()
    for _ in range(int(page.get_by_role("slider").get_attribute("max")) + 1):
        seen |= lit(page)
        press(page, "ArrowRight")
    parts = page.eval_on_selector_all(".node, .edge", "parts => parts.map(part => part.id)")
    assert seen == set(parts) and any(part.startswith("backward") for part in seen)


@pytest.mark.parametrize("length", [30, 1000])
def test_a_phone_scrolls_to_the_step(visit, length):
    h = mg.variable(0.5)
    for _ in range(length):
        h = np.tanh(h)
    h.backward()
    page = visit(h, viewport={"width": 360, "height": 700})
    for key, times in [("ArrowRight", 35), ("End", 1)]:
        press(page, key, times)
        for part in (".node.lit", "#next", "h2"):
            box = page.locator(part).bounding_box()
            assert 0 <= box["x"] <= 360 - box["width"] and 0 <= box["y"] <= 700 - box["height"]
    assert ("folded" in page.inner_text("header")) == (length == 1000)


def test_it_follows_the_colour_scheme(visit):
    for scheme, ground in [("light", "rgb(255, 255, 255)"), ("dark", "rgb(18, 18, 18)")]:
        page = visit(lesson(), color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == ground


def test_names_stay_text(visit):
    names = ["<b>", 'a"b', "x|y", "{}", "\\N", "</script>", "<!--", "$_%", "θ₁", "${1+1}"]
    total = sum(mg.variable(1, name=name) for name in names)
    total.backward()
    page = visit(total)
    assert set(names) <= set(visible(page).split("\n"))
    for name in names:
        assert page.inner_text("dd") == f"{name} = 1"
        press(page, "ArrowRight")
    press(page, "End")
    assert page.inner_text("dd").startswith("d<b> = ")
    assert (page.locator("b").count(), page.locator("script").count()) == (0, 2)
