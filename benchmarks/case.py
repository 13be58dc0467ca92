"""What is timed: a model, at one size, in one dtype and memory order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Arrays = Sequence[Any]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Model:
    """A cost, as a function of `(*params, *data)` that takes its array library as `xp`.

    `inputs(rng, *size)` gives `(params, data)`. microgrid runs `textbook`. A peer runs the fastest
    of the `forms` under its library's name, or else those under "peers", or else `textbook`.
    `by_hand` gives `(value, gradients)` in NumPy. `peer_layout` reshapes each input for the peers.
    """

    name: str
    inputs: Callable[..., tuple[Arrays, Arrays]]
    textbook: Function
    forms: Mapping[str, Sequence[Function]] = field(default_factory=dict)
    by_hand: Function | None = None
    peer_layout: Function = np.asarray

    def peer_forms(self, library: str) -> Sequence[Function]:
        """The ways to write the cost that `library` chooses among."""
        return self.forms.get(library) or self.forms.get("peers") or [self.textbook]


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    model: Model
    size: tuple[int, ...]
    dtype: str = "float64"
    order: str = "C"

    @property
    def name(self) -> str:
        """The row's title, which `--case` is matched against."""
        size = "x".join(map(str, self.size))
        return " ".join(filter(None, [self.model.name, size, self.dtype, self.order]))

    def inputs(self) -> tuple[Arrays, Arrays]:
        """The parameters and the data, the same in every process."""
        params, data = self.model.inputs(np.random.default_rng(0), *self.size)
        return list(map(self._cast, params)), list(map(self._cast, data))

    def peer_inputs(self) -> tuple[Arrays, Arrays]:
        """The same numbers, in the shapes that the peers' forms take."""
        params, data = ([self.model.peer_layout(x)[()] for x in group] for group in self.inputs())
        return params, data

    def _cast(self, value: Any) -> Any:
        array = np.asarray(value)
        dtype = self.dtype if array.dtype.kind == "f" else None  # indices stay integers
        return np.asarray(array, dtype, order=self.order)[()]
