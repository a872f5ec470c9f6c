"""Interpolation with exact weights, written once for every order, rank and kind of storage.

A *basis* (``bases``) turns a position's fraction into weights for a run of taps along one axis.
A *stencil* (``stencil``) applies a basis, or its derivatives, along each axis. A *source*
(``sources``) is the taps around one position: ``sample`` reads them through a stencil, and
``scatter`` is its transpose.

The other modules find the source for a position, each under its own conventions:

- ``array_source`` and ``texture_source``, under CUDA's, for the ``functions`` of ``nt.interp``;
- ``positions``, ``boundaries`` and ``maps``, under SciPy's;
- ``grids``, under PyTorch's.

``prefilter`` turns samples into a spline's coefficients, and ``precision`` chooses the arithmetic.
"""
