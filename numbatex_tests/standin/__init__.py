"""The GPU back end's host code, tested against an in-memory stand-in for the driver."""
