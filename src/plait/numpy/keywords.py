"""Keywords that change nothing for a plain array on the host. Imported last, as it wraps the other files' rules."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from plait.tracing.context import require
from plait.tracing.table import Method, Rule, implements, rule_for

_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {"device": (None, "cpu"), "like": (None,), "subok": (True, False)}
_LIKES = (np.empty_like, np.zeros_like, np.ones_like, np.full_like)
_FROM_A_SHAPE = (np.empty, np.zeros, np.ones, np.full, np.arange, np.eye)
_TAKEN_BY: dict[str, tuple[Any, ...]] = {
    "device": (*_FROM_A_SHAPE, *_LIKES, np.linspace, np.asarray, np.asanyarray, np.astype),
    "like": (
        *(*_FROM_A_SHAPE, np.identity, np.tri),
        *(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray),
    ),
    "subok": (*_LIKES, np.array, np.copy, np.broadcast_to, Method("astype")),
}


def _dropping(keyword: str, rule: Rule) -> Rule:
    @functools.wraps(rule)
    def wrapped(*args: Any, **keywords: Any) -> Any:
        if keyword in keywords:
            value = keywords.pop(keyword)
            neutral = isinstance(value, bool | str | None) and value in _NEUTRAL_VALUES[keyword]
            require(neutral, f"this `{keyword}` does not compile")
        return rule(*args, **keywords)

    return wrapped


for _keyword, _functions in _TAKEN_BY.items():
    for _function in _functions:
        implements(_function)(_dropping(_keyword, rule_for(_function)))


@implements("__array_namespace__")
def _array_namespace(a: Any, /, *, api_version: Any = None) -> Any:
    return np.empty(0).__array_namespace__(api_version=api_version)
