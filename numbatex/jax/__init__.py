"""Shaders as operators of JAX. Nothing here is public: a call with tracers finds its own way."""
