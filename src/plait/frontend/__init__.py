"""The decorator: instrumenting a function, what its Python means during a trace, and replay."""
