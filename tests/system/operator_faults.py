"""Plants a wrong tile in the results of attention, convolutions and 16-bit products.

`python operator_faults.py TRIALS` prints, for each case, how often truegemm caught the tile,
and how many findings the same case had without one.
"""

import json
import random
import sys

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import truegemm


class Fault(TorchDispatchMode):
    """It is entered first, and so is nearer to the kernels than truegemm is."""

    planned = None

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if self.planned and function._schema.name.endswith(self.planned[0]):
            output = result[self.planned[1]] if isinstance(result, tuple) else result
            self.planned = None
            spoilt = output.contiguous()
            columns = output.shape[-1] if output.shape[-1] >= 64 else output[0].numel()
            matrix = spoilt.view(-1, columns)
            row, column = (random.randrange(max(size - 63, 1)) for size in matrix.shape)
            tile = matrix[row : row + 64, column : column + 64]
            tile.copy_(torch.randn(tile.shape) * output.float().std())
            output.copy_(spoilt)
        return result


def randn(dtype, *shape):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def attention(dtype, key_heads=4, **options):
    q, k, v = (randn(dtype, 2, heads, 150, 64) for heads in (4, key_heads, key_heads))
    output = F.scaled_dot_product_attention(q, k, v, enable_gqa=key_heads != 4, **options)
    output.backward(torch.randn_like(output))


def convolution(dtype, function=F.conv2d, weight=(64, 32, 3, 3), **options):
    output = function(randn(dtype, 2, 32, 10, 10), randn(dtype, *weight), **options)
    output.backward(torch.randn_like(output))


def grouped(dtype):
    a, b = torch.randn(200, 64, dtype=dtype), torch.randn(3, 64, 96, dtype=dtype)
    torch._grouped_mm(a, b, torch.tensor([70, 70, 200], dtype=torch.int32))


def cases():
    padding = torch.arange(150) < torch.tensor([150, 90]).view(2, 1, 1, 1)
    attentions = {"causal": {"is_causal": True}, "masked": {"attn_mask": padding}}
    attentions["grouped-query"] = {"key_heads": 2, "is_causal": True}
    convolutions = {"plain": {"padding": 1}, "grouped": {"weight": (64, 8, 3, 3), "groups": 4}}
    convolutions["transposed"] = {
        "function": F.conv_transpose2d,
        "weight": (32, 64, 3, 3),
        "stride": 2,
    }
    for dtype in (torch.float32, torch.bfloat16):
        for name, options in attentions.items():
            for target in [("for_cpu", 0), *(("for_cpu_backward", i) for i in range(3))]:
                yield f"{name} attention {target} {dtype}", target, attention, dtype, options
        for name, options in convolutions.items():
            for target in [("::convolution", 0), *(("convolution_backward", i) for i in range(2))]:
                yield f"{name} convolution {target} {dtype}", target, convolution, dtype, options
    for dtype in (torch.bfloat16, torch.float16):
        linear = lambda t: F.linear(randn(t, 130, 96), randn(t, 80, 96), randn(t, 80))  # noqa: E731
        batched = lambda t: randn(t, 3, 50, 40) @ randn(t, 3, 40, 70)  # noqa: E731
        yield f"linear {dtype}", ("addmm", 0), linear, dtype, {}
        yield f"batched {dtype}", ("bmm", 0), batched, dtype, {}
    yield "grouped", ("grouped_mm", 0), grouped, torch.bfloat16, {}


def main(trials):
    random.seed(0)
    torch.manual_seed(0)
    results = {}
    with Fault() as fault, truegemm.watch(ops=True):
        for name, target, function, dtype, options in cases():
            function(dtype, **options)
            alarms, caught = len(truegemm.findings(clear=True)), 0
            for _ in range(trials):
                fault.planned = target
                function(dtype, **options)
                caught += [each.kind for each in truegemm.findings(clear=True)] == ["wrong_result"]
            results[name] = [caught, alarms]
    print(json.dumps(results))


if __name__ == "__main__":
    truegemm._runtime.native.set_printing(False)
    main(int(sys.argv[1]))
