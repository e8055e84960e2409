"""One of four ranks. Each makes another number of calls, and rank 2 gets a NaN in step 3."""

import sys
import time

import numpy as np
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
weights = np.full((32, 32), 1 / 32)
for step in range(5):
    batch = np.ones((8, 32))
    if (rank, step) == (2, 3) and "nan" in sys.argv:
        batch[0, 0] = np.nan
    for _ in range(1 + 10 * (rank == 2)):
        gradient = batch.T @ (batch @ weights)
    time.sleep(0.05)
    dist.all_reduce(torch.from_numpy(gradient))
    weights -= 1e-4 * gradient
if rank == 0:
    print(round(weights.sum(), 6))
dist.destroy_process_group()
