"""Checks the scans of operators against PyTorch, and the bounds that stand in for most of them.

python operator_scans.py DEVICE
"""

import random
import sys

import operator_devices
import torch
import torch.nn.functional as F

import truegemm
from truegemm._ops import observer
from truegemm._ops.operands import operand_of
from truegemm._ops.scanner import scanner_of
from truegemm._ops.triton_kernels import written_by

DEVICE = operator_devices.use(sys.argv[1])
TYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def scanned(outputs, inputs):
    parts = [tuple([operand_of(each) for each in own] for own in (outputs, inputs))]
    scanner = scanner_of(outputs[0].get_device())
    ticket = scanner.submit(parts, is_pointwise=True)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    scanner.poll(is_waiting=True)
    scanner.deliver(ticket)
    return parts[0]


def random_tensor(shape, dtype):
    """It may be permuted, misaligned or full of gaps."""
    order, step = random.sample(range(len(shape)), len(shape)), random.choice((1, 1, 2))
    count, offset = torch.Size(shape).numel(), random.randrange(9)
    memory = torch.full([count * step + offset + 9], torch.nan, dtype=dtype)
    tensor = memory[offset::step][:count].view([shape[axis] for axis in order])
    return tensor.permute([order.index(axis) for axis in range(len(shape))]).normal_()


def spoilt(tensor):
    for value in (torch.nan, torch.inf, -torch.inf):
        for _ in range(random.choice((0, 0, 1, 5))):
            tensor[tuple(random.choice((0, -1, random.randrange(n))) for n in tensor.shape)] = value
    return tensor


def marks_in(tensor):
    marks = {"nan": tensor.isnan(), "inf": tensor.isposinf(), "-inf": tensor.isneginf()}
    return {kind: own.reshape(-1) for kind, own in marks.items() if own.any()}


def a_scan_finds_what_pytorch_finds():
    copies = 0
    for trial in range(150):
        shape = [random.choice((1, 2, 3, 17, 40)) for _ in range(random.randrange(4))]
        shape += [40_001] * (trial % 10 == 0 and len(shape) < 2)
        dtype = random.choice(TYPES)
        output = spoilt(random_tensor(shape, dtype))
        narrow = [random.choice((1, size)) for size in shape[random.randrange(2) :]]
        inputs = [random_tensor(narrow, dtype) for _ in range(random.choice((1, 2, 9)))]
        if trial % 3 == 0:
            spoilt(inputs[-1])
        (first,), others = scanned([output], inputs)
        if not marks_in(output):
            assert first.found is None
            continue
        for tensor, operand in zip([output, *inputs], [first, *others], strict=True):
            marks = marks_in(tensor)
            assert {k: v[0] for k, v in operand.found.items()} == {
                kind: own.sum().item() for kind, own in marks.items()
            }
            assert all(marks[kind][index] for kind, (_, index) in operand.found.items())
            assert operand.copy is not None or marks_in(inputs[-1]) or output.numel() > 100_000
            if operand.copy is not None:
                copies += 1
                torch.testing.assert_close(
                    operand.copy, tensor.cpu(), rtol=0, atol=0, equal_nan=True
                )
        for kind, (_, index) in first.found.items():
            for tensor, operand in zip(inputs, others, strict=True):
                value = tensor.expand(shape).reshape(-1)[index].item()
                assert str(operand.values[kind]) == str(value)
    assert copies > 100


def the_ring_of_copies_is_reused():
    output = torch.randn(1_000_003)
    for trial in range(50):
        output[trial] = torch.nan
        (operand,), _ = scanned([output], [])
        assert operand.found == {"nan": (trial + 1, 0)}
        assert torch.equal(operand.copy[trial + 1 :], output[trial + 1 :].cpu())


def steps(x, y, index):
    """Calls the operators that have a rule of growth, with their gradients."""
    square = x[:, :8]
    yield from (x + y, x.sub(y, alpha=300), 7 - x, x * y, x * 1e4, x / 1e-4, x**2, x**3, x @ y.T)
    yield from (x.sum(), x.mean(1), x.half(), x.float(), torch.cat([x, y]), x[index], x.tanh())
    yield from (x.sigmoid(), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh"), x.softmax(1))
    yield from (x.log_softmax(1), F.cross_entropy(x, index), F.embedding(index, x), x.relu())
    yield from (torch.addmm(square, x, y.T, alpha=50), torch.native_dropout(x, 0.99, True)[0])
    yield from (x.clone().add_(y), x.clone().mul_(y), x.masked_fill(y > 0, 6e4), x * index[:, None])


def a_bound_never_hides_a_value():
    """Whatever the sizes, each output that is not finite must have been read."""
    after, records = observer.Tracer.after, []
    observer.Tracer.after = lambda self, record: (records.append(record), after(self, record))
    add_result, truths = observer.Record.add_result, {}

    def add_and_note(record, result, pairs):
        add_result(record, result, pairs)
        truths[record] = [(each, tensor.isfinite().all()) for each, tensor in pairs]

    observer.Record.add_result = add_and_note
    with truegemm.watch(ops=True):
        for dtype in TYPES[1:]:
            for root in (1, 1.1, 1.5, 2, 3, 4, 8):
                size = torch.finfo(dtype).max ** (1 / root) * 0.9
                x, y = ((torch.rand(8, 200) * 1.2 - 0.2).mul(size).to(dtype) for _ in range(2))
                for result in steps(x.requires_grad_(), y, torch.full([8], 7)):
                    torch.autograd.grad(result, x, y[0, 0].to(result.dtype).expand_as(result))
    observer.Tracer.after, observer.Record.add_result = after, add_result
    outputs = [(each.operator.name, *pair) for each in records for pair in truths[each]]
    assert sum(not is_finite for *_, is_finite in outputs) > 200
    assert {
        name for name, operand, is_finite in outputs if not is_finite and not operand.found
    } == set()


def a_kernels_source_says_what_it_writes():
    source = """
        def kernel(x, index, first, second, third, fourth, N: tl.constexpr):
            row = second + tl.load(index) * N
            for _ in range(4):
                row += N
                tl.store(row, tl.load(x + tl.arange(0, N)))
            tl.atomic_add(first, 1.0)
            tl.make_tensor_descriptor(third, [N], [1], [N]).store([0], tl.load(x))
            helper(fourth, tl.load(x))
    """
    arguments = {"x", "index", "first", "second", "third", "fourth"}
    assert arguments - written_by(source) == {"x", "index"}


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    truegemm._runtime.native.set_printing(False)
    a_scan_finds_what_pytorch_finds()
    the_ring_of_copies_is_reused()
    a_bound_never_hides_a_value()
    a_kernels_source_says_what_it_writes()
    print("passed")
