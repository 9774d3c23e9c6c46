"""Checks and times ten programs from images, meshes, signals, statistics and finance, beside NumPy."""

from argparse import ArgumentParser
from copy import deepcopy
from functools import partial
from statistics import geometric_mean

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import plait
from benchmarks.answers import Answer
from benchmarks.measure import median_seconds
from benchmarks.report import duration, table
from benchmarks.workloads import Workload, workload

FIELDS: dict[str, Workload] = {}
program = partial(workload, registry=FIELDS)


# Images


def photo(rng, n):
    side = int((n / 3) ** 0.5)
    ramp = np.add.outer(np.arange(side), np.arange(side + 5)) * (90 / side)
    return (ramp[..., None] + rng.integers(0, 64, (side, side + 5, 3))).astype(np.uint8)


@program("images", lambda r, n: (photo(r, n), 40.3))
def thin_edges(rgb, threshold):
    """Sobel gradients, then Canny's suppression of all but the crest of each edge."""
    gray = rgb[..., :3].astype(float) @ [0.25, 0.625, 0.125]
    p = np.pad(gray, 1, mode="reflect")
    gx = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    gy = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    magnitude = np.sqrt(gx**2 + gy**2)
    sector = np.round(np.rad2deg(np.arctan2(gy, gx)) % 180 / 45).astype(int) % 4
    keep = np.zeros(gray.shape, dtype=bool)
    for k, shift in enumerate([(0, 1), (1, 1), (1, 0), (1, -1)]):
        ahead = np.roll(magnitude, shift, axis=(0, 1))
        behind = np.roll(magnitude, tuple(-s for s in shift), axis=(0, 1))
        keep |= (sector == k) & (magnitude >= ahead) & (magnitude >= behind)
    keep[[0, -1], :] = keep[:, [0, -1]] = False
    return np.uint8(255) * (keep & (magnitude > threshold))


@program("images", lambda r, n: (photo(r, n), 17.0))
def equalize_and_rotate(image, degrees):
    """Equalizes the histogram, then rotates about the center with bilinear sampling."""
    hist, _ = np.histogram(image.flatten(), 256, [0, 256])
    cdf = hist.cumsum()
    low = cdf[np.nonzero(cdf)[0][0]]
    image = np.clip((cdf - low) * 255 / (cdf[-1] - low), 0, 255).astype("uint8")[image]

    h, w = image.shape[:2]
    theta = np.deg2rad(degrees)
    yy, xx = np.indices((h, w)) - np.array([h - 1, w - 1]).reshape(2, 1, 1) / 2
    x = np.cos(theta) * xx + np.sin(theta) * yy + (w - 1) / 2
    y = np.cos(theta) * yy - np.sin(theta) * xx + (h - 1) / 2
    x0, y0 = np.floor(x).astype(int).clip(0, w - 2), np.floor(y).astype(int).clip(0, h - 2)
    fx, fy = (x - x0)[..., np.newaxis], (y - y0)[..., np.newaxis]
    top = image[y0, x0] * (1 - fx) + image[y0, x0 + 1] * fx
    bottom = image[y0 + 1, x0] * (1 - fx) + image[y0 + 1, x0 + 1] * fx
    out = top * (1 - fy) + bottom * fy
    out[(x < 0) | (x > w - 1) | (y < 0) | (y > h - 1)] = 0
    return np.rint(out).astype(image.dtype)


# Meshes


def terrain(rng, n):
    side = int((n / 6) ** 0.5) + 2
    vertices = np.column_stack([*np.divmod(np.arange(side * side), side), np.zeros(side * side)])
    corner = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([corner + np.array([0, side, 1]), corner + np.array([1, side, side + 1])])
    return vertices + rng.uniform(-0.3, 0.3, vertices.shape), faces


@program("meshes", terrain)
def normals_and_curvature(vertices, faces):
    """Area-weighted vertex normals, and Gaussian curvature from the angle defect."""
    triangles = vertices[faces]
    face_normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = 0.5 * np.linalg.norm(face_normals, axis=1)
    normals = np.zeros_like(vertices)
    defect = np.full(len(vertices), 2 * np.pi)
    for i in range(3):
        np.add.at(normals, faces[:, i], face_normals)
        u = triangles[:, (i + 1) % 3] - triangles[:, i]
        v = triangles[:, (i + 2) % 3] - triangles[:, i]
        cosine = np.einsum("ij,ij->i", u, v) / (np.linalg.norm(u, axis=1) * np.linalg.norm(v, axis=1))
        np.subtract.at(defect, faces[:, i], np.arccos(np.clip(cosine, -1.0, 1.0)))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(min=1e-12)
    return normals, defect / (np.bincount(faces.ravel(), np.repeat(areas, 3), len(vertices)) / 3)


