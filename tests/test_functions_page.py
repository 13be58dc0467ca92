"""The docs' table of functions is the one that the code gives."""

import runpy
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def test_the_table_is_up_to_date():
    page = runpy.run_path(str(DOCS / "functions.py"))["page"]()
    written = (DOCS / "functions.md").read_text(encoding="utf-8")
    assert written == page, "Run: python docs/functions.py"
