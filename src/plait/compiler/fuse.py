"""Decides which values go to memory, and which of those share a kernel.

Nodes are visited last to first, so each node's uses are known: which kernels need which of its elements, inside
which loops. A node is computed where it is used unless that repeats too much work. Otherwise its loops join a
kernel over the same outer domain, if no order of steps forbids it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from plait.codegen.statements import LOAD_COST, op_cost
from plait.compiler.estimate import Estimates, can_inline
from plait.compiler.joins import is_folded_join
from plait.compiler.lower import Domains, Effect, Fold, as_size, define, is_short, is_total
from plait.ir import sizes
from plait.ir.graph import Graph, Node
from plait.ir.kernel import (
    SHORT_AXIS,
    Accumulate,
    Compute,
    Element,
    Loaded,
    Number,
    Run,
    Span,
    Store,
    bounds_of,
    level_of,
)
from plait.ir.plan import base_of
from plait.ir.primitives import RUN_AS_CALLS
from plait.ir.sizes import Index, Size, Symbol, Varying

_ROUND_TRIP_COST = 12  # of storing an element and loading it again, in instructions
_GATHERED_REUSE = 8  # how often an element of a table is assumed to be gathered
_LARGEST_KERNEL = 1200  # in instructions; LLVM's time grows faster than a kernel's length
_EFFECT_LENGTH = 10  # of a store or a total, with its loads
_MOST_BENT_USES = 9  # each adds to the work at the start of every piece of a row
_COLUMNS_AT_ONCE = 64
_NEARBY = 8  # joining a kernel much further on would keep buffers alive for long

Path = tuple[Varying, ...]


@dataclass(eq=False)
class Group:
    """A kernel in the making, or, with no effects, the one `node` that runs outside any kernel."""

    node: Node
    effects: list[Effect] = field(default_factory=list)
    definitions: dict[Element, Compute | Number | Fold | Accumulate] = field(default_factory=dict)  # others are loaded
    followers: set[Group] = field(default_factory=set)  # the steps that must run later
    blocks: Size | None = None
    chunks: Size | None = None
    length: float = 0
    checks: bool = False
    commits: bool = False  # it makes what an argument will hold


class Use(NamedTuple):
    group: Group
    path: Path
    element: Element


class Fusion(NamedTuple):
    groups: list[Group]
    refusals: dict[Node, str]  # why each temporary is in memory


def fuse(graph: Graph, *, split_axes: bool = True) -> Fusion:
    return _Fuser(graph, split_axes).run()


class _Fuser:
    def __init__(self, graph: Graph, split_axes: bool) -> None:
        self.graph, self.nodes = graph, graph.live()
        self.estimates, self.domains = (
            Estimates(self.nodes, set(graph.roots())),
            Domains(self.nodes, split_axes=split_axes),
        )
        self.groups: list[Group] = []
        self.refusals: dict[Node, str] = {}
        self.uses: defaultdict[Node, dict[Use, None]] = defaultdict(dict)
        self.readers: dict[Node, set[Group]] = {node: set() for node in graph.roots()}  # of what must be in memory
        self.carried: set[Node] = set()
        self.committed = set(graph.writes.values())

    def run(self) -> Fusion:
        for node in reversed(self.nodes):
            uses = list(self.uses.pop(node, ()))
            if node.op == "parameter":
                self._load(uses)
            elif uses or node in self.readers:
                self._place(node, uses)
        return Fusion(self.groups, self.refusals)

    def _place(self, node: Node, uses: list[Use]) -> None:
        if node.op in RUN_AS_CALLS or node.op in ("result", "measure"):
            self._place_outside_kernels(node, uses)
            return
        # Constants and index arithmetic cost nothing where they are used, even if they are in memory as well.
        free = [use for use in uses if node.op in ("literal", "empty") or as_size(use.element) is not None]
        self._inline(free)
        uses = [use for use in uses if use not in free] if free else uses
        if node not in self.readers:
            if not uses:
                return
            if not (refusal := self._refusal(node, uses)):
                self._inline(uses)
                return
            self.refusals[node] = refusal
        self._store(node, uses)

    # Inlining

    def _refusal(self, node: Node, uses: list[Use]) -> str | None:
        """Why `node` cannot, or should not, be computed where it is used."""
        if not can_inline(node):
            return f"the result of {node.op} is built as a whole"
        folds = node.op == "reduce_segments" or (node.op == "reduce" and not is_short(node))
        if is_total(node) or (folds and any(not use.path for use in uses)):
            return "every thread needs this total"
        if self.domains.ends_nest(node):
            return "too many masks and repeats would be nested"
        if any(sizes.nesting(*use.element.at) >= sizes.DEEPEST_INDEX for use in uses):
            return "its index would be nested too deeply"
        if is_folded_join(node) and (len(uses) > _MOST_BENT_USES or not all(map(_reads_along_rows, uses))):
            return "its pieces could not be read in whole vectors"
        counts = Counter(use.group for use in uses)
        if any(group.length + count * _length(node) > _LARGEST_KERNEL for group, count in counts.items()):
            return "the kernel would take too long to compile"
        elements = self.estimates.size(sizes.product(node.shape))
        evaluations = 0.0
        for use in uses:
            steps = self.estimates.steps(use.path) / self._lanes_sharing(use)
            gathered = any(isinstance(atom, Loaded) for atom in sizes.atoms(*use.element.at))
            evaluations += max(steps, _GATHERED_REUSE * elements) if gathered else steps
        repeated = evaluations / elements - 1
        if repeated * (self.estimates.cost(node) - LOAD_COST) > _ROUND_TRIP_COST:
            return f"each element would be computed about {repeated + 1:.0f} times"
        return None

    def _lanes_sharing(self, use: Use) -> int:
        """A segment's columns lie across the lanes, so what belongs to a whole row is found once for many."""
        match use.path:
            case [_, *_, Index() as column, Span()] if column not in sizes.atoms(*use.element.at):
                return min(self.estimates.size(column.extent), _COLUMNS_AT_ONCE)
        return 1

    def _inline(self, uses: Iterable[Use]) -> None:
        for group, path, element in uses:
            if element not in group.definitions:
                group.definitions[element] = define(element)
                group.length += _length(element.node)
            match group.definitions[element]:
                case Compute(_, operands):
                    self._demand(group, path, *operands)
                    if element.node.op == "literal":
                        self._need_positions(group, *element.at)
                case Number(_, value):
                    self._need_sizes(group, value)
                    self._need_positions(group, value)
                    self._demand_indices(group, path, value)
                case Fold(loops, step):
                    self._demand_loops(group, path + loops, step, start=len(path))

    def _load(self, uses: Iterable[Use]) -> None:
        for group, _, element in uses:
            self._need_sizes(group, *element.node.shape)
            self._need_positions(group, *element.at)

    # What a kernel needs

    def _demand(self, group: Group, path: Path, *elements: Element) -> None:
        for element in elements:
            use = Use(group, path[: level_of(*element.at) + 1], element)
            if use not in self.uses[element.node]:
                self.uses[element.node][use] = None
                self._need_sizes(group, *element.at)
                self._demand_indices(group, path, *element.at)
                # By the time that this node is visited, it will be too late to ask for a later node's total.
                self._need_positions(group, *element.at, after=element.node)

    def _demand_indices(self, group: Group, path: Path, *at: Size) -> None:
        for atom in sizes.atoms(*at):
            if isinstance(atom, Loaded):
                self._demand(group, path, atom.element)
                self._need_sizes(group, atom.extent)
                # Whether an empty table is legal depends on the count, so the launcher must know that first.
                if not (atom.trusted or sizes.nonnegative(atom.extent - 1)):
                    self._need_sizes(group, *(loop.extent for loop in path if isinstance(loop, Run)))

    def _demand_loops(self, group: Group, path: Path, statement: Store | Accumulate, start: int = 0) -> None:
        for loop in path[start:]:
            self._demand(group, path, *bounds_of(loop))
            if not isinstance(loop, Run):
                self._need_sizes(group, loop.extent, loop.count if isinstance(loop, Span) else 0)
        if isinstance(statement, Store):
            self._load([Use(group, path, statement.element)])
            self._need_sizes(group, *statement.element.at)
            self._demand_indices(group, path, *statement.element.at)
        else:
            self._need_sizes(group, statement.ordinal)
            self._need_positions(group, statement.ordinal)
        if statement.value.node.op != "scan" or statement.value != statement.element:
            self._demand(group, path, statement.value)

    def _need_sizes(self, group: Group, *used: Size) -> None:
        for atom in sizes.atoms(*used):
            if isinstance(atom, Symbol) and atom in self.graph.definitions:
                self._read(self.graph.definitions[atom], group)

    def _need_positions(self, group: Group, *used: Size, after: Node | None = None) -> None:
        for atom in sizes.atoms(*used):
            if isinstance(atom, Run) and (after is None or after.number < atom.expansion.inputs[1].number):
                self.carried.add(atom.total)
                self._need_sizes(group, atom.extent)

    def _read(self, node: Node, *groups: Group) -> None:
        self.readers.setdefault(node, set()).update(groups)

    # Values in memory

    def _place_outside_kernels(self, node: Node, uses: list[Use]) -> None:
        self._load(uses)
        self._read(node, *(use.group for use in uses))
        if node.op == "result":
            self._read(node.inputs[0], *self.readers[node])
            return
        self.groups.append(group := Group(node, followers=self.readers[node]))
        for given in node.inputs:
            self._read(given, group)

    def _store(self, node: Node, uses: list[Use]) -> None:
        readers = self.readers.get(node, set())
        for effect in self.domains.effects(node, carried=node in self.carried):
            own = effect.statements[-1].element
            computed = isinstance(effect.statements[0], Store) and effect.statements[0].value == own
            # A kernel that needs only the element at hand can take it from the register.
            loading = readers | {x.group for x in uses if x.element != own or not (computed or _in_step(effect, x))}
            group = self._group_for(node, effect, loading, [use.group for use in uses])
            group.followers |= loading | {use.group for use in uses} - {group}
            for statement in effect.statements:
                self._demand_loops(group, effect.loops, statement)
            if computed:
                self._inline([*self.uses.pop(node), *(use for use in uses if use.group is group)])
            elif base := base_of(node):
                self._read(base, group)
                self.committed.update([base] * (node in self.committed))
            elif node.op == "scan" and node.inputs[1:]:
                self.carried.add(node.inputs[1])
                self._read(node.inputs[1], group)
                if isinstance(step := effect.statements[0], Accumulate) and any(use.group is group for use in uses):
                    group.definitions[own] = step
        self._load(use for use in uses if use.element not in use.group.definitions)
        if node.op == "empty":
            self.groups.append(group := Group(node, followers=readers))
            self._need_sizes(group, *node.shape)

    def _group_for(self, node: Node, effect: Effect, loading: set[Group], using: list[Group]) -> Group:
        checks, commits = node.op == "check", node in self.committed
        # Counts go with counts and selections with selections, so that several masks take two kernels in all.
        nearby = sorted(self.groups[: -_NEARBY - 1 : -1], key=lambda group: group.chunks != effect.chunks)
        candidates = [
            group
            for group in dict.fromkeys([*using, *nearby])
            if _fits(group, effect) and not (checks and group.commits) and not (commits and group.checks)
        ]
        too_late = _with_followers(loading) if candidates else set()
        for group in candidates:
            if group not in too_late and group not in _with_followers(set(using) - {group}):
                break
        else:
            self.groups.append(group := Group(node))
        group.effects.insert(0, effect)
        group.node = node
        group.length += _EFFECT_LENGTH
        group.blocks, group.chunks = group.blocks or effect.blocks, group.chunks or effect.chunks
        group.checks, group.commits = group.checks or checks, group.commits or commits
        self._need_sizes(group, effect.blocks or 0, effect.chunks or 0)
        return group


