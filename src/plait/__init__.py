"""A just-in-time compiler for NumPy code."""
