"""How numbers, and operations that are not algebra, are written: as text, as code and as LaTeX."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..graph.operation import Operation
from ..ops.custom import Custom
from ..ops.indexing import ARRAY
from .algebra import ATOM, COMPARISON, MATMUL, POWER, Expression, Style, latex_text, write

Spelling = Callable[[Style], str]
LONGEST_LITERAL = 60  # characters. A longer array is shown by its shape, and is whole in code
_SIGNS = {
    "less": ("<", r"\lt"),
    "less_equal": ("<=", r"\le"),
    "greater": (">", r"\gt"),
    "greater_equal": (">=", r"\ge"),
    "equal": ("==", "="),
    "not_equal": ("!=", r"\ne"),
    "bitwise_and": ("&", r"\land"),
    "bitwise_or": ("|", r"\lor"),
}
# NumPy writes entries only with statements, and a formula is an expression.
_SCATTER = "(lambda t, k, v: np.add.at(t, k, v) or t)(np.zeros({shape}), np.s_[{key}], {0})"
_ASSIGN = "(lambda t, k, v: t.__setitem__(k, v) or t)(np.array({0}), np.s_[{key}], {1})"


def source(value: Any) -> str:
    """Code for a plain value or a setting."""
    if isinstance(value, np.ndarray) and value.ndim:
        if not value.size:
            return f"np.zeros({value.shape}, {value.dtype.name!r})"
        return f"np.array({source(value.tolist())})"
    if isinstance(value, np.ndarray | np.generic):
        return source(value.item())
    if isinstance(value, list):
        return f"[{', '.join(map(source, value))}]"
    if isinstance(value, float) and not np.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    return repr(value.name if isinstance(value, np.dtype) else value)


def literal(value: Any) -> Spelling:
    """Numbers that have no name."""

    def spell(style: Style) -> str:
        if style == "code":
            return source(value)
        text = source(value) if np.size(value) <= LONGEST_LITERAL else None
        if text is None or len(text) > LONGEST_LITERAL:
            text = f"<{'×'.join(map(str, np.shape(value)))} array>"
        return latex_text(text) if style == "latex" else text

    return spell


def call(name: str, operands: Sequence[Expression], *after: str, before: str = "") -> Spelling:
    """A call of the function that the code `name` gives."""

    def spell(style: Style) -> str:
        plain = latex_text if style == "latex" else str
        parts = [*map(plain, filter(None, [before])), *(write(each, style) for each in operands)]
        inside = ", ".join([*parts, *map(plain, after)])
        if style == "latex":
            return rf"{latex_text(name.rpartition('.')[2])}\left({inside}\right)"
        if style == "code" and name.startswith("scipy."):
            return f"__import__('scipy.special'){name.removeprefix('scipy')}({inside})"
        return f"{name.rpartition('.')[2] if style == 'brief' else name}({inside})"

    return spell


def notation(
    op: Operation, operands: Sequence[Expression], settings: dict[str, Any], ndim: int
) -> tuple[Spelling, int] | None:
    """The spelling of an operation with a syntax of its own, and how tightly that binds."""
    x, y = operands[0], operands[-1]

    def infix(code: str, latex: str) -> Spelling:
        return lambda style: (latex if style == "latex" else code).join(
            write(each, style, POWER) for each in operands
        )

    def key(arrays: Sequence[Expression], style: Style) -> str:
        rest = (write(each, style) for each in arrays)
        parts = [next(rest) if part == ARRAY else _index(part) for part in settings["key"]]
        return ", ".join(parts) or "()"

    def entries(template: str, count: int) -> Spelling:
        def spell(style: Style) -> str:
            at = key(operands[count:], "code" if style == "code" else "text")
            if style != "code":
                return call(op.name, operands[:count], f"at=[{at}]")(style)
            written = (write(each, style) for each in operands[:count])
            return template.format(*written, key=at, shape=settings.get("shape"))

        return spell

    def power(style: Style) -> str:
        if style == "latex":
            return f"{{{write(x, style, ATOM)}}}^{{{write(y, style)}}}"
        return f"{write(x, style, ATOM)}**{write(y, style, ATOM)}"

    def transpose(style: Style) -> str:
        base = write(x, style, ATOM)
        return rf"{{{base}}}^\top" if style == "latex" else f"{base}.T"

    def joined(style: Style) -> str:
        pieces = ", ".join(write(each, style) for each in operands)
        name = latex_text(op.name) if style == "latex" else f"np.{op.name}"
        return f"{name}([{pieces}], {settings['axis']})"

    match "" if isinstance(op, Custom) else op.name:
        case name if name in _SIGNS:
            return infix(*(f" {sign} " for sign in _SIGNS[name])), COMPARISON
        case "matmul":
            return infix(" @ ", r" \, "), MATMUL
        case "power":
            return power, POWER
        case "transpose" if settings["axes"] == tuple(range(ndim))[::-1]:
            return transpose, ATOM
        case "getitem":
            return lambda style: f"{write(x, style, ATOM)}[{key(operands[1:], style)}]", ATOM
        case "scatter":
            return entries(_SCATTER, 1), ATOM
        case "setitem":
            return entries(_ASSIGN, 2), ATOM
        case "stack" | "concatenate":
            return joined, ATOM
        case "reshape" | "broadcast_to":
            return call(f"np.{op.name}", operands, source(settings["shape"])), ATOM
    return None


def _index(part: Any) -> str:
    if not isinstance(part, slice):
        return "..." if part is Ellipsis else repr(part)
    ends = ("" if end is None else str(end) for end in (part.start, part.stop, part.step))
    return ":".join(ends).removesuffix(":")


def public_call(
    op: Operation,
    operands: Sequence[Expression],
    settings: dict[str, Any],
    values: Sequence[Any],
    result: Any,
) -> Spelling | None:
    """A call of the public function of this name, if one turns `values` into `result`."""
    modules = {"np": "numpy", "np.linalg": "numpy.linalg", "mg": "microgrid"}
    name = op.forward.__name__ if isinstance(op.forward, np.ufunc) else op.name
    brief = {key: value for key, value in settings.items() if value is not False}
    if type(axes := brief.get("axis")) is tuple:
        brief["axis"] = axes[0] if len(axes) == 1 else axes
        if len(axes) == np.ndim(values[0]):
            brief = {key: value for key, value in brief.items() if key != "axis"}
    # Each way is a leading setting, as in einsum, and the rest by keyword.
    ways: list[tuple[list[Any], dict[str, Any]]] = [([], brief), ([], settings)]
    ways += [([value], {}) for value in settings.values() if isinstance(value, str)]
    for prefix, module in (modules | {"scipy.special": "scipy.special"}).items():
        function = getattr(sys.modules.get(module), name, None)
        if isinstance(op, Custom) or function is None:
            continue
        if prefix == "scipy.special" and not isinstance(function, np.ufunc):
            continue
        for first, keywords in ways:
            with contextlib.suppress(TypeError, ValueError, IndexError, AttributeError):
                if function is op.forward or _equal(function(*first, *values, **keywords), result):
                    keywords = settings if function is op.forward else keywords
                    after = [f"{key}={source(value)}" for key, value in keywords.items()]
                    before = "".join(map(source, first))
                    return call(f"{prefix}.{name}", operands, *after, before=before)
    return None


def _equal(x: Any, y: Any) -> bool:
    return np.shape(x) == np.shape(y) and np.allclose(x, y, rtol=1e-6, atol=0, equal_nan=True)
