"""The figures and source lines of a report, as the terminal and the page both show them."""

from __future__ import annotations

import ast
import contextlib
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from plait.ir.graph import Source
from plait.runtime.workers import num_threads
from plait.tools.measure import memory_bandwidth
from plait.tools.report import Note, Report, Step

LEVELS = {
    "replay": "Later calls check guards and launch kernels. None of the function's Python runs.",
    "retrace": "The function's Python runs on every call, and the array work between its effects is compiled.",
    "numpy": "The function runs as it is written, and nothing is compiled.",
}


class Line(NamedTuple):
    number: int
    text: str
    steps: list[Step]
    notes: list[Note]


class Excerpt(NamedTuple):
    file: str
    lines: list[Line]


def duration(seconds: float | None) -> str:
    return _scaled(seconds and seconds * 1e9, ["ns", "µs", "ms", "s"])


def amount(count: int | None) -> str:
    return _scaled(count, ["B", "kB", "MB", "GB", "TB"])


def _scaled(value: float | None, units: list[str]) -> str:
    if value is None:
        return "-"
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.3g} {units[0]}" if value < 999.5 else f"{value:,.0f} {units[0]}"


def share(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def place(source: Source) -> str:
    return f"{_short_name(source.file)}:{source.line}"


def _short_name(file: str) -> str:
    return _cell_name(file) or Path(file).name


def _cell_name(file: str) -> str | None:
    """Such as `In[2]`, for the made-up file of a notebook's cell."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    named = shell and shell.compile.format_code_name(file)
    return named[1] if named else None


def places(sources: Iterable[Source]) -> str:
    """Such as `a.py:3-5, 8`."""
    spans: defaultdict[str, list[list[int]]] = defaultdict(list)
    for file, line in sorted(sources):
        if spans[file] and spans[file][-1][-1] == line - 1:
            spans[file][-1][1:] = [line]
        else:
            spans[file].append([line])
    return "; ".join(
        f"{_short_name(file)}:{', '.join('-'.join(map(str, span)) for span in found)}" for file, found in spans.items()
    )


def figures(report: Report) -> dict[str, str]:
    """The headline numbers."""
    found = {}
    if usage := report.usage:
        found = {"calls": f"{usage.calls:,}", "time in all calls": duration(usage.seconds)}
        found |= {"traces": f"{usage.traces:,}", "time in traced calls": duration(usage.tracing_seconds)}
    found |= {"kernels": str(len(set(report.kernels))), "fallbacks": str(len(report.fallbacks))}
    if report.steps and all(step.seconds is not None for step in report.steps):
        found["compiled steps"] = duration(sum((step.seconds or 0) * step.stage.launches for step in report.steps))
    return found if usage else found | {"peak memory": amount(report.peak_bytes)}


def method(report: Report) -> str:
    """How the table of steps was measured."""
    if not any(step.seconds for step in report.steps):
        return "Steps are timed on the CPU only, and on at most 2 GiB of inputs."
    return (
        f"Best of a few runs on {counted(num_threads(), 'thread')}. Memory streams {memory_bandwidth() / 1e9:.0f} GB/s"
        " here; above 100%, the data was in a cache."
    )


def excerpts(report: Report) -> list[Excerpt]:
    """The functions that did the work, the reported one first. Code with no source to be found is left out."""
    steps: defaultdict[Source, list[Step]] = defaultdict(list)
    notes: defaultdict[Source | None, list[Note]] = defaultdict(list)
    for step in report.steps:
        for source in step.sources:
            steps[source].append(step)
    for note in report.notes:
        notes[note.source].append(note)
    spans: dict[tuple[str, int, int], None] = {}
    functions: dict[str, list[tuple[int, int]]] = {}
    for file, line in filter(None, [report.source, *sorted(steps), *notes]):
        if file not in functions:
            functions[file] = _functions(file)
        around = [(first, last) for first, last in functions[file] if first <= line <= last]
        shown = any(file == other and first <= line <= last for other, first, last in spans)
        if 0 < line <= len(_lines(file)) and not shown:
            spans[file, *max(around, default=(line, line))] = None
    found = []
    for file, first, last in spans:
        texts = [text.rstrip().expandtabs() for text in _lines(file)[first - 1 : last]]
        margin = min((len(text) - len(text.lstrip()) for text in texts if text), default=0)
        numbered = ((Source(file, line), text[margin:]) for line, text in enumerate(texts, first))
        lines = [Line(at.line, text, steps.get(at, []), notes[at]) for at, text in numbered]
        found.append(Excerpt(_cell_name(file) or file, lines))
    return found


def _lines(file: str) -> list[str]:
    """From Python 3.13 on, what was typed into the REPL is kept apart, by code object."""
    typed = (entry[2] for (name, *_), entry in getattr(linecache, "_interactive_cache", {}).items() if name == file)
    return linecache.getlines(file) or next(typed, [])


def _functions(file: str) -> list[tuple[int, int]]:
    """The first and last line of each."""
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        nodes = ast.walk(ast.parse("".join(_lines(file))))
        return [
            (min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))), node.end_lineno or node.lineno)
            for node in nodes
            if isinstance(node, ast.FunctionDef | ast.Lambda)
        ]
    return []
