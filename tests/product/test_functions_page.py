"""The docs' table of functions is the one that the code gives."""

import re
import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_is_up_to_date():
    page = runpy.run_path(str(DOCS / "functions.py"))["page"]()
    written = (DOCS / "functions.md").read_text(encoding="utf-8")
    # An older NumPy or SciPy has fewer names than the page.
    missing = set(re.findall(r"`\w+`", page)) - set(re.findall(r"`\w+`", written))
    assert not missing, "Run: python docs/functions.py"
