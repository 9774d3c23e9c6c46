"""When a vector that a mask drops whole is skipped, and what can be skipped with it."""

from __future__ import annotations

from plait.codegen.cpu.vectorize import HEAVY_BODY, body_cost, is_predicate
from plait.ir import sizes
from plait.ir.kernel import Compute, Element, Load, Loaded, Loop, Number, Statement, bounds_of, number_in, walk

# The branch around a light body would often be a wrong guess, so it is taken only after so many empty vectors in a row.
EMPTY_STREAK = 8


def may_run_empty(loop: Loop) -> bool:
    """Whether the body under a mask is cheap, and harmless, with no lane on."""
    statements = list(walk(loop.body))
    if body_cost(loop) > HEAVY_BODY or not all(is_predicate(x) for x in statements if isinstance(x, Loop)):
        return False
    # An index that all lanes share is read with no mask, so its table must not be empty.
    indices = (at for x in statements if isinstance(x, Load) for at in sizes.atoms(*x.element.at))
    return all(sizes.nonnegative(at.extent - 1) for at in indices if isinstance(at, Loaded))


def only_for_the_mask(body: list[Statement]) -> list[Statement]:
    """Where `body` only finds values and then enters a mask, the statements that the mask itself does not need."""
    values = [statement for statement in body if isinstance(statement, Load | Number | Compute)]
    if len(values) != len(body) - 1 or not isinstance(last := body[-1], Loop) or not is_predicate(last):
        return []
    needed: set[Element] = set(bounds_of(last.variable))
    for statement in reversed(values):
        if statement.element in needed:
            needed.update(_needed_by(statement))
    return [statement for statement in values if statement.element not in needed]


def _needed_by(statement: Load | Number | Compute) -> list[Element]:
    used = sizes.atoms(*statement.element.at, number_in(statement))
    indices = [atom.element for atom in used if isinstance(atom, Loaded)]
    return [*indices, *statement.operands] if isinstance(statement, Compute) else indices
