"""Derivatives of shaders, made from their programs.

On the host, ``functions`` checks a call and describes it as a ``request``. ``elements`` then makes
the program that the shader's usual machinery runs, through its ``stages``:

- ``stand_ins`` reads the function, and ``preparing`` removes its effects;
- ``table`` gives each step's ``terms``, from ``slopes`` and ``sampling``;
- ``activity`` finds the terms that are needed, which ``forward`` or ``reverse`` records;
- ``finishing`` leaves only the steps that the emitters know.
"""
