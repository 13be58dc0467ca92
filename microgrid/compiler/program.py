"""A recording as a Python function: guards, then kernels for what fuses and NumPy for the rest."""

from __future__ import annotations

import importlib.util
import itertools
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..graph.node import Handle
from ..graph.operation import CONSTANT
from ..graph.vertex import Vertex, ancestors
from ..ops.arithmetic import add
from ..ops.indexing import scatter
from ..ops.shape import reshape, transpose
from ..origins.notes import name_of
from ..transforms import trees
from ..transforms.run import recorder
from .compiled import Miss, Untraceable
from .disguises import Misused, Table, disguise, disguised
from .purity import Reach
from .recording import REDUCTIONS, Recording, is_pythons_bool, is_view
from .signature import Signature, is_input
from .source import Source
from .statements import fuses

if TYPE_CHECKING:
    from .kernel import Kernel
    from .repeating import Repeater

# Numba's time is about linear in these: 2 ms for a scalar operation, 25 ms for one with a loop.
# Either limit is 10 to 20 seconds' worth, and a mixture shares that.
MOST_SCALARS, MOST_ARRAYS, MOST_KERNELS = 8000, 400, 8
TRIAL_CALLS = 500  # after which a program that was made to be temporary is recorded again
_INFIX = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}"}
_INFIX["matmul"] = "{} @ {}"
_FOLDS = {"sum": "add", "max": "maximum", "min": "minimum"}
RESERVED = ("program", "args", "kwargs", "np", "status", "work", *Miss.__members__)


@dataclass(eq=False, slots=True)
class Program:
    """`run(args, kwargs)` gives the function's result, or a `Miss`."""

    run: Callable[[Any, Any], Any]
    source: str
    careful: bool
    plain: bool  # it calls the function itself
    on_trial: bool  # it runs as NumPy until it has been used enough to be worth fusing
    repeater: Repeater | None  # if its result can be fed back as its first argument


def build(
    f: Callable[..., Any],
    args: Any,
    kwargs: Any,
    careful: bool,
    worth_fusing: Callable[[Any], bool],
    obstacle: str | None = None,
    literal: frozenset[int] | None = frozenset(),
) -> Program:
    """Record `f` for calls like this one. Given an obstacle, call `f` itself for a while."""
    source = Source(RESERVED)
    source.scope.update(Miss.__members__, np=np)
    plain, on_trial, kernels, repeater = False, False, "", None
    with source.block("def program(args, kwargs):"):
        signature = Signature(f, args, kwargs, source, literal)
        try:
            if obstacle:
                raise Untraceable(obstacle)
            recording = Recording(careful)
            changes, result = record(f, args, kwargs, signature, recording)
        except Untraceable as error:
            lists = {id(table) for table in signature.tables.values() if type(table) is list}
            if lists and literal is not None and (isinstance(error, Misused) or error.__cause__):
                # Take that list entry by entry. If it is not clear which, take them all so.
                culprit = lists & {getattr(error, "identity", 0)}
                wider = literal | culprit if culprit and len(literal) < 4 else None
                return build(f, args, kwargs, careful, worth_fusing, None, wider)
            plain = True
            _expire(source)  # the obstacle may be of these numbers or this state only
            heading = (
                f"Not compiled, as {str(error).rstrip('.')}. The function itself runs on each call."
            )
            source.add(f"return {source.bind(f, 'f')}(*args, **kwargs)")
        else:
            with source.block("try:"):
                source.add(*(f"if {change}: return UNFIT" for change in changes))
            if changes:
                source.add("except (LookupError, ValueError, AttributeError): return UNFIT")
            on_trial = not worth_fusing(signature.shapes) and has_numba()
            params = list(recording.inputs)[: len(trees.flatten(args[:1]))]
            writer = _Writer(source, recording, result, on_trial)
            heading, kernels = writer.write()
            if writer.repeatable:
                from .repeating import Repeater

                repeater = Repeater.of(writer.kernels[0], params, result)
    exec(compile(str(source), "<microgrid program>", "exec"), source.scope)
    comment = textwrap.fill(" ".join(heading.split()), 98)
    text = f"{textwrap.indent(comment, '# ')}\n{kernels}\n{source}"
    return Program(source.scope.pop("program"), text, careful, plain, on_trial, repeater)


def _expire(source: Source) -> None:
    calls = source.bind(itertools.count(), "calls")
    source.add(f"if next({calls}) >= {TRIAL_CALLS}: return EXPIRED")


