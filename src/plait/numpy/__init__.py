"""NumPy's functions as rules over the lazy array, one file a topic. Importing this fills the dispatch table.

A rule declares only the keywords that it handles, and raises on anything odd. NumPy then runs the call.
"""

from plait.numpy import (  # noqa: F401
    advanced_indexing,
    complex_numbers,
    conversion,
    creation,
    diagonals,
    masks,
    operators,
    queries,
    ranges,
    reductions,
    selection,
    shapes,
    ufuncs,
)
from plait.tracing.table import implements

from plait.numpy import keywords  # noqa: F401  # isort: skip

# A search for a rule imports these in turn until it finds one. So the commoner come first.
_LATER = """
    statistics joining scatters scans searching sorting distinct products rounding flat sets extensions nan_functions
    choosing editing order_statistics padding histograms calculus einsum correlation linalg norms fft
"""
implements.unread += [f"{__name__}.{topic}" for topic in _LATER.split()]
