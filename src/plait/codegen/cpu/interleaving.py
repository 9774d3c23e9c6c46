"""Accesses that together cover a stretch of memory, such as x, y and z or the parts of a complex number.

They share whole-vector loads and stores, where each alone would need masked ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from plait.codegen.cpu.lanes import WIDEST_SHUFFLED_STRIDE, Lanes, Place, load_masked, store_masked
from plait.codegen.cpu.pieces import straight_element
from plait.codegen.values import Value
from plait.ir import sizes
from plait.ir.kernel import Load, Statement, Store
from plait.ir.plan import Plan
from plait.ir.sizes import Varying


def interleaved(body: list[Statement], plan: Plan, across: Varying) -> dict[Statement, list[Load | Store]]:
    """For each such access in `body`, its group in the order of memory."""
    streams: defaultdict[tuple[object, ...], dict[int, Load | Store]] = defaultdict(dict)
    for access in body:
        if isinstance(access, Load) or (isinstance(access, Store) and access.distinct and access.combiner == "assign"):
            offset = plan.offset(straight_element(access.element, across))
            stride, shift = sizes.split(offset, across)[0], sizes.terms(offset).get((), 0)
            others = [atom for atom in sizes.atoms(offset - stride * across.size) if isinstance(atom, Varying)]
            plain = all(isinstance(atom, sizes.Index) and atom != across for atom in others)
            if plain and isinstance(stride, int) and 1 < stride <= WIDEST_SHUFFLED_STRIDE:
                streams[stride, type(access), access.element.node, offset - shift, shift // stride][shift] = access
    groups = [[found[shift] for shift in sorted(found)] for key, found in streams.items() if len(found) == key[0]]
    return {access: group for group in groups for access in group}


def _widened(lanes: Lanes, count: int) -> Value | None:
    return None if lanes.mask is None else lanes.mask.shuffle([k // count for k in range(lanes.width * count)])


def load_group(first: Place, count: int, lanes: Lanes) -> list[Value]:
    whole = load_masked(first.memory, first.offset, lanes.width * count, _widened(lanes, count))
    return [whole.shuffle(range(part, whole.lanes, count)) for part in range(count)]


def store_group(first: Place, values: Sequence[Value], lanes: Lanes) -> None:
    count, width = len(values), lanes.width
    parts = [value.splat(width) for value in values] + [values[0].like(0).splat(width)] * (4 - count)
    low, high = (parts[k].shuffle(range(2 * width), parts[k + 1]) for k in (0, 2))
    whole = low.shuffle([k % count * width + k // count for k in range(count * width)], high)
    store_masked(first.memory, first.offset, whole, _widened(lanes, count))
