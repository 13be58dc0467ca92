"""`plain += node` works where nothing else can see the array, and raises where something can."""

import io
import pdb
import sys
import textwrap

import numpy as np
import pytest

import microgrid as mg

# Each adds x to `total` once. x has one row.
SPELLINGS = {
    "plain": "total += x",
    "conditional": "total += x if x.ndim else -x",
    "other branch": "total += -x if not x.ndim else x",
    "or": "total += None or x",
    "one-line for": "for row in [x]: total += row",
    "one-line if": "if x.ndim: total += x",
    "after a semicolon": "y = x; total += y",
    "before a semicolon": "total += x; y = total",
    "in a loop": "for row in [x]:\n    total += row if x.ndim else 0",
    "comprehension": "total += sum([row for row in [x] if row.ndim])",
    "subtracted": "total -= -x",
    "in a handler": "try:\n    1 / 0\nexcept ZeroDivisionError:\n    total += x",
    "in a with": "with np.errstate():\n    total += x",
    "long branch": f"total += {' + '.join(['x'] * 200)} if not x.ndim else x",
    "many variables": "".join(f"v{at} = " for at in range(300)) + "0\ntotal += x",
    "closed over": "read = lambda: total\ntotal += x",
    "nonlocal": "def add():\n    nonlocal total\n    total += x\nadd()",
    "after locals": "locals()\ntotal += x",
}
STARTS = {
    "local": "total = np.zeros((1, 2))",
    "copied parameter": "given = given.copy()",
    "once shared": "total = other = np.zeros((1, 2))\nlocals()\ndel other",
}
HOLDERS = {
    "name": "total = other = np.zeros((1, 2))",
    "list": "total = np.zeros((1, 2))\nother = [total]",
    "view of it": "total = np.zeros((1, 2))\nother = total[0]",
    "its base": "other = np.zeros(2)\ntotal = other[None]",
    "caller": "given = given",
    "caller, renamed": "total = given\ndel given",
}


def follow(frame, event, argument):
    """A tracer that reads the variables at each line, as a debugger does."""
    frame.f_locals.get("total")
    return follow


@pytest.fixture(params=[None, follow], ids=["untraced", "traced"])
def run(request):
    def run(start, spelling):
        body = f"{start}\n{spelling}\nreturn total"
        if start.startswith("given"):
            body = body.replace("total", "given")
        scope = {"np": np}
        exec(f"def f(x, given):\n{textwrap.indent(body, '    ')}", scope)

        def caller(x):
            held = np.zeros((1, 2))
            return np.sum(scope["f"](x, held) ** 2)

        tracer = sys.gettrace()
        sys.settrace(request.param)
        try:
            return mg.grad(caller)(np.array([[1.0, 2.0]]))
        finally:
            sys.settrace(tracer)

    return run


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_array_of_ones_own_takes_a_node(run, spelling):
    for start in STARTS.values():
        assert run(start, SPELLINGS[spelling]).tolist() == [[2, 4]], start


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_array_that_is_seen_elsewhere_does_not(run, spelling):
    for start in HOLDERS.values():
        with pytest.raises(mg.UnsupportedError, match="plain array"):
            run(start, SPELLINGS[spelling])


@pytest.mark.parametrize("place", ["box.total", "entries['total']", "shared"])
def test_attributes_entries_and_globals(run, place):
    start = f"global shared\nbox, entries = lambda: 0, {{}}\n{place} = np.zeros((1, 2))"
    update = f"{place} += x if x.ndim else 0\ntotal = {place}"
    assert run(start, update).tolist() == [[2, 4]]
    with pytest.raises(mg.UnsupportedError, match="plain array"):
        run(f"{start}\nother = {place}", update)


CLASSES = """
import collections, dataclasses
class Shared: total = np.zeros((1, 2))
class Child(Shared): pass
class Own:
    def __init__(self): self.total, self.entries = np.zeros((1, 2)), {0: np.zeros((1, 2))}
class View:
    def __init__(self, source): self.source = source
    total = property(lambda self: self.source[0], lambda self, value: None)
Slots = dataclasses.make_dataclass("Slots", ["total"], slots=True)
"""


@pytest.mark.parametrize(
    ("box", "place"),
    [
        ("[Own()]", "box[0].total"),
        ("{1: [Own()]}", "box[1][0].entries[0]"),
        ("[Slots(np.zeros((1, 2)))]", "box[0].total"),
        ("collections.defaultdict(lambda: np.zeros((1, 2)))", "box[0]"),
    ],
)
def test_a_place_deep_in_containers(run, box, place):
    assert run(f"{CLASSES}box = {box}", f"{place} += x\ntotal = {place}").tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("box", "place"),
    [
        ("Shared()", "box.total"),
        ("[Shared(), Shared()]", "box[0].total"),
        ("{0: Child()}", "box[0].total"),
        ("View([np.zeros((1, 2))])", "box.total"),
        ("collections.ChainMap({}, {0: np.zeros((1, 2))})", "box[0]"),
    ],
)
def test_an_array_that_the_store_would_leave_behind(run, box, place):
    with pytest.raises(mg.UnsupportedError, match="plain array"):
        run(f"{CLASSES}box = {box}", f"{place} += x\ntotal = x")


def test_locals_that_were_kept_see_the_array(run):
    with pytest.raises(mg.UnsupportedError, match="plain array"):
        run("total = np.zeros((1, 2))\nother = locals()", "total += x")


def test_after_a_breakpoint():
    def f(x):
        total = np.zeros(2)
        typed = io.StringIO("next\ncontinue\n")
        pdb.Pdb(stdin=typed, stdout=io.StringIO(), nosigint=True, readrc=False).set_trace()
        y = x * x
        total += y
        return total.sum()

    assert mg.grad(f)(np.array([1.0, 2.0])).tolist() == [2, 4]
