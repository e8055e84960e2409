"""The programs of test_gpu_routines.py. The first argument names one."""

import json
import os
import sys
import time

import numpy as np

RANDOM = np.random.default_rng(0)


def hard_matrices(n):
    """Yields a general and a symmetric matrix of each kind that could cause a false alarm."""
    normal, identity = RANDOM.standard_normal((n, n)), np.eye(n)
    gram = normal @ normal.T / n
    yield normal, gram + identity
    for digits in (3, 6, 14):
        q = np.linalg.qr(normal)[0]
        values = np.logspace(0, -digits, n)
        yield (q * values) @ q[::-1].T, (q * values) @ q.T
    points = np.linspace(0, 1, n)
    kernel = np.exp(-((points[:, None] - points) ** 2) * 50)
    yield kernel + 1e-3 * identity, kernel + 1e-3 * identity
    yield 0.1 + identity, 0.1 + identity
    yield abs(normal) + 10, np.minimum.outer(points, points) + 0.01
    scales = np.logspace(-8, 8, n)[RANDOM.permutation(n)]
    yield scales[:, None] * normal, scales[:, None] * (gram + identity) * scales
    yield normal * scales, 2 * identity - np.eye(n, k=1) - np.eye(n, k=-1)
    yield 1e-36 * normal, 1e-36 * (gram + identity)
    yield 1e30 * normal, 1e30 * (gram + identity)
    # The first has the largest growth of pivots, and the second is indefinite.
    growing = identity - np.tril(np.ones((n, n)), -1)
    growing[:, -1] = 1
    yield growing, normal + normal.T
    yield np.ones((n, n)), 0 * identity


def hard_problems(orders):
    for n in orders:
        pairs = list(hard_matrices(n))
        batches = [tuple(map(np.stack, zip(*pairs, strict=True)))] if n < 200 else []
        for a, s in pairs + batches:
            for dtype in (np.float32, np.float64, np.complex64):
                phase = 0.6 + 0.8j if dtype is np.complex64 else 1
                b = RANDOM.standard_normal((*a.shape[:-1], 3))
                yield (a * phase).astype(dtype), s.astype(dtype), b.astype(dtype)


def with_pytorch():
    import torch

    linalg = torch.linalg
    for index, arrays in enumerate(hard_problems((3, 130, 1000))):
        torch.backends.cuda.matmul.allow_tf32 = index % 5 == 4
        a, s, b = (torch.from_numpy(each).cuda() for each in arrays)
        linalg.solve_ex(a, b)
        linalg.solve_ex(a.mH.contiguous(), b[..., :1])
        linalg.lu_factor_ex(a[..., 1:, :])
        factor = linalg.cholesky_ex(s, upper=index % 2 == 0)[0]
        torch.cholesky_solve(b[..., :1], factor, upper=index % 2 == 0)
        linalg.solve_triangular(factor, a, upper=index % 2 == 0)
        linalg.solve_triangular(a, s, upper=True, left=False)
        torch.vdot(a.flatten(), s.flatten())
    torch.backends.cuda.matmul.allow_tf32 = False
    a = torch.randn(600, 600, device="cuda")
    linalg.lu_factor_ex(a + 100 * torch.eye(600, device="cuda"), pivot=False)
    linalg.solve_ex(torch.randn(50_000, 8, 8, device="cuda"), torch.randn(8, 1, device="cuda"))
    # cuSOLVER's other routines call cuBLAS's.
    for function in (linalg.eigh, linalg.qr, linalg.svdvals, linalg.inv):
        function(a)
    torch.cuda.synchronize()


def with_cupy():
    import cupy
    from cupyx.scipy import linalg

    for arrays in hard_problems((70,)):
        a, s, b = map(cupy.asarray, arrays)
        cupy.linalg.solve(a, b)
        factor = cupy.linalg.cholesky(s)
        if a.ndim == 2:
            linalg.solve_triangular(factor, b, lower=True)
            linalg.lu_solve(linalg.lu_factor(a, check_finite=False), b, 2, check_finite=False)
    cupy.cuda.Device().synchronize()


def with_jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    @jax.jit
    def solve(a, s, b):
        factor = jax.scipy.linalg.cho_factor(s)
        return jax.numpy.linalg.solve(a, b), jax.scipy.linalg.cho_solve(factor, b)

    for a, s, b in hard_problems((70,)):
        if a.dtype == np.float32:
            jax.block_until_ready(solve(a, s, b))


def faults():
    """Prints for each call whether the program got the right result."""
    import torch

    linalg = torch.linalg
    right = []
    for shape in ((300, 300), (40, 16, 16), (2500, 2500)):
        a = torch.randn(shape, dtype=torch.float64, device="cuda")
        a = a + a.mT + 4 * shape[-1] ** 0.5 * torch.eye(shape[-1], device="cuda")
        for call in (
            lambda a: linalg.lu_factor(a)[0],
            linalg.cholesky,
            lambda a: linalg.solve_triangular(a, a[..., :5], upper=False),
            lambda a: torch.dot(a.flatten(), a.flatten()),
        ):
            os.environ["FAULT"] = ""
            expected = call(a)
            os.environ["FAULT"] = "gross"
            right.append(torch.allclose(call(a), expected))
    print(json.dumps(right))


def graph():
    """Replays a solve three times, the second with a NaN. Prints whether a call has waited."""
    import torch

    a = torch.eye(64, device="cuda") + torch.rand(64, 64, device="cuda") / 64
    b = torch.randn(64, 8, device="cuda")
    torch.linalg.solve_triangular(a, b, upper=True)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        torch.linalg.solve_triangular(a, b, upper=True)
    for value in (1, np.nan, 1):
        b[5, 2] = value
        captured.replay()
        torch.cuda.synchronize()
        time.sleep(0.05)
    torch.cuda._sleep(1 << 30)
    slept = torch.cuda.Event()
    slept.record()
    torch.linalg.solve_triangular(a, b, upper=True)
    print("waited" if slept.query() else "did not wait")
    torch.cuda.synchronize()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
