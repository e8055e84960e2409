"""Interception of cuBLAS and cuBLASLt, against a stand-in library."""

import pytest
from conftest import PROGRAMS, execute

CLIENT = PROGRAMS / "cublas_client"
# The client's addresses are not real, so no GPU may be used.
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("options", [[], ["--fast"]])
def test_calls_are_forwarded_untouched_and_counted_once(work, options):
    plain = execute(CLIENT)
    run = work.run([CLIENT], *options, env=NO_GPU)
    assert (plain.stdout.count("status 0"), plain.stdout.count("status 7")) == (4, 1)
    assert run.stdout == plain.stdout
    assert run.report["calls"] == 5
    assert run.report["unchecked"] == {"not_understood": 2, "call_failed": 1, "no_gpu_support": 2}
    assert "its first cublasGemmEx in cuBLAS 99.0.0" in run.stderr
    assert "it sets matmul attribute 77" in run.stderr
    assert run.stderr.count("GPU calls are only counted") == 1
