"""Interpolation with exact weights, written once for every order, rank and kind of storage.

A *basis* (``bases``) turns a position's fraction into weights for a run of taps along one axis.
A *stencil* (``stencil``) applies a basis along each axis. A *source* knows where a position lies
in one kind of storage, and reads the taps there under the boundary rules of ``rules.addressing``.
"""
