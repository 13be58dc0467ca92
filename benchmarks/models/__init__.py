"""The suite. To add a model, give it a module here and list it in `MODELS`."""

from itertools import product

from ..case import Case
from . import logistic

MODELS = [logistic.MODEL]

_cases = (
    Case(model, size, dtype, order)
    for model in MODELS
    for dtype, order, size in product(model.dtypes, model.orders, model.sizes)
)
CASES = {case.name: case for case in _cases}
