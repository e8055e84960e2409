"""Calls BLAS's Fortran routines by name, for the programs that the tests run."""

import ctypes

import numpy as np

DTYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
ROUTINES = [t + r for t in "sdcz" for r in ("gemm", "gemv", "syrk")] + ["cherk", "zherk"]
PROCESS = ctypes.CDLL(None)
random = np.random.default_rng(0)


def call(name, *arguments):
    def as_array(value):
        if isinstance(value, str):
            return np.frombuffer(value.encode(), np.uint8)
        return np.array(value, np.int32) if isinstance(value, int) else np.asarray(value)

    arrays = [as_array(value) for value in arguments]
    lengths = [ctypes.c_size_t(1)] * 2
    getattr(PROCESS, name + "_")(*(ctypes.c_void_p(each.ctypes.data) for each in arrays), *lengths)


def matrix(rows, columns, dtype):
    values = random.standard_normal((rows, columns))
    if np.issubdtype(dtype, np.complexfloating):
        values = values + 1j * random.standard_normal((rows, columns))
    return np.asfortranarray(values, dtype)


def multiply(routine, m, k, alpha=1.5, beta=-0.5, spoil=lambda a, c: None):
    """Makes one call. Returns whether the program then holds the right result."""
    dtype, kind = DTYPES[routine[0]], routine[1:]
    n = 1 if kind == "gemv" else m
    a, b, c = matrix(m, k, dtype), matrix(k, n, dtype), matrix(m, n, dtype)
    if kind == "herk":
        np.fill_diagonal(c, c.diagonal().real)
    spoil(a, c)
    b = {"syrk": a.T, "herk": a.T.conj()}.get(kind, b)
    # einsum, since it calls no BLAS.
    with np.errstate(invalid="ignore"):
        exact = alpha * np.einsum("ik,kj", a.astype(np.clongdouble), b) + (beta * c if beta else 0)
    scalar = np.dtype(dtype).type(0).real.dtype.type if kind == "herk" else dtype
    alpha, beta = scalar(alpha), scalar(beta)
    if kind == "gemm":
        call(routine, "N", "N", m, n, k, alpha, a, m, b, max(k, 1), beta, c, m)
    elif kind == "gemv":
        call(routine, "N", m, k, alpha, a, m, b, 1, beta, c, 1)
    else:
        call(routine, "L", "N", m, k, alpha, a, m, beta, c, m)
        c, exact = np.tril(c), np.tril(exact)
    tolerance = 20 * np.finfo(dtype).eps * (k + 1)
    return np.allclose(c, exact, rtol=0, atol=tolerance, equal_nan=True)
