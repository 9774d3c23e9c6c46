"""NumPy's functions as rules over the lazy array, one file a topic. Importing this fills the dispatch table.

A rule declares only the keywords that it handles, and raises on anything odd. NumPy then runs the call.
"""

from plait.numpy import (  # noqa: F401
    advanced_indexing,
    calculus,
    choosing,
    complex_numbers,
    conversion,
    correlation,
    creation,
    diagonals,
    distinct,
    editing,
    einsum,
    extensions,
    fft,
    flat,
    histograms,
    index_tricks,
    indexing,
    joining,
    linalg,
    masks,
    nan_functions,
    norms,
    operators,
    order_statistics,
    padding,
    products,
    queries,
    ranges,
    reductions,
    rounding,
    scans,
    scatters,
    searching,
    selection,
    sets,
    shapes,
    sorting,
    statistics,
    ufuncs,
    windows,
)

from plait.numpy import keywords  # noqa: F401  # isort: skip
