"""A real Chromium, and pages in it that may neither fetch anything nor log an error."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import microgrid as mg


@pytest.fixture(scope="session")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM") or "chromium")
    if program is None:
        pytest.fail("These tests need Chromium: put chromium on PATH, or name it in CHROMIUM.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    """Draw a node's page and open the file. Keywords other than `detail` set up the window."""
    path = tmp_path / "lesson.html"
    requests, complaints, pages = [], [], []

    def visit(node, detail="named", **window):
        mg.draw(node, path, detail=detail)
        page = browser.new_page(offline=True, **window)
        pages.append(page)
        page.set_default_timeout(10_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert set(requests) == {path.as_uri()}
    assert complaints == []
