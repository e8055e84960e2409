"""`explain`, compared with the toolkit's own names and messages."""

import ctypes
import re
import shutil
from pathlib import Path

import pytest
from conftest import TRUEGEMM, execute

TOOLKIT = Path(shutil.which("nvcc") or "/no/toolkit/here").resolve().parents[1]
RUNTIME = TOOLKIT / "lib64/libcudart.so"
needs_toolkit = pytest.mark.skipif(not RUNTIME.exists(), reason="there is no CUDA toolkit")


def explain(*words):
    return execute(TRUEGEMM, "explain", *words).stdout


@pytest.mark.parametrize(
    ("message", "heading"),
    [
        ("700", "CUDA error 700: cudaErrorIllegalAddress"),
        ("illegal_address", "CUDA error 700"),
        ("RuntimeError: CUDA error: device-side assert triggered", "CUDA error 710"),
        ("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm(", "status 13"),
        ("cublasLtMatmul failed with status 15 in layer 3", "CUBLAS_STATUS_NOT_SUPPORTED"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1 GiB", "CUDA error 2:"),
    ],
)
def test_a_number_a_name_or_a_pasted_message(message, heading):
    assert heading in explain(message).splitlines()[0]


ENTRY = " ** On entry to {} parameter number {} had an illegal value".format
NOT_COMPATIBLE = (
    "A GPU with CUDA capability sm_{} is not compatible with the current PyTorch installation.\n"
    "The current PyTorch install supports CUDA capabilities sm_70 sm_80 sm_90."
).format


@pytest.mark.parametrize(
    ("message", "heading", "advice"),
    [
        (ENTRY("DGEMM ", 13), "13 of dgemm is ldc", "leading dimension of c"),
        (ENTRY("SGEMV ", " 8"), "is incx", "may not be 0"),
        (ENTRY("ZHEEVD", 8), "is lwork", "-1"),
        (ENTRY("DTRSM ", 2), "is uplo", "UL"),
        (ENTRY("GEMM_EX ", 9), "is lda", ""),
        (ENTRY("SgemmStridedBatched", 15), "is ldc", ""),
        (ENTRY("cublasHgemm", 10), "is ldb", ""),
        (ENTRY("DLASCL", 4), "is cfrom", "NaN"),
        (ENTRY("DPBTRF", 5), "does not know its name", "manual"),
        ("Parameter 14 to routine cblas_dgemm was incorrect", "is ldc", ""),
        ("Intel oneMKL ERROR: Parameter 4 was incorrect on entry to DGESV .", "is lda", ""),
        ("BLAS/LAPACK routine 'DGEMM ' gave error code -8", "is lda", ""),
        (
            "libcublas.so.11: undefined symbol: cublasLtGetStatusString, version libcublasLt.so.11",
            "different releases",
            "LD_LIBRARY_PATH",
        ),
        (
            "Loss.cu:250: block: [0,0,0], thread: [3,0,0] Assertion `t < n_classes` failed.",
            "assertion failed in a GPU kernel",
            "class label",
        ),
        (
            "mine.cu:7: block: [1,0,0], thread: [0,0,0] Assertion `x` failed.",
            "assertion",
            "BLOCKING",
        ),
        ("Blas GEMM launch failed : a.shape=(32, 700), m=32", "TensorFlow", "ALLOW_GROWTH"),
        ("InternalError: Blas xGEMM launch failed", "TensorFlow", ""),
        (NOT_COMPATIBLE(120), "(sm_120) is too new", "12.8"),
        (NOT_COMPATIBLE(61), "(sm_61) is too old", "earlier CUDA"),
        ("Found GPU0 K40 which is of cuda capability 3.5.", "(sm_35) is too old", ""),
        ("nvcc fatal : Unsupported gpu architecture 'compute_90a'", "too new for the compiler", ""),
        ("no kernel image is available for execution on the device", "error 209", ""),
    ],
)
def test_the_messages_of_libraries_and_frameworks(message, heading, advice):
    first, rest = explain(message).split("\n", 1)
    assert (heading in first, advice in rest, "\n\n" in rest) == (True, True, False), first


def test_a_whole_log_comes_through_stdin():
    log = f"step 700\n{ENTRY('SGEMM', 10)}\nRuntimeError: CUBLAS_STATUS_INVALID_VALUE when calling"
    said = execute(TRUEGEMM, "explain", "-", input=log).stdout
    assert [part.split("\n")[0] for part in said.split("\n\n")] == [
        "parameter 10 of sgemm is ldb",
        "cuBLAS status 7: CUBLAS_STATUS_INVALID_VALUE",
    ]


def test_a_number_of_both_libraries_gets_both():
    assert re.findall(r"^\w+ \w+ 1: (\w+)", explain("1"), re.M) == [
        "cudaErrorInvalidValue",
        "CUBLAS_STATUS_NOT_INITIALIZED",
    ]


def test_other_text_is_refused():
    done = execute(TRUEGEMM, "explain", "my model has 700 layers")
    assert (done.returncode, "names no error" in done.stderr) == (2, True)


@needs_toolkit
def test_every_name_in_the_headers():
    headers = "".join(
        (TOOLKIT / "include" / name).read_text()
        for name in ("driver_types.h", "cuda.h", "cublas_api.h")
    )
    pattern = r"^\s*((?:cudaError|CUDA_ERROR_|CUBLAS_STATUS_)\w+)\s*=\s*(\d+)"
    names = re.findall(pattern, headers, re.M)
    assert len(names) > 200
    said = explain(*(name for name, _ in names))
    assert [n for n, number in names if not re.search(rf" {number}: .*\b{n}\b", said)] == []


@needs_toolkit
def test_every_message_of_the_runtime():
    message_of = ctypes.CDLL(RUNTIME).cudaGetErrorString
    message_of.restype = ctypes.c_char_p
    known = {n: message_of(n).decode() for n in range(1000) if message_of(n) != message_of(-1)}
    assert len(known) > 100
    assert {n: said for n, said in known.items() if f" {n}: " not in explain(said)} == {}
