import numpy as np
import pytest
from differential import agrees, agrees_on, falls_back
from samples import function, layouts, values

import plait


def fft(source, parameters="x"):
    return function(f"F = np.fft; {source}", parameters)


@pytest.mark.parametrize("layout", layouts())
def test_every_transform_in_any_layout(layout):
    names = [name for name in np.fft.__all__ if "shift" not in name and "freq" not in name]
    agrees(fft(", ".join(f"F.{name}(x)" for name in names)), layouts((4, 6, 5))[layout])


@pytest.mark.parametrize("dtype", ["i4", "f4"])
@pytest.mark.parametrize(
    "source",
    [
        "F.fft(x, 8, 0, 'ortho'), F.rfft(x, n=3), F.irfft(F.rfft(x, axis=0), len(x), 0), F.ifft(x, 1), F.hfft(x, 7)",
        "F.rfftn(x, (3, -1), (1, 0)), F.irfft2(x, (4, 5), norm='forward'), F.fftn(x, None, [0]), F.ifft2(x[1:, ::2])",
        "F.fftshift(x), F.ifftshift(F.fft(x), 1), F.fftshift(x, axes=(0,)), F.fft(x[x[:, 0] > 0], axis=0)",
        "y = F.fft(x); y[0] = 0; y *= 2; F.fft(y, out=y), F.ifft(y), y.T, F.fftn(x, out=y + 1), F.fft(x[:, :1] * 1, 4)",
    ],
)
def test_keywords(source, dtype):
    agrees(fft(source), values((7, 6), dtype))


def test_a_filter_is_traced_once_for_all_lengths():
    source = "F.irfft(F.rfft(x) * (F.rfftfreq(len(x), d) < 1.5), len(x)) + F.fftfreq(len(x), d)"
    jitted = agrees_on(fft(source, "x, d"), [(values(n), 1 / n) for n in (16, 17, 100)])
    assert plait.stats(jitted).traces == 1
    assert plait.explain(jitted, values(9), 0.1).library_calls == ("rfft", "irfft")


@pytest.mark.parametrize("layout", ["c", "fortran"])
def test_a_result_owns_its_data_and_is_not_copied(layout):
    x = layouts()[layout]
    jitted = agrees(fft("F.fft(x)"), x)
    assert jitted(x).flags.owndata and not plait.explain(jitted, x).kernels


def test_a_transposed_result_is_also_an_operand_or_changed_in_place():
    agrees(fft("y = x + 1; z = F.fft(y); z[0] = 1; y, z, np.sort(y, 0), F.ifft(z)"), layouts()["fortran"])


@pytest.mark.parametrize("source", ["F.fft(x, 0)", "F.fft(x[:0])", "F.rfft(x * 1j)", "F.fft2(x)", "F.fftfreq(0) + x"])
def test_errors_are_numpys(source):
    falls_back(fft(source), values(8))
