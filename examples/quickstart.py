"""Finds the decays of a particle among millions of collisions, with and without plait."""

import timeit

import numpy as np

import plait


def decay_masses(momentum, eta, phi, charge):
    """The invariant mass of each pair of muons that passes the cuts, and the mean of those near the Z boson's."""
    mass = np.sqrt(2 * momentum[0] * momentum[1] * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))
    keep = (charge[0] != charge[1]) & (momentum[0] > 20) & (momentum[1] > 20)
    masses = mass[keep]
    return masses, masses[np.abs(masses - 91.2) < 15].mean()


def main():
    rng, shape = np.random.default_rng(0), (2, 2_000_000)
    events = rng.exponential(40, shape), rng.normal(0, 1, shape), rng.uniform(-np.pi, np.pi, shape)
    events += (rng.choice(np.int8([-1, 1]), shape),)
    compiled = plait.jit(decay_masses, strict=True)  # or write @plait.jit above the function

    (masses, peak), (expected_masses, expected_peak) = compiled(*events), decay_masses(*events)
    np.testing.assert_allclose(masses, expected_masses, rtol=1e-9)
    np.testing.assert_allclose(peak, expected_peak, rtol=1e-12)
    print(f"{len(masses):,} of {shape[1]:,} events pass; those near the peak average {peak:.2f} GeV, as in NumPy.")

    for name, function in (("NumPy", decay_masses), ("plait", compiled)):
        seconds = min(timeit.repeat(lambda function=function: function(*events), number=1, repeat=5))
        print(f"{name}: {seconds * 1e3:6.1f} ms")


if __name__ == "__main__":
    main()
