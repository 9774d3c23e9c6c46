"""What to write instead, for each reason that the tracer or the fuser gives."""

from __future__ import annotations

import re

_OUTSIDE = "Move it out of the decorated function, or decorate the array work on each side of it."

# The first pattern that is found in a reason counts.
_ADVICE = {
    # Fusion
    "every thread needs this total": "Two passes are the least for this. If the total is known beforehand, pass it in.",
    "(assemble|update) is built as a whole": "If only its parts or their totals are needed, work on the parts instead.",
    "is built as a whole": "Sorts, scans and scatters go through memory. Filter before them, or use a narrower dtype.",
    "masks and repeats would be nested": "Combine the masks with `&`, and select once.",
    "index would be nested too deeply": "Use fewer reshapes and transposes in a row.",
    "too long to compile": "Nothing, unless this is a Python loop over columns or terms: make that an array axis.",
    "would be computed about": "Nothing: storing it is faster than computing it again.",
    # Levels
    "too many steps|loops over an array": "Replace the Python loop with operations on whole arrays.",
    "too little array work": "Decorate a caller that does more array work, or pass `strict=True`.",
    "copy a large array": "Make the small write after the last branch on the data, or use `np.where` for the branch.",
    "too varied to replay": "Pass changing settings as numbers or arrays, and replace branches with `np.where`.",
    "floating-point errors": 'Call it outside `np.errstate(...="raise")`, and test the result with `np.isfinite`.',
    "exact value of a float": "Use the number in arithmetic and comparisons only: do not format or hash it.",
    "it imports|fills the cache|gives this thread": "Nothing: this happens once, and later calls can replay.",
    r"generator": "Return a list or an array, or consume the generator inside the decorated function.",
    "replay cannot make": "Return arrays and numbers, in tuples, lists, dicts or dataclasses.",
    "handles an exception": "Test for the case with `if`, where it is common.",
    "raises an exception": "Nothing: calls that do not raise can still replay.",
    r"calls (print|format|repr|str|\.?(debug|info|warning|warn))\b": "Return the value, and print or log it outside.",
    r"\.(append|extend|add)\b": "Return the value, and let the caller add it to the container.",
    r"\.tolist\b": "Keep the data in arrays, and call `tolist` on the result.",
    "the fallback on this line": "Remove that fallback: a replay runs none of the function's Python.",
    "guard failed": "Nothing, if it is rare. Otherwise keep that value fixed, or use it in array arithmetic only.",
    "PLAIT_DISABLE": "Unset it.",
    # Fallbacks
    "dtype .* does not compile": "Convert to booleans, integers, float32 or float64 first. Number strings beforehand.",
    "complex numbers": "Work on `.real` and `.imag`.",
    "not aligned|elements overlap|shares memory": "Pass a copy of the array.",
    "it is given a": "Convert it with `np.asarray` before the call, and pass the array.",
    r"\b(vectorize|apply_along_axis|frompyfunc)\b": "Write the inner function with `np.where` and `axis=`.",
    "keyword|this `": 'Leave that keyword out, or give it a value that the manual\'s "What compiles" lists.',
    "a check on the data failed": "Look for an index out of range, or for shapes that only agree by broadcasting.",
    "could not be compiled": "This is a fault in plait: please report it. The result is still NumPy's.",
    "ran out of memory": "Call the function on smaller pieces.",
    "it calls|it stores|it reads|finalizer": _OUTSIDE,
}


def advice_for(reason: str) -> str:
    found = (advice for pattern, advice in _ADVICE.items() if re.search(pattern, reason))
    return next(found, 'Use a form that the manual\'s "What compiles" lists, or move it out of the decorated function.')
