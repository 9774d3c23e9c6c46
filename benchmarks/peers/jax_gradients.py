"""JAX's forward plus backward passes, each compiled as one program."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_max, segment_sum

from benchmarks.peers import jax as forward


def edge_softmax(logits, dst, nodes):
    # The peak cancels, so it needs no gradient.
    e = jnp.exp(logits - segment_max(jax.lax.stop_gradient(logits), dst, nodes)[dst])
    return e / segment_sum(e, dst, nodes)[dst]


def calls(task):
    form = edge_softmax if task.name == "edge_softmax" else getattr(forward, task.name)
    static = [1 + at for at in forward.STATIC.get(task.name, ())]
    program = jax.jit(task.forward_and_back(jax.vjp, form), static_argnums=static)
    arguments = jax.tree.map(
        lambda x: jnp.array(x) if isinstance(x, np.ndarray) else x, (task.cotangents, *task.inputs)
    )
    return [lambda: jax.block_until_ready(program(*arguments))]
