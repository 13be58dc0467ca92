"""Backward passes in the shapes that courses give them, each right and with one line spoiled.

A line that ends in `# slip: A | B` is replaced by A, and then by B. Each function in a module's
`CASES` gives the function, the arguments and the options to call the checker with.
"""

import inspect
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import microgrid as mg

from . import assorted, held_out, layers, loops, networks, objects

MODULES = networks, layers, loops, objects, assorted, held_out


@dataclass
class Exercise:
    path: Path
    name: str
    line: int = 0  # the one that is spoiled, if any
    slip: str = ""

    def __str__(self) -> str:
        return f"{self.name}: {self.slip or 'right'}"

    def call(self, seed: int):
        """The function, arguments and options, from the source with the slip in it."""
        lines = [each.partition("  # slip:")[0] for each in self.path.read_text().split("\n")]
        if self.slip:
            right = lines[self.line - 1]
            lines[self.line - 1] = right[: len(right) - len(right.lstrip())] + self.slip
        source, name = "\n".join(lines), f"spoiled_{self.path.name}"
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        exec(compile(source, name, "exec"), scope := {"__name__": "coursework"})
        random = np.random.default_rng(seed)
        return scope[self.name](
            lambda *shape: random.normal(size=shape),
            lambda n, *shape: random.integers(n, size=shape),
        )

    def check(self, seed: int) -> mg.Report:
        f, args, options = self.call(seed)
        return mg.gradcheck(f, *args, **options)

    def holds_everywhere(self, seed: int) -> str:
        """What `assert_gradients` says: "pass", "fail", or "inconclusive" for too few points."""
        f, args, options = self.call(seed)
        try:
            mg.testing.assert_gradients(f, *args, **options)
        except AssertionError as error:
            return "inconclusive" if str(error).startswith("Too few") else "fail"
        return "pass"

    def run(self, seed: int) -> list[np.ndarray]:
        """The numbers that the backward pass returns or stores, found without the checker."""
        f, args, options = self.call(seed)
        result = options.get("grad", f)(*args)
        if backward := options.get("backward"):
            count = sum(
                x.default is x.empty for x in inspect.signature(backward).parameters.values()
            )
            random = np.random.default_rng(seed)
            outs, cache = (
                (result[: count - 1], result[-1:]) if count > 1 else ([result][:count], ())
            )
            result = backward(*(random.normal(size=x.shape) for x in outs), *cache)
        return list(arrays_in([result, getattr(backward, "__self__", None)]))

    def matters(self, seed: int) -> bool:
        """Whether the slip changes a gradient at this point. Behind dead ReLUs it may not."""
        pairs = zip(self.run(seed), Exercise(self.path, self.name).run(seed), strict=True)
        return any(a.shape != b.shape or not np.allclose(a, b, rtol=1e-3) for a, b in pairs)

    def lines_named(self, report: mg.Report) -> list[bool]:
        """For each line that the report shows, whether it is the spoiled one."""
        shown = [each.strip() for each in report.details if each.strip().startswith("spoiled_")]
        return [each == f"spoiled_{self.path.name}:{self.line}: {self.slip}" for each in shown]


def arrays_in(tree) -> Iterator[np.ndarray]:
    tree = getattr(tree, "__dict__", tree)
    if isinstance(tree, dict | list | tuple):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from arrays_in(branch)
    elif tree is not None:
        yield np.asarray(tree)


def exercises() -> Iterator[Exercise]:
    """Each case as it is, and then with each slip in its file that changes its gradients."""
    for module in MODULES:
        path = Path(module.__file__)
        for case in module.CASES:
            yield Exercise(path, case.__name__)
            for number, line in enumerate(path.read_text().split("\n"), 1):
                for slip in filter(None, line.partition("  # slip: ")[2].split(" | ")):
                    if (exercise := Exercise(path, case.__name__, number, slip)).matters(0):
                        yield exercise
