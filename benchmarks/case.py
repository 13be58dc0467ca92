"""What is timed: a model, at one size, in one dtype and memory order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = Sequence[Any]
Function = Callable[..., Any]


@dataclass(frozen=True)
class Model:
    """A cost, written once for each kind of contender. Each function takes `(*params, *data)`.

    `inputs(rng, *size)` gives `(params, data)`. `reference` gives `(value, gradients)`, and is
    derived by hand. `forms` lists the ways to write the cost for each `Contender.form`; the fastest
    counts. `peer_layout` turns an input into the shape that the peers' forms are fastest on.
    """

    name: str
    sizes: Sequence[tuple[int, ...]]
    inputs: Callable[..., tuple[Arrays, Arrays]]
    reference: Function
    forms: Mapping[str, Sequence[Function]]
    peer_layout: Function = np.asarray
    dtypes: Sequence[str] = ("float64",)
    orders: Sequence[str] = ("C",)


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    model: Model
    size: tuple[int, ...]
    dtype: str
    order: str

    @property
    def name(self) -> str:
        """The row's title, which `--case` is matched against."""
        return f"{self.model.name} {'x'.join(map(str, self.size))} {self.dtype} {self.order}"

    def inputs(self) -> tuple[Arrays, Arrays]:
        """The parameters and the data, the same in every process."""
        params, data = self.model.inputs(np.random.default_rng(0), *self.size)
        return list(map(self._cast, params)), list(map(self._cast, data))

    def _cast(self, value: Any) -> Any:
        array = np.asarray(value)
        dtype = self.dtype if array.dtype.kind == "f" else None  # indices stay integers
        return np.asarray(array, dtype, order=self.order)[()]