@program("meshes", terrain)
def subdivide(vertices, faces):
    """Splits each triangle in four, and finds the vertices on the boundary."""
    edges = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape((-1, 2)), axis=1)
    edges, inverse, counts = np.unique(edges, axis=0, return_inverse=True, return_counts=True)
    ab, bc, ca = (inverse.reshape(-1, 3) + len(vertices)).T
    a, b, c = faces.T
    finer = np.column_stack([a, ab, ca, ab, b, bc, ca, bc, c, ab, bc, ca]).reshape(-1, 3)
    return np.vstack((vertices, vertices[edges].mean(axis=1))), finer, np.unique(edges[counts == 1])


# Signals


def hz_to_mel(hz):
    return 2595 * np.log10(1 + hz / 700.0)


@program("signals", lambda r, n: (r.standard_normal(n), 16_000))
def mel_cepstrum(signal, rate, n_fft=256, hop=128, n_mels=26, n_ceps=13):
    emphasized = np.append(signal[0], signal[1:] - 0.97 * signal[:-1])
    frames = sliding_window_view(emphasized, n_fft)[::hop] * np.hamming(n_fft)
    power = np.abs(np.fft.rfft(frames, n_fft)) ** 2 / n_fft
    corners = 700 * (10 ** (np.linspace(0, hz_to_mel(rate / 2), n_mels + 2) / 2595) - 1)
    freqs = np.fft.rfftfreq(n_fft, d=1.0 / rate)
    bank = np.array([np.interp(freqs, corners[m : m + 3], [0, 1, 0]) for m in range(n_mels)])
    energy = np.dot(power, bank.T)
    energy = 20 * np.log10(np.where(energy == 0, np.finfo(float).eps, energy))
    dct = np.cos(np.pi / n_mels * np.outer(np.arange(n_ceps), np.arange(n_mels) + 0.5))
    cepstrum = energy @ dct.T
    return cepstrum - np.mean(cepstrum, axis=0)


@program("signals", lambda r, n: (np.sin(np.arange(n) * (np.pi / 200)) ** 64 + r.normal(0, 0.01, n), 250.0))
def heart_rate(ecg, fs):
    """Pan and Tompkins's beat detector, and the variability of the intervals."""
    ecg = ecg - np.median(ecg)
    width = int(0.15 * fs)
    envelope = np.convolve(np.gradient(ecg) ** 2, np.ones(width) / width, mode="same")
    above = envelope > envelope.mean() + 0.5 * envelope.std()
    (onsets,) = np.where(np.diff(above.astype(np.int8), prepend=0) == 1)
    beats = onsets[np.r_[True, np.diff(onsets) > 0.25 * fs]]
    if beats.size < 3:
        raise ValueError(f"found only {beats.size} beats")
    rr = np.ediff1d(beats) / fs
    rate = np.interp(np.arange(len(ecg)), beats[1:], 60 / rr)
    return beats, rate, float(np.sqrt(np.mean(np.square(np.diff(rr)))))


# Statistics


