"""Computes a product, or verifies one that something else computed."""

import math
from itertools import zip_longest
from typing import Any, Literal, TypeVar, cast

from truegemm import _cuda
from truegemm._arrays import Shape, library_of, type_name
from truegemm._constants import ACTIVATIONS, DEVICE, HOST, TYPES, code_of
from truegemm._controls import allowed_precision
from truegemm._runtime import native

Array = TypeVar("Array")
Activation = Literal["relu", "gelu"] | None

_WORKSPACE_BYTES = 32 << 20
# The tensor cores multiply these types from copies, which take this many bytes for each element.
_COPY_BYTES = {"float32": 7, "complex64": 25}
_MOST_WORKSPACE_BYTES = 256 << 20
_RESULT_TYPES = {"float8_e4m3fn": "bfloat16", "float8_e5m2": "bfloat16", "int8": "int32"}


def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    activation: Activation = None,
    out: Array | None = None,
) -> Array:
    """activation(a @ b + bias), with the shapes of numpy.matmul. No array is copied.

    The arrays are of one library and on one device, and the result is like them. On a GPU the
    product is queued in that library's current stream.
    """
    arrays = _given(a=a, b=b, bias=bias, out=out)
    library = library_of("a", a)
    gpu = library.gpu("a", a)
    for name, array in arrays.items():
        if type(own := library_of(name, array)) is not type(library):
            raise TypeError(f"a is of {type(library).__name__}, but {name} of {type(own).__name__}")
        if library.gpu(name, array) != gpu:
            raise ValueError(f"a is on {arrays['a'].device}, but {name} on {array.device}")
        library.check_operand(name, array)
    shape, dtype = _result_of(arrays)
    if out is None:
        arrays["out"] = library.empty(shape, dtype, a)
    else:
        library.prepare_output(out)

    product = _product(arrays, "out", HOST if gpu is None else DEVICE, activation)
    if gpu is None:
        product.multiply(0, None)
    else:
        # Freeing the workspace early is safe, because the library's allocator reuses it only in
        # this stream or this graph.
        workspace = library.empty((_workspace_bytes(arrays),), "uint8", a)
        exported, stream = library.export(workspace), library.stream(gpu)
        with _cuda.on_gpu(gpu):
            product.multiply(stream, exported)
            library.finish(stream)
    return cast(Array, arrays["out"])


def assert_matmul(
    a: object, b: object, d: object, *, bias: object = None, activation: Activation = None
) -> None:
    """Raises AssertionError unless every element of d is activation(a @ b + bias).

    The tolerance is the most that rounding can explain, given the types, the length of the sums,
    the device that holds d, and the precision in force.
    """
    __tracebackhide__ = True  # pytest leaves this frame out of its tracebacks.
    arrays = _given(a=a, b=b, bias=bias, d=d)
    memory = HOST if library_of("d", d).gpu("d", d) is None else DEVICE
    arrays = {name: library_of(name, array).on_host(array) for name, array in arrays.items()}
    shape, _ = _result_of(arrays)
    if fault := _product(arrays, "d", memory, activation).verify():
        index, message = fault
        batch = shape[: max(len(arrays["a"].shape), len(arrays["b"].shape), 2) - 2]
        place = f"in matrix {list(_unravelled(index, batch))}, " if batch else ""
        raise AssertionError(f"d is not the product of a and b: {place}{message}")


def _given(**arrays: Any) -> dict[str, Any]:
    return {
        name: array
        for name, array in arrays.items()
        if array is not None or name in ("a", "b", "d")
    }


def _workspace_bytes(arrays: dict[str, Any]) -> int:
    elements: int = math.prod(arrays["a"].shape) + math.prod(arrays["b"].shape)
    copies = elements * _COPY_BYTES.get(type_name(arrays["a"].dtype), 0)
    return min(_WORKSPACE_BYTES + copies, _MOST_WORKSPACE_BYTES)


def _result_of(arrays: dict[str, Any]) -> tuple[Shape, str]:
    """Returns the result's shape and default type. Raises if the arrays do not fit together."""
    types = {name: type_name(array.dtype) for name, array in arrays.items()}
    for name, dtype in types.items():
        if dtype not in TYPES:
            raise TypeError(f"{name} is of {dtype}, and must be of one of {', '.join(TYPES)}")
    if types["a"] != types["b"] and not all("float8" in types[name] for name in "ab"):
        raise TypeError(f"a is of {types['a']}, but b of {types['b']}")

    shapes = {name: tuple(array.shape) for name, array in arrays.items()}
    shape = _product_shape(shapes.pop("a"), shapes.pop("b"))
    if "bias" in shapes and _broadcast(bias := shapes.pop("bias"), shape) != shape:
        raise ValueError(f"bias has the shape {bias}, which does not broadcast to {shape}")
    for name, own in shapes.items():
        if own != shape:
            raise ValueError(f"{name} has the shape {own}, but the product has {shape}")
    return shape, _RESULT_TYPES.get(types["a"], types["a"])


def _product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError(f"{'b' if a else 'a'} is a scalar, and must have at least one axis")
    if a[-1] != b[-2:][0]:
        raise ValueError(f"the shapes {a} and {b} do not multiply: {a[-1]} is not {b[-2:][0]}")
    batch = _broadcast(a[:-2], b[:-2])
    if batch is None:
        raise ValueError(f"the batches of the shapes {a} and {b} do not broadcast")
    return batch + a[-2:-1] + b[-2:][1:]


def _broadcast(first: Shape, second: Shape) -> Shape | None:
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in reversed(pairs))


def _unravelled(index: int, shape: Shape) -> Shape:
    return (*_unravelled(index // shape[-1], shape[:-1]), index % shape[-1]) if shape else ()


def _product(
    arrays: dict[str, Any], output: str, memory: int, activation: Activation
) -> native.Product:
    typed = {
        name: (library_of(name, array).export(array), TYPES[type_name(array.dtype)])
        for name, array in arrays.items()
    }
    return native.Product(
        typed["a"],
        typed["b"],
        typed[output],
        typed.get("bias"),
        memory,
        code_of("activation", activation, ACTIVATIONS),
        allowed_precision.get(),
    )
