"""Names, numbers and functions as a textbook sets them. All else of the user's stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

SIGNS = {"*": r"\cdot", "⊙": r"\odot", "@": r"\,", "&": r"\land", "|": r"\lor", "^": r"\oplus"}
SIGNS |= {"==": "=", "<": r"\lt", "<=": r"\le", ">": r"\gt", ">=": r"\ge", "!=": r"\ne"}
_ESCAPES = {"\\": r"\backslash ", "^": r"\hat{\ }", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}
_ESCAPES |= {each: "\\" + each for each in "{}$&#_%"}
_GREEK = re.compile(
    "alpha|beta|[Gg]amma|[Dd]elta|epsilon|zeta|eta|[Tt]heta|kappa|[Ll]ambda|mu|nu|xi|[Pp]i|rho"
    "|[Ss]igma|tau|[Pp]hi|chi|[Pp]si|[Oo]mega"
)
_SHORT_FOR = {"eps": "epsilon", **dict.fromkeys(("lam", "lambd", "lmbda", "lamb"), "lambda")}
# A stem, an accent and a subscript, as in `W1`, `x_hat`, `yhat_2`, `W_xh` or `h[3]`.
_NAME = re.compile(r"([A-Za-z]+?)(?:_?(hat|bar|tilde))?(?:(\d+)|_([A-Za-z0-9]*)|\[(\w+)\])?", re.A)
_FUNCTIONS = {"sqrt": r"\sqrt{%s}", "abs": r"\left|%s\right|", "absolute": r"\left|%s\right|"}
_OPERATORS = {name: "\\" + name for name in ("exp", "log", "sin", "cos", "tan", "tanh", "max")}
_OPERATORS |= {"sigmoid": r"\sigma", "maximum": r"\max", "minimum": r"\min"}


def latex_text(text: str) -> str:
    """Any text as LaTeX that shows it. Signs stand outside `\\text`, where renderers agree."""
    parts = re.findall(r"[\\^~<>{}$&#_%]|[^\\^~<>{}$&#_%]+", " ".join(text.splitlines()))
    return "".join(_ESCAPES.get(part) or rf"\text{{{part}}}" for part in parts)


def latex_name(name: str) -> str:
    """A letter or a Greek letter's name, with its accent and its subscript. Or else as text."""
    found = _NAME.fullmatch(name)
    stem = found and _SHORT_FOR.get(found[1], found[1])
    if not (found and stem and (len(stem) == 1 or _GREEK.fullmatch(stem))):
        return latex_text(name)
    text = stem if len(stem) == 1 else "\\" + stem
    text = rf"\{found[2]}{{{text}}}" if found[2] else text
    below = found[3] or found[4] or found[5]
    if not below:
        return text
    return f"{text}_{{{below if below.isdigit() or len(below) == 1 else latex_text(below)}}}"


def latex_number(text: str) -> str:
    """A number as Python prints it, with a power of ten for its exponent."""
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text).removeprefix(r"1 \times ")


def latex_indices(axis: int | tuple[int, ...] | None) -> str:
    """A subscript for the axes that a function runs along: i for axis 0, j for 1, and so on."""
    axes = np.ravel(() if axis is None else axis)
    indices = [chr(ord("i") + each) if each >= 0 else str(each) for each in axes]
    return f"_{{{','.join(indices)}}}" if indices else ""


def latex_call(name: str, subscript: str, arguments: str) -> str:
    """A function, with a subscript and arguments that are LaTeX already."""
    if name in _FUNCTIONS:
        return _FUNCTIONS[name] % arguments
    return rf"{_OPERATORS.get(name) or latex_text(name)}{subscript}\left({arguments}\right)"


def latex_aligned(rows: Iterable[str]) -> str:
    """Equations, one under another."""
    return "\\begin{aligned}\n" + " \\\\[4pt]\n".join(rows) + "\n\\end{aligned}"
