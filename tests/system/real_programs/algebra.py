import numpy as np

random = np.random.default_rng(0)
for dtype in (np.float32, np.float64, np.complex64, np.complex128):
    a, b = (random.integers(-3, 4, shape).astype(dtype) for shape in ((300, 200), (200, 12)))
    print((a @ b).sum(), (a.T @ a).sum(), (a @ b[:, 0]).sum(), (a[::2] @ b).sum())
    square = a.conj().T @ a + 1000 * np.eye(200, dtype=dtype)
    assert np.allclose(square @ np.linalg.solve(square, b), b, atol=1e-3)
    factor = np.linalg.cholesky(square)
    assert np.allclose(factor @ factor.conj().T, square, atol=0.1)
