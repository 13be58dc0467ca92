"""Gradients that a backward pass stores on its layer, in place of returning them.

Courses spell the place in many ways. Each is the weight's name with a mark of a gradient on it:

    weight                  gradient
    self.W                  self.dW, self.dLdW, self.grad_W, self.W_grad, self.grads["W"]
    self.params["W"]        self.grads["W"], self.grads["dW"]
    self.W.data             self.W.grad
    self.bias               self.dbias, self.db
    self.weights[0]         self.dweights[0], self.grads[0]
"""

import re
from collections.abc import Iterable

import numpy as np

from ..transforms import trees
from ..transforms.trees import Path, Tree

_MARK = "(?:grad|gradient|deriv|derivative|nabla)s?"
_MARKED = rf"({_MARK})?(d(?:l|j|e|c|loss|cost)d|d|g)?(?:{{}})({_MARK})?"
_HOLDERS = "params", "parameters", "data", "value"  # these say nothing of which weight is meant


def places(tree: Tree) -> dict[Path, Tree]:
    """All that is in nested containers and objects, by its path. Unlike the leaves, it has None."""
    found: dict[Path, Tree] = {}

    def note(path: Path, value: Tree) -> bool:
        found[path] = value
        return False

    trees.leaves(tree, objects=note)
    return found


def is_empty(value: Tree) -> bool:
    """Whether this is how a gradient waits to be filled in: as None, or as zeros."""
    return value is None or (isinstance(value, np.ndarray | int | float) and not np.any(value))


def slot_for(weight: Path, slots: Iterable[Path]) -> Path | None:
    """Which of `slots` is named as the gradient of `weight`. None if that is not clear."""
    matches: list[list[Path]] = [[], [], []]
    for slot in slots:
        pairs = enumerate(zip(weight, slot, strict=False))
        shared = next((at for at, (ours, theirs) in pairs if ours != theirs), 0)
        name = _spelt(key for key in weight[shared:] if key not in _HOLDERS)
        initial = re.sub(r"(?<=[a-z])[a-z]+", "", name)  # "w1" for "weights1"
        entry = _spelt(weight[shared + 1 :]) or name  # "0" for weights[0]
        for found, spelling in zip(matches, (name, initial, entry), strict=True):
            marks = re.fullmatch(_MARKED.format(spelling), _spelt(slot[shared:]))
            if shared and marks and any(marks.groups()):
                found.append(slot)
    return next((found[0] for found in matches if found), None)


def unmarked(key: str) -> str:
    """The name that a gradient's key is for: `W` for `dW`, `dLdW`, `grad_W` or `W_grad`."""
    return re.sub(r"^(d[LJlj]_?d(?=.)|grad_|d)|_grad$", "", key, count=1)


def _spelt(keys: Iterable[object]) -> str:
    return re.sub(r"[\W_]", "", "".join(map(str, keys))).lower()
