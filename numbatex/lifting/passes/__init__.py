"""What is worked out about a shader's program after it has been read. See ``elements.lift``."""
