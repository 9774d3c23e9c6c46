"""Which release of NumPy is the specification, for the few rules that must know."""

import numpy as np

SINCE_2_6 = np.lib.NumpyVersion(np.__version__) >= "2.6.0"