def _length(node: Node) -> float:
    """The instructions that one element of `node` adds to a kernel."""
    return SHORT_AXIS if node.op == "reduce" else op_cost(node)


def _reads_along_rows(use: Use) -> bool:
    """Whether the last index is constant, or steps evenly with the innermost loop and no other."""
    *rows, at = use.element.at
    if not any(isinstance(atom, Varying) for atom in sizes.atoms(at)):
        return True
    step, rest = sizes.split(at, loop := use.path[-1])
    others = [atom for atom in sizes.atoms(rest) if isinstance(atom, Varying)]
    plain = isinstance(loop, Index) and isinstance(step, int) and loop not in sizes.atoms(*rows)
    return plain and not others


def _in_step(effect: Effect, use: Use) -> bool:
    """Whether `effect` is a parallel scan of a vector, and the kernel of `use` has that loop and no other."""
    is_parallel_scan = use.element.node.op == "scan" and len(use.element.node.inputs) > 1
    is_flat = len(effect.loops) == 1 and level_of(*use.element.at) == 0
    return is_parallel_scan and is_flat and all(other.loops == effect.loops for other in use.group.effects)


def _fits(group: Group, effect: Effect) -> bool:
    if not group.effects or group.effects[0].loops[:1] != effect.loops[:1] or group.length > _LARGEST_KERNEL:
        return False
    if (group.chunks == 1) != (effect.chunks == 1):  # serial work must not hold up parallel work
        return False
    if effect.chunks == 1 and len({type(each.statements[-1]) for each in (effect, *group.effects)}) > 1:
        return False  # a short count must cut up its rows as its selection will, and a scan on a GPU does not
    pairs = ((group.blocks, effect.blocks), (group.chunks, effect.chunks))
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def _with_followers(groups: set[Group]) -> set[Group]:
    found, pending = set(groups), list(groups)
    while pending:
        new = pending.pop().followers - found
        found |= new
        pending += new
    return found
