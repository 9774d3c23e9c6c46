import inspect

import numpy as np
from differential import agrees, agrees_on

X = np.arange(6.0)


def by_keyword(function, *args):
    given = dict(zip(inspect.signature(function).parameters, args, strict=False))
    assert not inspect.getfullargspec(function).varargs and len(set(given)) <= len(
        inspect.getfullargspec(function).args
    )
    return function(**given), list(given)


def test_a_wrapper_that_names_its_arguments_replays():
    jitted = agrees(by_keyword, lambda x, factor: x * factor + 1, X, 2.0)
    result, names = jitted(lambda y, shift: y + shift, X, 2.0)
    assert (result.tolist(), names) == ((X + 2).tolist(), ["y", "shift"])


def test_other_uses_get_the_real_object():
    def describe(x):
        signature = inspect.signature(by_keyword)
        return x * 2, str(signature), signature.parameters["args"].kind, inspect.getfullargspec(by_keyword)[1]

    agrees_on(describe, [(X,)], strict=False)
    agrees_on(lambda x: (x * 2, inspect.signature(by_keyword)), [(X,)], strict=False)
