"""The README and the docs: code runs, quotations match the source, and links lead somewhere.

A page's Python blocks run in order as one script. A block with a `title` quotes that file instead,
a `text` block is output of the script, and an `sh` block holds make targets.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import microgrid as mg

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
BLOCK = re.compile(r"(?ms)^ *```(?P<kind>[^\n]*)\n(?P<body>.*?)^ *```$")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def read(path):
    return path.read_text(encoding="utf-8")


def python_in(text):
    """The page with all but its Python blanked, so that a traceback gives the page's own lines."""
    script = ""
    for block in BLOCK.finditer(text):
        if block["kind"] == "python":
            script += "\n" * (text.count("\n", 0, block.start("body")) - script.count("\n"))
            script += textwrap.dedent(block["body"])
    return script


def unindented(text):
    return re.sub(r"(?m)^ +", "", text)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", read(page)))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def run(script, folder, encoding="utf-8"):
    command = [sys.executable, "-W", "error::RuntimeWarning", script]
    options = {"env": os.environ | {"PYTHONIOENCODING": encoding}, "encoding": encoding}
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_blocks_are_found_at_their_own_lines():
    page = "text\n```python\na = 1\n```\n```sh\nmake\n```\n- item\n  ```python\n  b = a\n  ```"
    found = dict(enumerate(python_in(page).split("\n"), start=1))
    assert {number: line for number, line in found.items() if line} == {3: "a = 1", 10: "b = a"}


@each_page
def test_blocks(page, tmp_path):
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(python_in(read(page)), encoding="utf-8")
    output = run(script, tmp_path)
    for kind, body in BLOCK.findall(read(page)):
        if quoted := re.fullmatch(r'python title="(.*)"', kind):
            assert unindented(body) in unindented(read(ROOT / quoted[1]))
        elif kind == "text":
            assert body in output
        elif kind == "sh":
            targets = re.findall(r"(?m)^([\w-]+):", read(ROOT / "Makefile"))
            for line in body.splitlines():
                assert line.split()[:2] in [["make", target] for target in targets]
        else:
            assert kind == "python", f"Nothing checks a block of kind {kind!r}"


@each_page
def test_links(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", read(page)))
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w.-]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^(?:::: microgrid|\| `mg)\..*", read(ROOT / "docs/reference.md"))
    assert set(mg.__all__) <= set(re.findall(r"(?:microgrid|mg)\.(\w+)", "\n".join(listed)))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, tmp_path):
    run(example, tmp_path, "cp1252")  # what Python on Windows prints to a pipe or a file in
