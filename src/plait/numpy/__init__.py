"""NumPy's functions as rules over the lazy array, one file a topic. Importing this fills the dispatch table.

A rule declares only the keywords that it handles, and raises on anything odd. NumPy then runs the call.
"""

from plait.numpy import (  # noqa: F401
    advanced_indexing,
    conversion,
    creation,
    distinct,
    indexing,
    joining,
    masks,
    operators,
    queries,
    reductions,
    scans,
    scatters,
    searching,
    selection,
    shapes,
    sorting,
    statistics,
    ufuncs,
)
