"""A report as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from plait.tools import wording
from plait.tools.report import Kernel, Report, Step

_COLORS = (34, 32, 35, 36, 94, 92, 95, 96)
_YELLOW = 33


def render(report: Report, *, code: bool, color: bool) -> str:
    lines = [report.name + (f" ({wording.place(report.source)})" if report.source else "")]
    lines.append(f"level: {report.level}. {wording.LEVELS[report.level]}")
    lines.append(", ".join(f"{name}: {value}" for name, value in wording.figures(report).items()))
    if report.library_calls:
        lines.append(f"library calls: {', '.join(dict.fromkeys(report.library_calls))}")
    colored = [(line, 0) for line in lines]
    colored += [*_source(report), *_steps(report), *_notes(report), *(_code(report) if code else ())]
    return "\n".join(
        f"\x1b[{tint}m{_printable(line)}\x1b[0m" if color and tint else _printable(line) for line, tint in colored
    )


def _printable(line: str) -> str:
    """Source text must not be able to steer the terminal."""
    return line if line.isprintable() else "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line)


def _tint(step: Step) -> int:
    return _COLORS[step.number % len(_COLORS)] if isinstance(step, Kernel) else 0


def _source(report: Report) -> Iterator[tuple[str, int]]:
    for file, lines in wording.excerpts(report):
        yield from (("", 0), (file, 0))
        marks = []
        for line in lines:
            names = [f"k{step.number}" if isinstance(step, Kernel) else step.name for step in line.steps]
            names[4:] = ["..."] * (len(names) > 4)
            marks.append(" ".join(names + ["!"] * any(note.kind != "not fused" for note in line.notes)))
        for line, mark in zip(lines, marks, strict=True):
            tint = _YELLOW if mark.endswith("!") else max(map(_tint, line.steps[:1]), default=0)
            yield f"{line.number:>5} {mark:<{max(map(len, marks))}} | {line.text}".rstrip(), tint


def _steps(report: Report) -> Iterator[tuple[str, int]]:
    if not report.steps:
        return
    width = max(len(step.name) for step in report.steps)
    yield from (("", 0), (f"{'step':<{width}}  launches      time     moved  bandwidth  source", 0))
    for step in report.steps:
        cost = f"{wording.duration(step.seconds):>10}{wording.amount(step.bytes_moved):>10}"
        rest = f"{wording.share(step.bandwidth_share):>11}  {wording.places(step.sources)}"
        yield f"{step.name:<{width}}{step.stage.launches:>10}{cost}{rest}", _tint(step)
    yield wording.method(report), 0


def _notes(report: Report) -> Iterator[tuple[str, int]]:
    yield from [("", 0)] * bool(report.notes)
    for note in report.notes:
        where = f" at {wording.place(note.source)}" if note.source else ""
        times = f" ({note.times:,} times)" * (note.times > 1)
        yield f"{note.kind}{where}: {note.reason}{times}", _YELLOW * (note.kind != "not fused")
        yield f"    to do: {note.advice}", 0


def _code(report: Report) -> Iterator[tuple[str, int]]:
    for number, stage in enumerate(report.stages):
        listings = {f"plan {number}, graph": str(stage.plan.graph)}
        listings |= {f"{each.name}, {form}": text for each in stage.kernels for form, text in each.listings.items()}
        for title, text in listings.items():
            yield from ((line, 0) for line in ("", f"{title}:", *textwrap.indent(text.expandtabs(), "  ").split("\n")))
