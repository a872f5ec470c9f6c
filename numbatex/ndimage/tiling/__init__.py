"""Filling a result tile by tile, each from only the part of the input that it needs."""
