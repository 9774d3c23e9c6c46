"""The `plait` command."""

from __future__ import annotations

import argparse
import atexit
import importlib.metadata
import os
import platform
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from plait._version import __version__
from plait.runtime import host
from plait.runtime.devices import devices
from plait.runtime.disk_cache import DiskCache
from plait.runtime.settings import settings

if TYPE_CHECKING:
    from plait.tools.report import Report


def main() -> None:
    parser = argparse.ArgumentParser("plait", description="A just-in-time compiler for NumPy code.")
    commands = parser.add_subparsers(required=True, metavar="command", dest="command")
    commands.add_parser("info", help="show versions, CPU features, devices, settings and the cache")
    cache = commands.add_parser("cache", help="`cache clear` deletes the machine code that is kept on disk")
    cache.add_argument("action", choices=["clear"])
    about = "run a script, then report on each decorated function that it called"
    explain = commands.add_parser("explain", help=about, description=f"{about.capitalize()}, on standard error.")
    explain.usage = "plait explain [--html FILE.html] [--code] script.py [its arguments ...]"
    explain.add_argument("--html", metavar="FILE", type=Path, help="write the report as a page instead")
    explain.add_argument("--code", action="store_true", help="add each kernel's loops, IR and assembly")
    explain.add_argument("script", nargs=argparse.REMAINDER, help="all that follows its name is the script's")
    options = parser.parse_args()
    try:
        settings.__wrapped__()  # not kept, since a script may yet set the variables
    except ValueError as error:
        parser.exit(2, f"plait: {error}\n")
    if options.command == "explain":
        _explain(explain, options.script, options.html, options.code)
    elif options.command == "cache":
        _clear_cache()
    else:
        _info()


def _info() -> None:
    import llvmlite.binding as llvm

    from plait.runtime.machine_code import host_features

    entries = DiskCache(settings().cache_dir).entries()
    facts = {
        "plait": __version__,
        "Python": f"{platform.python_version()} on {llvm.get_process_triple()}",
        **{name: importlib.metadata.version(name) for name in ("NumPy", "llvmlite", "bytecode")},
        "LLVM": ".".join(map(str, llvm.llvm_version_info)),
        "CPU": llvm.get_host_cpu_name(),
        "CPU features": " ".join(sorted(host_features())),
        "devices": ", ".join(devices()),
        **{f"PLAIT_{name.upper()}": int(x) if isinstance(x, bool) else x for name, x in settings()._asdict().items()},
        "cache": f"{_count(entries)}, {sum(path.stat().st_size for path in entries) / 1e6:.1f} MB",
    }
    wrapper = textwrap.TextWrapper(100, subsequent_indent=" " * 21, break_long_words=False, break_on_hyphens=False)
    sys.stdout.write("".join(wrapper.fill(f"{name:<21}{value}") + "\n" for name, value in facts.items()))


def _count(entries: list[Path]) -> str:
    return "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"


def _clear_cache() -> None:
    entries = DiskCache(settings().cache_dir).entries()
    try:
        for path in entries:
            path.unlink(missing_ok=True)
    except OSError as error:
        sys.exit(f"plait: {error}")
    print(f"Deleted {_count(entries)} from {settings().cache_dir}")


def _explain(parser: argparse.ArgumentParser, command: list[str], html: Path | None, code: bool) -> None:
    from plait.tools.session import Watcher, run_script

    if not command:
        parser.error("name a script to run")
    if html and html.suffix not in (".html", ".htm"):  # `--html script.py` must not overwrite the script
        parser.error(f"--html needs a file name that ends in .html, not {str(html)!r}")
    if html and not os.access(html if html.exists() else html.parent, os.W_OK):
        parser.error(f"cannot write {html}")
    try:
        source = Path(command[0]).read_bytes()
    except OSError as error:
        parser.error(f"cannot read {command[0]}: {error.strerror}")
    # The script may change folder or fork. Its threads and its own exit handlers end before this one runs.
    watcher, page = Watcher(), html and html.absolute()

    @atexit.register
    def report() -> None:
        _report(command[0], watcher.reports(), page, code)
        for option, given in (("--html FILE.html", html), ("--code", code)):
            if not given and (name := option.split()[0]) in (word.partition("=")[0] for word in command[1:]):
                hint = f"plait: {name} went to the script. If it is for plait: plait explain {option} {command[0]}"
                print(hint, file=sys.__stderr__)

    host.in_forked_child(lambda: atexit.unregister(report))
    run_script(command[0], source, command[1:])


def _report(script: str, reports: list[Report], html: Path | None, code: bool) -> None:
    from plait.tools.page import document

    assert sys.__stderr__ is not None
    if not getattr(sys.stdout, "closed", True):
        sys.stdout.flush()
    if html:
        html.write_text(document(script, reports, code=code))
        texts = [f"plait: wrote {html}"]
    else:
        color = sys.__stderr__.isatty() and not os.environ.get("NO_COLOR")
        texts = [report.text(code=code, color=color) for report in reports]
    print(
        "", f"\n\n{'-' * 80}\n".join(texts) or "plait: no decorated function was called", sep="\n", file=sys.__stderr__
    )