def record(
    f: Callable[..., Any], args: Any, kwargs: Any, signature: Signature, recording: Recording
) -> tuple[list[str], Any]:
    """Run `f` on stand-ins. Returns the tests of whether anything has changed, and its result."""
    if signature.obstacle:
        raise Untraceable(signature.obstacle)

    def stand_in(name: str) -> Any:
        value = signature.inputs[name]
        return disguise(recording.input(name, value), name, signature.tables.get(name, value))

    reach, token = None, recorder.set(recording)
    try:
        given = signature.with_stand_ins(args, kwargs, stand_in)
        before = _state(given)
        reach = Reach({"f": f, **signature.objects}, signature.kinds, signature.source)
        with np.errstate(all="ignore"), disguised(reach.disguisable):
            result = f(*given[0], **given[1])
            result = trees.transform(lambda leaf: _output(recording, leaf), result, _is_table)
        if _state(given) != before:
            raise Untraceable("it changes its arguments")
        if reach.tests_for_true and any(
            v.inputs and is_pythons_bool(v) for v in recording.known.values()
        ):
            raise Untraceable("it may test a comparison with `is True` or `is False`")
    except Exception as error:  # if it is the function's own, the plain call raises it again
        raise Untraceable(f"recording it raised {type(error).__name__}: {error}") from error
    finally:
        recorder.reset(token)
        recording.known.clear()  # it refers to the vertices, which refer to it
        if reach is not None and reach.undo_effects():
            raise Untraceable("it changes a list, dict or array that outlives the call")
    return reach.changes + reach.aliases(signature.exchangeable), result


def _is_table(value: Any) -> bool:
    return type(value) is Table


def _state(arguments: Any) -> Any:
    return trees.transform(
        lambda leaf: leaf._vertex if isinstance(leaf, Handle) else id(leaf), arguments, _is_table
    )


def _output(recording: Recording, leaf: Any) -> Any:
    if _is_table(leaf):
        raise Misused(leaf)
    if isinstance(leaf, Handle | float) or is_input(leaf):
        vertex = recording.vertex(leaf)
        recording.require_finite(vertex)  # or the plain call may have a warning to give
        return vertex
    if not isinstance(leaf, int | np.integer | np.bool_):
        raise Untraceable(f"it returns a {type(leaf).__name__}")
    return leaf


