"""Process-wide counts. Read them as attributes of this module."""

compiles = 0  # Runs of LLVM. Code that comes from a cache does not count.
