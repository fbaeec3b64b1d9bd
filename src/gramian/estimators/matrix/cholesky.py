"""Cholesky's factor in doubles."""

import numpy as np

from gramian.linalg.matrices import Floats

_QUICK = 3500


def upper_factor(matrix: Floats) -> Floats | None:
    """None unless it is positive definite. It may be overwritten, and the lower part is junk."""
    from scipy.linalg import lapack

    if len(matrix) < _QUICK:
        own = matrix.T if matrix.flags.c_contiguous else matrix
        upper, failed = lapack.dpotrf(own, clean=False, overwrite_a=True)
        return None if failed else np.asarray(upper)
    try:  # NumPy copies, but lets go of the interpreter, so that Ctrl-C is heard
        return np.asarray(np.linalg.cholesky(matrix).T, float)
    except np.linalg.LinAlgError:
        return None
