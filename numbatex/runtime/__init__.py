"""The CUDA driver, and the streams and arrays of other libraries, none of which is imported."""
