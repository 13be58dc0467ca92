"""Showing the work: pictures of a graph, its derivation, and a page that steps through it.

Each module imports only from those above it.

    summaries   a number or an array as short text
    latex       names, numbers and functions as a textbook sets them
    printer     a formula as Python, as a picture's text or as LaTeX
    sources     how a plain operand was written, read from bytecode
    outline     a graph as a list of named steps, with their gradients
    algebra     SymPy's simplification, and the order in which terms are written
    constants   the names of plain numbers, such as `m` and `eps`
    interpreter the derivative rules, run on expressions in place of numbers
    formulas    the formula of an operation, and of a step as the user wrote it
    identities  from what a rule computes to what a textbook writes
    symbolic    tracers that hold formulas
    script      tracers that write JavaScript, for a page whose numbers move
    derivation  `mg.explain`
    rendering   Graphviz's layout, wrapped to fit a slide, and its output formats
    dot         an outline as boxes and arrows, in Graphviz's language
    page        the step-through page
    diagram     `mg.draw`

`plots` stands apart, and serves `mg.gradient_descent`.
"""
