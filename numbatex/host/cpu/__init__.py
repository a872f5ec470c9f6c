"""The back end with no GPU: NumPy's memory, read by the model of the texture unit."""
