"""The steps of a plan that are algorithms rather than kernels. `ir.interpreter` defines what each means.

Each takes aligned, C-contiguous arrays, which it never writes, picks a strategy from the data, and returns a tuple of
new C-contiguous arrays, with None for those not wanted. No result depends on the strategy or the number of threads.
"""

from plait.codegen.algorithms.membership import member
from plait.codegen.algorithms.picking import pick
from plait.codegen.algorithms.relabeling import relabel
from plait.codegen.algorithms.searching import search
from plait.codegen.algorithms.sorting import sort

__all__ = ["member", "pick", "relabel", "search", "sort"]
