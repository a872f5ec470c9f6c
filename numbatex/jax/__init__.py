"""Shaders as operators of JAX. Nothing here is public: a call with tracers finds its own way."""

from numbatex.jax import rules  # noqa: F401  (Importing it registers them.)
