"""The programs of test_gpu_graphs.py. The first argument names one."""

import ctypes
import itertools
import os
import statistics
import sys
from pathlib import Path

import torch

CUDA = ctypes.CDLL("libcuda.so.1")
MIB = 1 << 20


def operands(side, dtype=torch.bfloat16):
    return torch.randn(3, side, side, device="cuda", dtype=dtype)


def capture(a, b, d, calls=1, **options):
    graph = torch.cuda.CUDAGraph(**options)
    graph.capture_begin()
    for _ in range(calls):
        torch.mm(a, b, out=d)
    graph.capture_end()
    return graph


def on_a_stream(program):
    def run():
        with torch.cuda.stream(torch.cuda.Stream()):
            a, b, d = operands(64)
            torch.mm(a, b, out=d)
            program(a, b, d)
        torch.cuda.synchronize()

    return run


@on_a_stream
def updates(*_):
    """Keeps 120 captures alive, and updates one graph from each. The last product has a NaN."""
    kept = [operands(2048) for _ in range(120)]
    graphs = [capture(*each, keep_graph=True) for each in kept]
    graphs[0].instantiate()
    executable = ctypes.c_void_p(graphs[0].raw_cuda_graph_exec())
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    outcome = (ctypes.c_int64 * 4)()
    for graph, (a, _, d) in zip(graphs, kept, strict=True):
        source = ctypes.c_void_p(graph.raw_cuda_graph())
        assert CUDA.cuGraphExecUpdate_v2(executable, source, outcome) == 0, list(outcome)
        a.zero_()
        assert CUDA.cuGraphLaunch(executable, stream) == 0
        assert not d.any()
    # The updated graph must keep its checks when the capture that they came from is gone.
    del graph, graphs[1:]
    kept[-1][0][3, 3] = torch.nan
    assert CUDA.cuGraphLaunch(executable, stream) == 0


@on_a_stream
def many_destroyed(a, b, d):
    """Makes 45,002 calls. The first graph has a NaN, and so has the last."""
    for round_ in range(45):
        a[3, 3] = torch.nan if round_ == 0 else 1
        graph = capture(a, b, d, 1000)
        graph.replay()
        torch.cuda.synchronize()
        del graph
    a[3, 3] = torch.nan
    capture(a, b, d).replay()


@on_a_stream
def many_alive(a, b, d):
    graphs = [capture(a, b, d, 600) for _ in range(50)]
    for graph in graphs:
        graph.replay()


@on_a_stream
def replays(a, b, d):
    """Replays one call 40,000 times, with a NaN in the second half."""
    graph = capture(a, b, d)
    for replay in range(40_000):
        if replay == 20_000:
            a[3, 3] = torch.nan
        graph.replay()


def green_contexts():
    """Prints the MiB of the GPU that are lost to a context. The last call has a NaN."""
    from torch.cuda.green_contexts import GreenContext

    a = torch.ones(1001, 1001, device="cuda").half()
    free = []
    for _ in range(10):
        context = GreenContext.create(num_sms=16, device_id=0)
        context.set_context()
        for _ in range(10):
            assert ((a @ a) == 1001).all()
        torch.cuda.synchronize()
        context.pop_context()
        del context
        free.append(torch.cuda.mem_get_info()[0] // MIB)
    # Other processes use the GPU too, and a median is not moved by their few allocations.
    print(statistics.median_low(before - after for before, after in itertools.pairwise(free)))
    a[0, 0] = torch.nan
    (a @ a).cpu()


def contexts():
    """Prints the MiB of host memory that are lost to five contexts."""
    blas = ctypes.CDLL("libcublas.so.13")
    context, handle, matrix = (ctypes.c_void_p() for _ in range(3))
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    assert CUDA.cuInit(0) == 0
    pages = []
    for _ in range(7):
        assert CUDA.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
        assert blas.cublasCreate_v2(ctypes.byref(handle)) == 0
        assert CUDA.cuMemAlloc_v2(ctypes.byref(matrix), MIB) == 0
        assert CUDA.cuMemsetD8_v2(matrix, 0, MIB) == 0
        d = ctypes.c_void_p(matrix.value + MIB // 2)
        inputs = (matrix, 64, matrix, 64)
        assert blas.cublasSgemm_v2(handle, 0, 0, 64, 64, 64, one, *inputs, zero, d, 64) == 0
        assert CUDA.cuCtxSynchronize() == 0
        assert blas.cublasDestroy_v2(handle) == 0
        assert CUDA.cuCtxDestroy_v2(context) == 0
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    print((pages[-1] - pages[1]) * os.sysconf("SC_PAGESIZE") // MIB)


def decoding():
    """The weights change in place now and then, and at last one of them becomes a NaN."""
    layer = torch.nn.Linear(1024, 4096, device="cuda", dtype=torch.bfloat16).requires_grad_(False)
    x = torch.randn(8, 1024, device="cuda", dtype=torch.bfloat16)
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
    for step in range(600):
        x.normal_()
        if step % 100 == 30:
            layer.weight.normal_()
        if step % 100 == 60:
            layer.weight[step, 7] += 50
        graph.replay()
        assert torch.allclose(y, layer(x), rtol=0.02, atol=0.5)
    layer.weight[5, 5] = torch.nan
    graph.replay()
    torch.cuda.synchronize()


def long_products():
    """No product's checksums fit in the checks' default memory. The first also runs in a graph."""
    calls = []
    for rows, terms, dtype in [
        (1 << 21, 64, torch.bfloat16),
        (64, 1 << 21, torch.float32),
        (1 << 20, 16, torch.float64),
    ]:
        x = torch.randn(rows, terms, device="cuda", dtype=dtype)
        calls.append((x, torch.randn(terms, 64, device="cuda", dtype=dtype)))
    for x, w in calls * 40:
        x @ w
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.mm(*calls[0])
    for _ in range(5):
        graph.replay()
    torch.cuda.synchronize()


def jax_training():
    """Each step has its batch at a new address, so XLA captures the calls again."""
    os.environ["XLA_FLAGS"] = "--xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    def loss_of(weights, x):
        y = x
        for weight in weights:
            y = y + jnp.tanh(y @ weight.astype(jnp.bfloat16))
        return jnp.mean(jnp.square((y - x).astype(jnp.float32)))

    @jax.jit
    def step(weights, x):
        loss, gradients = jax.value_and_grad(loss_of)(weights, x)
        return jax.tree.map(lambda w, g: w - g, weights, gradients), loss

    keys = jax.random.split(jax.random.key(0), 206)
    weights = [0.01 * jax.random.normal(key, (2048, 2048)) for key in keys[:6]]
    batches, losses = [], []
    for key in keys[6:]:
        batches.append(jax.random.normal(key, (1024, 2048), jnp.bfloat16))
        weights, loss = step(weights, batches[-1])
        losses.append(float(loss))
    assert losses[-1] < losses[0]


globals()[sys.argv[1]]()
