"""JAX under `jit`, in 64 bits. It cannot compile the six programs whose result size depends on the data."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.ops import segment_max, segment_sum

from benchmarks.contenders import Contender

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # Every call is waited for, so a hand-over only adds time.

STATIC = {"edge_softmax": (2,), "coo_to_csr": (3,)}
# JAX's arrays are immutable: these programs donate arguments, and return the new values before their result.
DONATED = {"adam_step": (0, 2, 3), "heat_steps": (0,)}


class Jax(Contender):
    def program(self, name):
        if name not in globals():
            return None
        return jax.jit(globals()[name], static_argnums=STATIC.get(name), donate_argnums=DONATED.get(name))

    def convert(self, argument):
        return jnp.array(argument).block_until_ready()

    def bind(self, program, arguments):
        for position in STATIC.get(program.__name__, ()):
            arguments[position] = int(arguments[position])
        donated = DONATED.get(program.__name__)

        def call():
            result = program(*arguments)
            # One output stands for all, and waiting on it is cheaper than `jax.block_until_ready`.
            (result[0] if type(result) is tuple else result).block_until_ready()
            return result

        def call_in_place():
            result = call()
            for position, value in zip(donated, result, strict=False):
                arguments[position] = value
            return result[len(donated) :]

        return call_in_place if donated else call


def normal_cdf(d):
    k = 1.0 / (1.0 + 0.2316419 * jnp.abs(d))
    poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * jnp.exp(-0.5 * d * d) * poly
    return jnp.where(d > 0, 1.0 - tail, tail)


def black_scholes(spot, strike, years, rate, vol):
    spread = vol * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + (rate + 0.5 * vol * vol) * years) / spread
    discounted = strike * jnp.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)
    return call, call - spot + discounted


def haversine(lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = map(jnp.radians, (lat1, lon1, lat2, lon2))
    a = jnp.sin((lat2 - lat1) / 2) ** 2 + jnp.cos(lat1) * jnp.cos(lat2) * jnp.sin((lon2 - lon1) / 2) ** 2
    return 12742.0 * jnp.arcsin(jnp.sqrt(a))


def residual_layer_norm(x, residual, gain, bias):
    h = x + residual
    centered = h - h.mean(axis=-1, keepdims=True)
    return centered * lax.rsqrt((centered**2).mean(axis=-1, keepdims=True) + 1e-5) * gain + bias


def masked_softmax(scores, lengths):
    return jax.nn.softmax(jnp.where(jnp.arange(scores.shape[1]) < lengths[:, None], scores, -jnp.inf), axis=1)


def lstm_gates(gates, bias, cell):
    i, f, g, o = jnp.split(gates + bias, 4, axis=1)
    cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(cell), cell


def adam_step(weights, grad, m, v, step):
    m = 0.9 * m + 0.1 * grad
    v = 0.999 * v + 0.001 * grad * grad
    return weights - 1e-3 * (m / (1 - 0.9**step)) / (jnp.sqrt(v / (1 - 0.999**step)) + 1e-8), m, v


def heat_steps(u):
    def step(_, u):
        return u + jnp.pad(0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]), 1)

    u = lax.fori_loop(0, 4, step, u)
    return u, u.sum()


def nearest_center(points, centers):
    distance = sum((points[:, axis, None] - centers[:, axis]) ** 2 for axis in range(points.shape[1]))
    return distance.argmin(axis=1), distance.min(axis=1)


def filtered_revenue(price, discount, quantity, day):
    keep = (day >= 365) & (day < 1825) & (discount >= 0.03) & (quantity < 40)
    return jnp.where(keep, price * discount, 0.0).sum()


def embedding_bag(table, ids, offsets):
    lengths = jnp.diff(offsets)
    bag = jnp.repeat(jnp.arange(len(lengths)), lengths, total_repeat_length=len(ids))
    return segment_sum(table[ids], bag, len(lengths), indices_are_sorted=True) / lengths[:, None].astype(table.dtype)


def message_passing(features, src, dst, weight):
    return jax.nn.relu(segment_sum(features[src] * weight[:, None], dst, len(features)))


def edge_softmax(logits, dst, nodes):
    e = jnp.exp(logits - segment_max(logits, dst, nodes)[dst])
    return e / segment_sum(e, dst, nodes)[dst]


def coo_to_csr(row, col, value, rows):
    order = jnp.argsort(row, stable=True)
    return jnp.cumulative_sum(jnp.bincount(row, length=rows), include_initial=True), col[order], value[order]


def binned_mean(x, y, edges):
    bin_of = jnp.searchsorted(edges, x, method="scan_unrolled")
    return segment_sum(y, bin_of, len(edges) + 1) / jnp.maximum(jnp.bincount(bin_of, length=len(edges) + 1), 1)
