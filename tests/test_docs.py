"""Every Python block in the README and the docs, and every example, runs as a user would run it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


def python_in(page):
    """The page with all but its Python blanked, so that a traceback gives the page's own lines."""
    lines, indent = [], None
    for line in page.splitlines():
        if fence := re.match(r"( *)```+ *(\w*)", line):
            indent = len(fence[1]) if fence[2] in ("python", "py") else None
        lines.append("" if fence or indent is None else line[indent:])
    return "\n".join(lines)


def run(script, folder):
    command = [sys.executable, "-W", "error::RuntimeWarning", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def test_blocks_are_found_at_their_own_lines():
    page = "text\n```python\na = 1\n```\n```sh\nmake\n```\n- item\n  ```py\n  b = a\n  ```"
    found = dict(enumerate(python_in(page).split("\n"), start=1))
    assert {number: line for number, line in found.items() if line} == {3: "a = 1", 10: "b = a"}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", re.sub(r"(?s)```.*?```", "", text)):
        assert (page.parent / link).exists(), f"{page.name} links to {link}"
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(python_in(text), encoding="utf-8")
    run(script, tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, tmp_path):
    run(example, tmp_path)
