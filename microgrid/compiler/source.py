"""Writing Python source: indentation, and names that are safe and unique."""

from __future__ import annotations

import builtins
import contextlib
import keyword
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any


class Source:
    """Lines of code, and the objects that they refer to by name."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {}
        self._taken = dict.fromkeys([*keyword.kwlist, *vars(builtins), *reserved], 1)
        self._bound: dict[int, str] = {}
        self._depth = 0

    def add(self, *lines: str) -> None:
        """Append lines at the current indentation."""
        self.lines += ["    " * self._depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Indent what is added meanwhile under `header`. An empty block is left out."""
        self.add(header)
        start = len(self.lines)
        self._depth += 1
        yield
        self._depth -= 1
        if len(self.lines) == start:
            self.lines.pop()

    def name(self, hint: str | None) -> str:
        """A new identifier that is like `hint`, which may be any text."""
        stem = re.sub(r"[^0-9A-Za-z]+", "_", hint or "").strip("_")[:40] or "t"
        name = stem = f"t{stem}" if stem[0].isdigit() else stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 1
        return name

    def bind(self, value: object, hint: str | None = None) -> str:
        """The name by which the code can refer to `value`."""
        if id(value) not in self._bound:
            name = self._bound[id(value)] = self.name(hint or type(value).__name__)
            self.scope[name] = value
        return self._bound[id(value)]

    def literal(self, value: object) -> str:
        """Code for `value`: written out if that is short and exact, and otherwise its name."""
        if type(value) is tuple:
            return f"({', '.join(map(self.literal, value))}{',' * (len(value) == 1)})"
        small = type(value) is int and value.bit_length() <= 64
        plain = small or type(value) in (bool, str, type(None), type(...))
        return repr(value) if plain else self.bind(value)

    def define(self, name: str) -> Callable[..., Any]:
        """Run the lines, and return the function `name` that they define."""
        exec(compile(str(self), "<microgrid program>", "exec"), self.scope)
        return self.scope.pop(name)  # left there, it would be in a cycle with its globals

    def __str__(self) -> str:
        return "\n".join(self.lines) + "\n"


def comment(text: str) -> str:
    """Any text as lines of a comment. No line break in it can end the comment early."""
    return textwrap.indent(textwrap.fill(" ".join(text.split()), 98), "# ") + "\n"
