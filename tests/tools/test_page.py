"""The page, as headless Chromium lays it out."""

import html
import json
import os
import re
import runpy
import shutil
import subprocess

import numpy as np
import pytest

import plait

MARKUP = "</code></style><script>document.title='ran'</script><img src=x> & é"
PROGRAM = f"""
import numpy as np
def model(table):
    x = table[{MARKUP[:14]!r}]  # {MARKUP}
    valid = x[x > 0]
    order = np.sort(valid - valid.mean())
    return np.vectorize(abs)(order[:3])
"""
INSPECT = """<script>
const all = selector => [...document.querySelectorAll(selector)], style = getComputedStyle;
const boxes = all("svg rect").map(box => box.getBoundingClientRect());
const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const facts = {
  title: document.title, heading: all("h1")[0].firstChild.data, active: all("script, img, link").length - 1,
  lines: all(".line code").map(line => line.textContent), labels: all("svg .title").map(label => label.textContent),
  edges: all(".line").map(line => style(line).borderLeftColor), chips: all("td .chip").map(chip => style(chip).color),
  overlaps: boxes.some(a => boxes.some(b => meet(a, b))), notes: all("li .chip").map(chip => chip.textContent),
  spills: all("svg g").some(g => g.getBBox().width > g.firstChild.getBBox().width + 1),
  scrolls: document.documentElement.scrollWidth > innerWidth, listings: all("details").length,
  ink: style(all("h1")[0]).color, paper: style(all(".plait")[0]).backgroundColor,
  outside: style(all("#outside")[0]).fontSize,
};
document.body.textContent = JSON.stringify(facts);
</script>"""


def facts_of(page, folder, *, dark, width):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    (folder / "page.html").write_text(f'{page}<h2 id="outside"></h2>{INSPECT}', "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # it will not start as root otherwise
    flags += [f"--window-size={width},900", f"--blink-settings=preferredColorScheme={int(not dark)}", "--dump-dom"]
    done = subprocess.run([browser, *flags, (folder / "page.html").as_uri()], capture_output=True, timeout=90)
    return json.loads(html.unescape(re.search(r"<body[^>]*>(\{.*\})", done.stdout.decode())[1]))


def brightness(color):
    return np.mean([int(part) for part in re.findall(r"\d+", color)[:3]])


@pytest.mark.parametrize(("dark", "inline", "width"), [(False, False, 1300), (True, True, 600)])
def test_the_page_in_a_browser(tmp_path, dark, inline, width):
    (file := tmp_path / "<b>model.py").write_text(PROGRAM, "utf-8")
    model = runpy.run_path(str(file))["model"]
    model.__qualname__ = MARKUP
    report = plait.explain(plait.jit(model, strict=True), {MARKUP[:14]: np.linspace(-1, 1, 10_000)})
    page = f'<meta charset="utf-8">{report._repr_html_()}' if inline else report.html(code=True)
    facts = facts_of(page, tmp_path, dark=dark, width=width)

    assert facts["lines"] == PROGRAM.splitlines()[2:] and facts["heading"] == MARKUP
    assert not facts["active"] and facts["title"] == ("" if inline else f"plait: {MARKUP}")
    assert {step.name for step in report.steps} | {f"table[{MARKUP[:14]!r}]"} <= set(facts["labels"])
    assert facts["edges"][2] == facts["chips"][0] != facts["chips"][1]  # a line has its first kernel's color
    assert {"retrace", "fallback", "not fused"} == set(facts["notes"]) and bool(facts["listings"]) != inline
    assert not (facts["overlaps"] or facts["spills"] or facts["scrolls"]) and facts["outside"] == "24px"
    assert (brightness(facts["ink"]) - brightness(facts["paper"])) * (1 if dark else -1) > 150
    assert not re.search(r"url\(|@import|href=", page)
