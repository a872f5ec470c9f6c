"""What can exist: formats, geometries, samplers and limits, with the host's checks of them."""
