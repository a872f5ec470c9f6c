"""The parts of the shader language that are written in it, and so are the same on every device."""
