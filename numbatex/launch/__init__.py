"""Cheap launches of any kernel, and what shaders share with them."""
