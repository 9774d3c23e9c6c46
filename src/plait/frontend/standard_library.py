"""What libraries wrap around their array code: caches, imports inside functions, and blocks that filter warnings."""

from __future__ import annotations

import functools
import gc
import importlib.util
import itertools
import sys
import types
import warnings
from typing import Any

from plait.frontend.calls import Call, handles, handles_instances, invoke
from plait.frontend.plain import frozen, frozen_keywords
from plait.tracing.context import current, require
from plait.tracing.journal import leaves
from plait.tracing.table import name_of

# Caches


def _entries(cached: Any) -> Any:
    """The dict behind `lru_cache`, which has no way to ask whether a call would hit."""
    function = vars(cached).get("__wrapped__")
    found = [before for before, part in itertools.pairwise(gc.get_referents(cached)) if part is function]
    require(len(found) == 1 and type(found[0]) is dict)
    return found[0]


@handles_instances(type(functools.cache(abs)))
def _call_cached(cached: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A hit runs none of the function's code, so it is a read from outside."""
    trace, entries, options = current(), _entries(cached), cached.cache_parameters()
    require(not kwargs and not options["typed"] and options["maxsize"] != 0)
    args = frozen(args, hashable=True)
    require(not any(map(trace.levels.has_lost, leaves(args))), "it is given a number that is differentiated")
    key = args[0] if len(args) == 1 and type(args[0]) in (int, str) else args
    if key not in entries:
        trace.warm_up(f"it fills the cache of {name_of(cached)}")
        return Call({}, args, cached)
    trace.program.check("{} is {} and {} in {}", trace.heap.source_of(cached), cached, key, entries)
    return trace.heap.admit(trace.program.let(cached(*args), "{}(*{})", cached, args, shared=False))


# Imports


def importing(name: str, level: int, members: tuple[str, ...] | None) -> None:
    """Importing what is loaded already only looks it up."""
    trace = current()
    if level:
        package = sys._getframe(2).f_globals.get("__package__") or ""
        if level > package.count(".") + bool(package):
            return trace.effect(f"it imports {name}")
        name = importlib.util.resolve_name("." * level + name, package)
    for part in dict.fromkeys((name, name if members else name.partition(".")[0])):
        module = sys.modules.get(part)
        if type(module) is not types.ModuleType or not vars(module).keys() >= set(members or ()):
            return trace.warm_up(f"it imports {name}")
        trace.program.check("{}[{}] is {}", sys.modules, part, module)
    return None


def imported(name: str, value: Any, module: Any) -> Any:
    return invoke(getattr, module, name) if type(module) is types.ModuleType and name in vars(module) else value


# Warnings. The filters of a block end with it, and to warn is an effect, so a replay may skip the block's edges.


@handles(warnings.catch_warnings)
def _catch_warnings(**options: Any) -> Any:
    require(options.keys() <= {"action", "category"} and not getattr(sys.flags, "context_aware_warnings", False))
    return current().heap.adopt(warnings.catch_warnings(**frozen_keywords(options)))


@handles(warnings.catch_warnings.__enter__)
def _enter(block: Any, /) -> None:
    trace = current()
    require(trace.heap.is_local(block))
    block.__enter__()
    trace.undo_log[block] = block.__exit__, None, None, None


@handles(warnings.catch_warnings.__exit__)
def _exit(block: Any, /, *exception: Any) -> None:
    require(current().undo_log.pop(block, None))
    block.__exit__(*exception)


def _add_filter(function: Any, /, *args: Any, **kwargs: Any) -> None:
    require(any(type(block) is warnings.catch_warnings for block in current().undo_log))
    args, kwargs = frozen(args), frozen_keywords(kwargs)
    warnings.filters = warnings.filters[:]  # the journal keeps the old list for earlier calls
    function(*args, **kwargs)


for _function in (warnings.simplefilter, warnings.filterwarnings):
    handles(_function)(functools.partial(_add_filter, _function))
