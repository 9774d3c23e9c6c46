"""A plan as SVG: inputs at the top, results at the bottom, and each step below all that it reads."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from html import escape

from plait.ir import sizes
from plait.ir.graph import Node
from plait.ir.plan import base_of, reads, writes
from plait.tools import wording
from plait.tools.report import Kernel, Stage, Step

HUES = 8
MOST_STEPS = 48
_HEIGHT, _ROW, _GAP, _LETTER, _LONGEST_LABEL = 42, 72, 14, 6.7, 32


@dataclass(eq=False)
class _Box:
    """With no title, it is a place where an edge passes through a row."""

    title: str = ""
    detail: str = ""
    style: str = ""
    above: list[_Box] = field(default_factory=list)
    row: int = 0
    x: float = 0

    @property
    def width(self) -> float:
        return min(max(len(self.title) + 1, len(self.detail)), _LONGEST_LABEL) * _LETTER + 20 if self.title else 0


def style_of(step: Step) -> str:
    return f"k{step.number % HUES}" if isinstance(step, Kernel) else "call"


def draw(stage: Stage) -> str:
    if len(stage.steps) > MOST_STEPS:
        return f"<p>This plan has {len(stage.steps)} steps, too many to draw.</p>"
    rows = _rows(_boxes(stage))
    if not rows:
        return ""
    width = max(sum(box.width + _GAP for box in row) for row in rows)
    for row in rows:
        row.sort(key=lambda box: statistics.fmean(other.x for other in box.above) if box.above else width / 2)
        left = (width - sum(box.width + _GAP for box in row)) / 2
        for box in row:
            box.x, left = left + (box.width + _GAP) / 2, left + box.width + _GAP
    boxes = list(itertools.chain(*rows))
    parts = [*(_edge(other, box) for box in boxes for other in box.above), *map(_shape, boxes)]
    height = len(rows) * _ROW - (_ROW - _HEIGHT) + 2
    size = f'viewBox="0 -1 {width:.0f} {height}" width="{width:.0f}"'
    return f'<svg role="img" aria-label="The steps of the plan" {size}>{"".join(parts)}</svg>'


def _boxes(stage: Stage) -> list[_Box]:
    """Each after those that it needs."""
    graph, boxes = stage.plan.graph, []
    makers: dict[Node, _Box] = {}

    def inputs(nodes: list[Node]) -> list[_Box]:
        for node in nodes:
            if node.op == "parameter" and node.shape and node not in makers:
                makers[node] = _Box(stage.names[node] or "array", _type(node, stage), "data")
                boxes.append(makers[node])
        return list(dict.fromkeys(makers[node] for node in nodes if node in makers))

    for step in stage.steps:
        made = writes(step.planned)
        needed = [*reads(step.planned), *filter(None, map(base_of, made))]
        counts = (graph.definitions.get(symbol) for node in made for symbol in sizes.symbols(*node.shape))
        if isinstance(step, Kernel):
            needed += [count.inputs[0] for count in counts if count and count.op == "measure"]
        cost = f"{wording.duration(step.seconds)} · {wording.amount(step.bytes_moved)}" if step.seconds else ""
        boxes.append(box := _Box(step.name, cost or wording.places(step.sources), style_of(step), inputs(needed)))
        makers |= dict.fromkeys(made, box)
    ends = [("result", output.node) for output in graph.outputs]
    ends += [(f"{stage.names[parameter] or 'array'}, written", node) for parameter, node in graph.writes.items()]
    for title, node in ends:
        boxes.append(_Box(title, _type(node, stage), "data", inputs([node])))
    return boxes


def _type(node: Node, stage: Stage) -> str:
    shape = (sizes.substitute(size, stage.profile.sizes) for size in node.shape)
    return f"{node.dtype}[{', '.join(str(size) if isinstance(size, int) else '?' for size in shape)}]"


def _rows(boxes: list[_Box]) -> list[list[_Box]]:
    for box in boxes:
        box.row = max((other.row + 1 for other in box.above), default=0)
    for box in boxes:  # an input stands just above its first reader
        if not box.above:
            box.row = min((other.row - 1 for other in boxes if box in other.above), default=0)
    rows: defaultdict[int, list[_Box]] = defaultdict(list)
    passing: dict[tuple[_Box, int], _Box] = {}
    for box in boxes:
        rows[box.row].append(box)
        for position, source in enumerate(box.above):
            for row in range(source.row + 1, box.row):
                if (source, row) not in passing:
                    passing[source, row] = _Box(above=[box.above[position]], row=row)
                    rows[row].append(passing[source, row])
                box.above[position] = passing[source, row]
    return [rows[row] for row in sorted(rows)]


def _edge(source: _Box, box: _Box) -> str:
    start, end = source.row * _ROW + _HEIGHT, box.row * _ROW
    x = box.x + max(-box.width / 3, min(box.width / 3, (source.x - box.x) / 4))
    curve = f"M{source.x:.0f} {start}C{source.x:.0f} {start + 18} {x:.0f} {end - 20} {x:.0f} {end - 3}"
    return f'<path d="{curve}{"v2m-3 -5l3 5l3 -5" if box.title else f"v{_HEIGHT + 3}"}"/>'


def _shape(box: _Box) -> str:
    if not box.title:
        return ""
    title, detail = (
        escape(text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…")
        for text in (box.title, box.detail)
    )
    return (
        f'<g class="{box.style}" transform="translate({box.x:.0f} {box.row * _ROW})">'
        f'<rect x="{-box.width / 2:.0f}" width="{box.width:.0f}" height="{_HEIGHT}" rx="8"/>'
        f'<text y="18" class="title">{title}</text><text y="33">{detail}</text></g>'
    )
