"""Vectors and matrices. Each is taken apart into its numbers, so a finished program has none."""
