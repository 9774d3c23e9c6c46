"""Reports as HTML that loads nothing and runs no script. Whatever is not `Markup` is escaped."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources

from plait.tools import picture, wording
from plait.tools.picture import HUES, style_of
from plait.tools.report import Kernel, Note, Report, Stage, Step

_MOST_PICTURES, _MOST_CHIPS = 6, 4
_TOKEN = re.compile(
    rf"""(?P<comment>#.*)|(?P<string>"[^"]*"|'[^']*')|(?P<keyword>\b(?:{"|".join(keyword.kwlist)})\b|^\s*@[\w.]+)"""
    r"|(?P<number>\b\d[\w.]*)"
)


class Markup(str):
    """Text that is HTML already."""


type Content = str | Iterable[Content]


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(content)
    return "".join(map(_markup, content))


def _tag(selector: str, *content: Content, **attributes: str) -> Markup:
    """`selector` is a name and classes, as in `div.line.k0`."""
    name, *classes = selector.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    spelled = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{spelled}>{_markup(content)}</{name}>")


def document(title: str, reports: list[Report], *, code: bool) -> str:
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark">'
    )
    body = _tag("body", Markup(fragment(reports, code=code)), style="margin:0;background:light-dark(#f6f7f9,#101318)")
    page = f"<!doctype html>{_tag('html', _tag('head', head, _tag('title', f'plait: {title}')), body, lang='en')}"
    return page.encode("ascii", "xmlcharrefreplace").decode()  # so that it can be saved in any encoding


def fragment(reports: list[Report], *, code: bool) -> str:
    """Its styles reach nothing outside it, so a notebook can show it inline."""
    style = resources.files(__package__).joinpath("page.css").read_text()
    style += "".join(f".plait article:has(.k{k}:hover) .has-k{k}{{--lit:var(--k{k})}}" for k in range(HUES))
    articles = [_article(report, code) for report in reports] or [_tag("p", "No decorated function was called.")]
    return _tag("div.plait", _tag("style", Markup(style)), articles)


def _article(report: Report, code: bool) -> Markup:
    figures = (_tag("div", _tag("dt", name), _tag("dd", value)) for name, value in wording.figures(report).items())
    header = _tag(
        "header",
        _tag("h1", report.name, _tag(f"span.level.{report.level}", report.level)),
        _tag("p", wording.LEVELS[report.level]),
        _tag("dl", figures),
    )
    sources = [_tag("section.source", _tag("h2", file), _tag("div.lines", map(_line, lines))) for file, lines in
               wording.excerpts(report)]  # fmt: skip
    main = [sources, _steps(report), _notes(report.notes)]
    columns = _tag("div.columns", _tag("div.main", main), _pictures(report.stages))
    return _tag("article", header, columns, _listings(report.stages) if code else ())


def _chip(step: Step, *, short: bool = False) -> Markup:
    return _tag(f"span.chip.{style_of(step)}", str(step.number) if short and isinstance(step, Kernel) else step.name)


def _line(line: wording.Line) -> Markup:
    styles = [style_of(step) for step in line.steps]
    trouble = [note for note in line.notes if note.kind != "not fused"]
    classes = [*(["trouble"] if trouble else [f"tint-{style}" for style in styles[:1]]), *(f"has-{x}" for x in styles)]
    chips: list[Content] = [_chip(step, short=True) for step in line.steps[:_MOST_CHIPS]]
    chips += ["…"] * (len(line.steps) > _MOST_CHIPS)
    chips += [_tag("span.chip.trouble", note.kind, title=note.reason) for note in trouble[-1:]]
    cells = _tag("span.line-number", str(line.number)), _tag("code", _highlighted(line.text)), _tag("span.chips", chips)
    return _tag(".".join(["div.line", *classes]), cells)


def _highlighted(text: str) -> Iterator[str]:
    done = 0
    for token in _TOKEN.finditer(text):
        yield from (text[done : token.start()], _tag(f"span.{token.lastgroup}", token[0]))
        done = token.end()
    yield text[done:]


def _steps(report: Report) -> Content:
    if not report.steps:
        return ()
    heads = _tag("tr", (_tag("th", name) for name in ("step", "launches", "time", "moved", "share of bandwidth")))
    libraries = ", ".join(dict.fromkeys(report.library_calls))
    footnote = _tag("p", wording.method(report), f" Library calls: {libraries}." * bool(libraries))
    return _tag("section.steps", _tag("h2", "Steps"), _tag("table", heads, map(_row, report.steps)), footnote)


def _row(step: Step) -> Markup:
    bar = _tag("span.bar", _tag("span", style=f"width:{min(step.bandwidth_share or 0, 1):.0%}"))
    cells: list[Content] = [
        [_chip(step), _tag("span.place", wording.places(step.sources))],
        f"{step.stage.launches:,}",
        wording.duration(step.seconds),
        wording.amount(step.bytes_moved),
        [bar, _tag("span.share", wording.share(step.bandwidth_share))],
    ]
    return _tag(f"tr.{style_of(step)}", (_tag("td", cell) for cell in cells))


def _notes(notes: list[Note]) -> Content:
    return _tag("section.notes", _tag("h2", "What to look at"), _tag("ul", map(_note, notes))) if notes else ()


def _note(note: Note) -> Markup:
    chip = _tag("span.chip.call" if note.kind == "not fused" else "span.chip.trouble", note.kind)
    where = _tag("span.place", wording.place(note.source)) if note.source else ""
    reason = _tag("b", _with_code(note.reason), f" ({note.times:,} times)" * (note.times > 1))
    return _tag("li", chip, _tag("div", reason, where, _tag("p", _with_code(note.advice))))


def _with_code(text: str) -> Content:
    return [_tag("code", part) if at % 2 else part for at, part in enumerate(re.split("`([^`]*)`", text))]


def _pictures(stages: tuple[Stage, ...]) -> Content:
    drawn = [stage for stage in stages if stage.steps]
    plans = []
    for number, stage in enumerate(drawn[:_MOST_PICTURES], 1):
        title = f"Plan {number} of {len(drawn)}" if len(drawn) > 1 else "Plan"
        title += f", launched {stage.launches:,} times" * (stage.launches > 1)
        plans.append(_tag("section.plan", _tag("h2", title), Markup(picture.draw(stage))))
    return _tag("div.side", plans) if plans else ()


def _listings(stages: tuple[Stage, ...]) -> Content:
    def listing(title: Content, text: str) -> Markup:
        return _tag("details", _tag("summary", title), _tag("pre", text))

    listings = []
    for stage in stages:
        listings.append(listing("graph", str(stage.plan.graph)))
        listings += [
            listing([_chip(each), form], text) for each in stage.kernels for form, text in each.listings.items()
        ]
    return _tag("section.listings", _tag("h2", "Code"), listings) if listings else ()
