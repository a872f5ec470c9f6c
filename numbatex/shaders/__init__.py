"""Functions of one output element, which the library runs inside a tuned frame."""
