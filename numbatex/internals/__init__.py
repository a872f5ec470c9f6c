"""What numbatex takes from Numba and numba-cuda that they do not document: a module for each.

Only the code that extends a compiler, or its simulator, may reach further. ruff enforces that.
"""