class _Writer:
    """Writes the body of a program."""

    def __init__(self, source: Source, recording: Recording, result: Any, on_trial: bool) -> None:
        self.source, self.result, self.on_trial = source, result, on_trial
        self.checks = recording.checks
        self.outputs = [leaf for leaf in trees.flatten(result) if isinstance(leaf, Vertex)]
        self.vertices = ancestors([*self.outputs, *self.checks, *recording.needed])[::-1]
        self.names = recording.inputs
        self.fresh: set[Vertex] = set()  # held in new arrays, which can be returned as they are
        self.kernels: list[Kernel] = []
        self.unfused: Counter[str] = Counter()
        self.repeatable = False  # whether one kernel, on one thread, does all the work
        # A cycle would keep the arguments alive.
        recording.checks, recording.inputs, recording.needed = {}, {}, []

    def write(self) -> tuple[str, str]:
        """Returns a sentence on what was fused, and the kernels' source."""
        steps, reason = self._steps()
        # The last step that reads each array, other than the step that makes it.
        last_use: dict[Vertex, int] = {}
        for number, step in enumerate(steps):
            group = set(step if isinstance(step, list) else [step])
            last_use.update(
                (each, number) for v in group for each in _sources(v) if each not in group
            )
        late_checks = [each for each in self.checks if not each.inputs or is_view(each)]
        last_use.update((_base(each), len(steps)) for each in (*self.outputs, *late_checks))
        spent = defaultdict(list)
        for vertex in self.vertices:
            if vertex in last_use and vertex.inputs and vertex.value.shape:
                spent[last_use[vertex]].append(vertex)

        def body() -> None:
            for number, step in enumerate(steps):
                if isinstance(step, list):
                    self._call_kernel(step, [vertex for vertex in step if vertex in last_use])
                else:
                    self._name(step)
                if spent[number]:
                    self.source.add(f"del {', '.join(self.names[each] for each in spent[number])}")
            for check in late_checks:
                self._check(check, self._name(check))
            if self.on_trial:
                _expire(self.source)
            self.source.add(f"return {self._expression(self.result)}")

        if all(isinstance(step, list) for step in steps):
            body()
        else:
            with self.source.block("try:"), self.source.block('with np.errstate(all="ignore"):'):
                body()
            self.source.add("except Exception: return STALE  # the plain call will explain it")
        self.repeatable &= len(steps) == 1 and not late_checks
        parts = [kernel.summary for kernel in self.kernels]
        if self.unfused:
            listed = ", ".join(f"{name} ({count})" for name, count in self.unfused.items())
            parts.append(f"As NumPy{reason}: {listed}.")
        kernels = "".join(f"\n{kernel.source}\n" for kernel in self.kernels)
        return " ".join(parts) or "Nothing to compute.", kernels

    def _steps(self) -> tuple[list[Any], str]:
        """In order: a vertex for each NumPy call, and a list of them for each kernel."""
        work = [vertex for vertex in self.vertices if vertex.inputs and not is_view(vertex)]
        arrays = sum(map(_needs_a_loop, work))
        if not has_numba():
            return work, ", since Numba is not installed"
        if self.on_trial:
            return work, f" for its first {TRIAL_CALLS} calls, since recordings keep going stale"
        if arrays / MOST_ARRAYS + (len(work) - arrays) / MOST_SCALARS > 1:
            return work, ", since it is too large to be worth fusing"
        # Kernels get even phases and NumPy odd ones, each vertex as early as it can.
        phase: dict[Vertex | None, int] = {}
        phases = defaultdict(list)
        for vertex in self.vertices:
            phase[vertex] = max((phase[source] for source in vertex.inputs), default=0)
            if vertex.inputs and not is_view(vertex):
                phase[vertex] += phase[vertex] % 2 == fuses(vertex)
                phases[phase[vertex]].append(vertex)
        sizes = {number: len(group) for number, group in phases.items() if number % 2 == 0}
        worthwhile = [number for number in sizes if sizes[number] > 2 or len(phases) == 1]
        chosen = sorted(worthwhile, key=sizes.__getitem__, reverse=True)[:MOST_KERNELS]
        steps: list[Any] = []
        for number in sorted(phases):
            steps += [phases[number]] if number in chosen else phases[number]
        return steps, ""

    def _name(self, vertex: Vertex) -> str:
        """The variable that holds a vertex, after a line of NumPy for it if there is none yet."""
        if vertex.op is CONSTANT:
            value = vertex.value.numbers
            literal = vertex.value.weak and np.isfinite(value)
            return f"{value!r}" if literal else self.source.bind(value, "constant")
        if vertex in self.names:
            return self.names[vertex]
        views = ancestors([vertex], lambda each: [s for s in each.inputs if s not in self.names])
        for view in reversed(views[1:]):  # oldest first, so that a long chain needs no recursion
            self._name(view)
        op, spec = vertex.op, vertex.value
        operands = [self._name(source) for source in vertex.inputs if source]
        if op.name in _INFIX and type(op).__name__ == "Operation":
            call = _INFIX[op.name].format(*operands)
        elif op in REDUCTIONS:
            keep = ", keepdims=True" * vertex.settings["keepdims"]
            call = f"np.{_FOLDS[op.name]}.reduce({operands[0]}, {vertex.settings['axis']}{keep})"
        elif op is transpose and vertex.settings["axes"] == (1, 0):
            call = f"{operands[0]}.T"
        else:
            numpy = getattr(np, op.name, None) is op.forward
            function = f"np.{op.name}" if numpy else self.source.bind(op.forward, op.name)
            settings = [f"{key}={self._setting(value)}" for key, value in vertex.settings.items()]
            call = f"{function}({', '.join(operands + settings)})"
            call = f"float({call})" if spec.weak else call
        name = self.names[vertex] = self.source.name(name_of(vertex))
        self.source.add(f"{name} = {call}")
        if spec.varies:
            self.source.add(f"if np.shape({name}) != {spec.shape}: return STALE")
        if not is_view(vertex):
            self.unfused[op.name] += 1
            self._check(vertex, name)
            if isinstance(op.forward, np.ufunc) or op in REDUCTIONS:
                self.fresh.add(vertex)
        return name

    def _setting(self, value: Any) -> str:
        if type(value) is tuple:
            return f"({', '.join(map(self._setting, value))}{',' * (len(value) == 1)})"
        plain = type(value) in (int, bool, str, slice, type(None), type(...))
        return repr(value) if plain else self.source.bind(value)

    def _check(self, vertex: Vertex, name: str) -> None:
        if vertex in self.checks:
            holds = f"{name}.all()" if vertex.value.shape else name
            self.source.add(f"if not {holds}: return {self.checks[vertex].name}")

    def _call_kernel(self, vertices: list[Vertex], outputs: list[Vertex]) -> None:
        from .kernel import Kernel

        add, bind = self.source.add, self.source.bind
        checks = {vertex: self.checks[vertex] for vertex in vertices if vertex in self.checks}
        kernel = Kernel(vertices, outputs, checks, self.source.name("kernel"))
        self.kernels.append(kernel)
        runner = kernel.load()
        spare = bind(runner.spare, "spare")
        add(
            f"try: work = {spare}.pop()",
            f"except IndexError: work = {bind(runner.arena, 'arena')}()",
        )
        arguments = []
        for vertex, buffer in kernel.inputs.items():
            name = self._name(vertex)
            if not buffer.shape:
                add(f"work.{buffer.dtype.name}[{kernel.slot(buffer)}] = {name}")
            elif buffer.packed:
                arguments.append(f"np.ascontiguousarray({name}, {bind(buffer.dtype)})")
            else:
                arguments.append(name)
        results = []
        for vertex, buffer in kernel.outputs.items():
            name = self.names[vertex] = self.source.name(name_of(vertex))
            self.fresh.add(vertex)
            if vertex.value.shape:
                dtype = bind(buffer.dtype, buffer.dtype.name)
                add(f"{name} = {bind(np.empty, 'empty')}({vertex.value.shape}, {dtype})")
                arguments.append(name)
            else:
                value = f"work.{buffer.dtype.name}[{kernel.slot(buffer)}]"
                results.append(f"{name} = {f'float({value})' if vertex.value.weak else value}")
        if runner.threads > 1:
            call = f"{bind(runner.in_parallel, kernel.name + '_in_parallel')}(work"
        else:
            self.source.scope[kernel.name], self.repeatable = runner.function, True
            call = f"{kernel.name}(0, 0, work.int64"
        add(f"status = {', '.join([call, *arguments])})", *results, f"{spare}.append(work)")
        add(f"if status: return STALE if status & {Miss.STALE.value} else NONFINITE")

    def _expression(self, tree: Any) -> str:
        if isinstance(tree, Vertex):
            name = self._name(tree)
            if is_pythons_bool(tree):
                return f"bool({name})"
            if not tree.value.shape:
                scalar = tree.value.weak or tree in self.fresh
                return name if scalar else f"np.array({name})[()]"
            owner = tree
            while owner.op in (reshape, transpose):
                owner = owner.inputs[0] or owner
            if owner not in self.fresh:
                return f"np.array({name})"
            self.fresh.remove(owner)
            return name
        if isinstance(tree, dict):
            pairs = [f"{self._setting(key)}: {self._expression(tree[key])}" for key in tree]
            text = f"{{{', '.join(pairs)}}}"
            empty = self.source.bind(trees.transform(lambda leaf: None, tree), "empty")
            return text if type(tree) is dict else f"{empty} | {text}"
        if isinstance(tree, list | tuple):
            entries = ", ".join(map(self._expression, tree)) + "," * (len(tree) == 1)
            if type(tree) in (list, tuple):
                return f"[{entries}]" if type(tree) is list else f"({entries})"
            return f"{self.source.bind(getattr(type(tree), '_make', type(tree)))}([{entries}])"
        return self._setting(tree)


def _needs_a_loop(vertex: Vertex) -> bool:
    """The gradient of `p[2]`, and its sum with the others, touch one entry and so need none."""
    parts: Any = vertex.inputs if vertex.op is add else (vertex,)
    if any(part.op is scatter and not part.inputs[0].value.shape for part in parts):
        return False
    return any(each and each.value.shape for each in (vertex, *vertex.inputs))


def _base(vertex: Vertex) -> Vertex:
    """The vertex whose memory this one reads."""
    while is_view(vertex):
        vertex = vertex.inputs[0] or vertex
    return vertex


def _sources(vertex: Vertex) -> list[Vertex]:
    return [_base(source) for source in vertex.inputs if source]


def has_numba() -> bool:
    try:
        return importlib.util.find_spec("numba") is not None
    except ImportError:
        return False
