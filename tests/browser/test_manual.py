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
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return folder


@pytest.fixture(params=["file", "server"])
def address(request, site):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield site.as_uri() if request.param == "file" else f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_search(window, address):
    page = window.open(f"{address}/index.html")
    box = page.find("[name=query]")
    queries = ("mg.draw", "drawing"), ("backpropagation", "tutorial"), ("memmap: dask", "scale")
    for query, wanted in queries:
        box.clear()
        box.send_keys(query)
        first = functools.partial(page.each, ".md-search-result__item > a", "part.pathname")
        page.until(lambda: any(wanted in path for path in first()[:3]))  # noqa: B023
    fetched = page.run("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert all(each.startswith(address) for each in fetched)


def test_the_search_box_stays_in_view(window, site):
    page = window.open((site / "drawing.html").as_uri())
    page.run("scrollTo(0, 3000)")
    assert page.run("return scrollY") > 1000
    assert 0 <= page.each("[name=query]", "part.getBoundingClientRect().top")[0] < 50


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
