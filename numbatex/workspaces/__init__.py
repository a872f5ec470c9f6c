"""Where the library's own shaders run: a device and a stream, with temporaries and a result."""
