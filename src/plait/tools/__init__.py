"""Tools for seeing into a compiled function: `explain`, `verify` and the `plait` command."""
