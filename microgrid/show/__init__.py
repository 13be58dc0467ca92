"""Showing the work: pictures of a graph, its derivation, and a page that steps through it.

Each module imports only from those above it.

    summaries   a number or an array as short text
    printer     a formula as Python, as a picture's text or as LaTeX
    outline     a graph as a list of named steps, with their gradients
    formulas    the formula of an operation, and of a step as the user wrote it
    algebra     SymPy's simplification, and the order in which terms are written
    symbolic    the derivative rules, run on formulas in place of numbers
    derivation  `mg.explain`
    rendering   Graphviz's layout and output formats
    dot         an outline as boxes and arrows, in Graphviz's language
    page        the step-through page
    diagram     `mg.draw`

`plots` and `progress` stand apart, and serve `mg.descend`.
"""
