"""Stable forms of textbook formulas. Importing this sets the core's hooks for them."""

from ..graph.hooks import hooks
from .forms import TRIGGERS, stabilise

hooks.triggers, hooks.stabilise = TRIGGERS, stabilise