@program("statistics", lambda r, n: (r.normal(size=(n // 4, 4)), r.normal(size=(3, 4)), np.stack([np.eye(4)] * 3)))
def gaussian_mixture_step(x, means, covariances):
    """One round of expectation and maximization."""
    n, d = x.shape
    log_p = np.empty((n, len(means)))
    for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        delta = x - mean
        _, log_det = np.linalg.slogdet(covariance)
        log_p[:, k] = -0.5 * (np.sum(delta @ np.linalg.inv(covariance) * delta, 1) + log_det + d * np.log(2 * np.pi))
    total = np.logaddexp.reduce(log_p, axis=1)
    weights = np.exp(log_p - total[:, None])
    means = np.array([np.average(x, axis=0, weights=w) for w in weights.T])
    covariances = np.array([np.cov(x, rowvar=False, aweights=w, bias=True) for w in weights.T])
    return weights.mean(0), means, covariances, total.sum()


@program("statistics", lambda r, n: (np.ceil(r.exponential(300, n)), r.random(n) < 0.7))
def kaplan_meier(durations, observed):
    """The survival curve with Greenwood's band, and the median time."""
    durations, observed = np.asarray(durations, dtype=float), np.asarray(observed).astype(bool)
    assert durations.shape == observed.shape and not np.isnan(durations).any()
    times, deaths = np.unique(durations[observed], return_counts=True)
    at_risk = len(durations) - np.searchsorted(np.sort(durations), times, side="left")
    survival = np.cumprod(1 - deaths / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.nan_to_num(survival * np.sqrt(np.cumsum(deaths / (at_risk * (at_risk - deaths)))))
    band = np.clip(survival + 1.96 * np.array([[-1], [1]]) * error, 0, 1)
    return np.insert(times, 0, 0), np.insert(survival, 0, 1), band, times[np.argmax(survival <= 0.5)]


# Finance


def prices_with_gaps(rng, n):
    prices = 100 * np.exp(rng.normal(0, 0.01, (n // 50, 50)).cumsum(axis=0))
    prices[1:][rng.random((n // 50 - 1, 50)) < 0.02] = np.nan
    return prices, 10


@program("finance", prices_with_gaps)
def momentum_backtest(prices, lookback):
    """Buys the best fifth of the assets each day and sells the worst."""
    last_seen = np.where(~np.isnan(prices), np.arange(prices.shape[0])[:, None], 0)
    np.maximum.accumulate(last_seen, axis=0, out=last_seen)
    prices = prices[last_seen, np.arange(prices.shape[1])]
    returns = np.diff(prices, axis=0) / prices[:-1]
    momentum = prices[lookback:-1] / prices[: -lookback - 1] - 1
    rank = momentum.argsort(axis=1).argsort(axis=1) / (momentum.shape[1] - 1)
    position = np.select([rank >= 0.8, rank <= 0.2], [1.0, -1.0], default=0.0)
    position /= np.abs(position).sum(axis=1, keepdims=True)
    turnover = np.abs(np.diff(position, axis=0, prepend=0)).sum(axis=1)
    pnl = np.nansum(position * returns[lookback:], axis=1) - 1e-4 * turnover
    equity = (1 + pnl).cumprod()
    var = np.percentile(pnl, 5)
    sharpe = np.sqrt(252) * pnl.mean() / pnl.std(ddof=1)
    return equity, sharpe, (equity / np.maximum.accumulate(equity) - 1).min(), var, pnl[pnl <= var].mean()


@program("finance", lambda r, n: (r.standard_normal((8, n // 8)), 36.0, 40.0, 0.06, 0.2))
def american_put(shocks, spot, strike, rate, vol):
    """Longstaff and Schwartz's regression, on antithetic paths over one year."""
    shocks = np.concatenate((shocks, -shocks), axis=1)
    steps, paths = shocks.shape
    dt = 1 / steps
    s = spot * np.exp(np.cumsum((rate - vol**2 / 2) * dt + vol * np.sqrt(dt) * shocks, axis=0))
    payoff = np.maximum(strike - s, 0)
    value = payoff[-1].copy()
    for t in reversed(range(steps - 1)):
        value *= np.exp(-rate * dt)
        in_the_money = payoff[t] > 0
        fit = np.polyfit(s[t, in_the_money], value[in_the_money], deg=2)
        value = np.where(in_the_money & (payoff[t] > np.polyval(fit, s[t])), payoff[t], value)
    return np.exp(-rate * dt) * value.mean(), value.std() / paths**0.5


def compare(name: str, n: int, registry: dict[str, Workload]) -> tuple[float, float]:
    """Checks plait's answer, traced and replayed. Gives NumPy's time and plait's."""
    _, function, inputs = registry[name]
    arguments, jitted = inputs(np.random.default_rng(0), n), plait.jit(function)
    answer = Answer(name, arguments, registry)
    for _ in range(2):
        fresh = deepcopy(arguments)  # the program may write them
        if fault := answer.fault_in(jitted(*fresh), fresh):
            raise SystemExit(f"{name}: {fault}")
    return tuple(median_seconds(partial(partial, f, *arguments)) for f in (function, jitted))


def main(arguments: list[str] | None = None, registry: dict[str, Workload] = FIELDS, about: str = __doc__) -> None:
    parser = ArgumentParser(description=about)
    parser.add_argument("-p", "--programs", nargs="+", choices=registry, default=list(registry), metavar="NAME")
    parser.add_argument("-n", "--elements", type=int, default=1_000_000)
    options = parser.parse_args(arguments)
    times = {name: compare(name, options.elements, registry) for name in options.programs}
    rows = [[name, registry[name].family, duration(a), duration(b), f"{a / b:.1f}"] for name, (a, b) in times.items()]
    print(table(["program", "field", "NumPy", "plait", "speedup"], rows))
    print(f"\nGeometric mean: {geometric_mean(a / b for a, b in times.values()):.1f}")


if __name__ == "__main__":
    main()
