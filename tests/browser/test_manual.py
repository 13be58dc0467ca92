"""The manual, opened as a file and from a server."""

import functools
import http.server
import subprocess
import sys
import threading
from pathlib import Path

import pytest

PHONE = 360, 700


@pytest.fixture(scope="session")
def site():
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "zensical", "build", "--clean"], cwd=root, check=True)
    return root / "site"


@pytest.fixture(params=["file", "server"])
def address(request, site):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield site.as_uri() if request.param == "file" else f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def search(page, query):
    """Type a query, and return a function that reads a property of parts of the search dialog."""
    page.find(".md-search__button").click()
    dialog = "[...document.body.children].find((part) => part.shadowRoot)?.shadowRoot"
    page.until(lambda: page.run(f"return {dialog}?.activeElement?.name == 'search'"))
    page.press(query)
    found = f"[...{dialog}.querySelectorAll(arguments[0])]"
    return functools.partial(page.run, f"return {found}.map((part) => part[arguments[1]])")


@pytest.mark.parametrize(
    ("query", "wanted"),
    [("mg.draw", "drawing"), ("backpropagation", "tutorial"), ("value_and_grad", "reference")],
)
def test_search(window, address, query, wanted):
    page = window.open(f"{address}/index.html")
    each = search(page, query)
    page.until(lambda: any(wanted in path for path in each("ol a", "pathname")[:5]))
    fetched = page.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert all(name.startswith(address) for name in fetched)


def test_search_does_not_mark_the_word_a(window, site):
    page = window.open((site / "index.html").as_uri())
    each = search(page, "draw a graph")
    page.until(lambda: "graph" in each("mark u", "textContent"))
    assert "a" not in each("mark u", "textContent")


@pytest.mark.parametrize("driver", ["chromium"], indirect=True)
def test_the_site_follows_dark_mode(window, site):
    for wanted, scheme in ("dark", "slate"), ("light", "default"):
        features = [{"name": "prefers-color-scheme", "value": wanted}]
        window.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        page = window.open((site / "index.html").as_uri())
        assert page.each("body", "part.dataset.mdColorScheme") == [scheme]


def test_the_search_box_stays_in_view(window, site):
    page = window.open((site / "drawing.html").as_uri())
    page.run("scrollTo(0, 3000)")
    assert page.run("return scrollY") > 1000
    assert 0 <= page.each(".md-search__button", "part.getBoundingClientRect().top")[0] < 50


def test_the_front_picture_can_be_read_on_a_phone(window, site):
    page = window.open((site / "index.html").as_uri(), PHONE)
    scale = page.each("article img", "part.getBoundingClientRect().width / part.naturalWidth")[0]
    assert 16 * scale >= 12  # pixels of type
    assert page.run("return document.documentElement.scrollWidth") <= PHONE[0]


def test_the_tutorial_has_the_page_in_it(window, site):
    page = window.open((site / "tutorial.html").as_uri())
    page.driver.switch_to.frame(page.find("article iframe"))
    assert "Descend" in page.each("button")
    page.driver.switch_to.default_content()
