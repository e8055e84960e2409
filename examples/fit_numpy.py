"""Fits a linear model by gradient descent. It knows nothing of truegemm."""

import numpy as np


def main() -> None:
    random = np.random.default_rng(0)
    inputs = random.standard_normal((512, 128), dtype=np.float32)
    targets = inputs @ random.standard_normal((128, 64), dtype=np.float32)
    weights = np.zeros((128, 64), dtype=np.float32)
    for _ in range(20):
        errors = inputs @ weights - targets
        weights -= 0.5 / len(inputs) * (inputs.T @ errors)
    print(f"mean squared error {np.mean((inputs @ weights - targets) ** 2):.4f}")


if __name__ == "__main__":
    main()
