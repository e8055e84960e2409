"""`compare`, on the files that NumPy and safetensors write."""

import json
import sys

import numpy as np
import pytest
from conftest import TRUEGEMM, execute, needs_pytorch
from safetensors.numpy import save_file

random = np.random.default_rng(0)
A, B = random.standard_normal((96, 300), "f"), random.standard_normal((300, 80), "f")


def product(a, b):
    """Multiplies with einsum, which calls no BLAS."""
    return np.einsum("...ik,...kj", a.astype(np.result_type(a, "d")), b)


def as_bf16(values):
    bits = np.asarray(values, "f").view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f")


@pytest.fixture
def compare(tmp_path):
    def run(*words):
        words = list(words)
        for i, word in enumerate(words):
            if isinstance(word, np.ndarray):
                words[i] = f"{i}.npy"
                np.save(tmp_path / words[i], word)
        return execute(TRUEGEMM, "compare", *words, cwd=tmp_path)

    return run


def results(done):
    assert done.returncode in (0, 1), done.stderr
    found = json.loads(done.stdout)["results"]
    assert done.returncode == (not all(each["right"] for each in found))
    return found


def test_a_wrong_baseline_is_blamed(compare):
    mine = product(A, B).astype("f")
    baseline = mine.copy()
    baseline[16:32, 8:16] = product(A[16:32, :150], B[:150, 8:16])
    done = compare(A, B, baseline, mine)
    assert done.returncode == 1
    assert "in 1 tile of 16x8, within rows 16 to 31 and columns 8 to 15" in done.stdout
    assert "the sum stops after 150 terms" in done.stdout
    assert done.stdout.endswith("2.npy is the wrong one\n")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", ">f4"])
def test_two_orders_of_summation_are_both_right(compare, dtype):
    a, b = (A + 1j * A[::-1] if dtype == "c8" else A).astype(dtype), B.astype(dtype)
    compute_type = np.result_type(a, "f")
    in_order = np.einsum("ik,kj", a.astype(compute_type), b.astype(compute_type)).astype(dtype)
    done = compare(a, np.asfortranarray(b), product(a, b).astype(dtype), in_order)
    assert (done.returncode, done.stdout.splitlines()[-1][:14]) == (0, "both are right")


def test_lost_precision_is_named_and_can_be_allowed(compare):
    result = product(*((x.view("u4") & 0xFFFFE000).view("f") for x in (A, B))).astype("f")
    [found] = results(compare(A, B, result, "--json"))
    assert (found["pattern"], found["passes_as"]) == ("lost_precision", "tf32")
    assert compare(A, B, result, "--compute", "tf32").returncode == 0


def test_bf16_widened_or_raw(compare):
    a, b = as_bf16(A), as_bf16(B)
    result = as_bf16(product(a, b))
    assert compare(a, b, result).returncode == 1
    raw = (result.view("u4") >> 16).astype("u2").view("V2")
    found = results(compare(a, b, result, raw, "--type", "bf16", "--json"))
    assert [(each["type"], each["right"]) for each in found] == [("bf16", True)] * 2


@pytest.mark.parametrize("integers", ["i2", "u2"])
def test_bf16_saved_as_integers(compare, tmp_path, integers):
    a, b = as_bf16(A), as_bf16(B)
    a, b, d = ((x.view("u4") >> 16).astype(integers) for x in (a, b, as_bf16(product(a, b))))
    save_file({"D": np.ascontiguousarray(d)}, tmp_path / "d")
    found = results(compare(a, b, d, "d", "--type", "torch.bfloat16", "--json"))
    assert [(each["type"], each["right"]) for each in found] == [("bf16", True)] * 2


@pytest.mark.parametrize(
    ("dtype", "largest"), [("u1", 255), (">i2", 999), ("i8", 9), ("i8", 10**5)]
)
def test_integers_must_be_exact(compare, dtype, largest):
    a, b = (random.integers(0, largest, shape) for shape in [(9, 30), (30, 7)])
    wrong = a @ b
    wrong[4, 5] += 1
    found = results(compare(a.astype(dtype), b.astype(dtype), a @ b, wrong, "--json"))
    assert [each.get("worst") for each in found] == [None, [0, 4, 5]]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_archive(compare, tmp_path, save):
    right = product(A, B).astype("f")
    save(tmp_path / "all.npz", a=A, B=B, D=right, new=right + 1)
    found = results(compare("all.npz", "all.npz", "all.npz", "all.npz:new", "--json"))
    assert [each["right"] for each in found] == [True, False]
    assert "it has a, B, D, new" in compare(A, B, "all.npz:old").stderr
    whole = (tmp_path / "all.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[:-100])
    assert "cut short" in compare(A, B, "cut.npz").stderr
    (tmp_path / "spoilt.npz").write_bytes(whole[:5000] + b"spoilt" + whole[5006:])
    assert "its array a is damaged" in compare("spoilt.npz", B, right).stderr


@needs_pytorch
@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pt_file_gets_a_conversion_that_works(compare, tmp_path, is_zip):
    import torch

    result = torch.from_numpy(product(A, B).astype("f"))
    torch.save(result, tmp_path / "x.pt", _use_new_zipfile_serialization=is_zip)
    advice = compare(A, B, "x.pt").stderr.splitlines()[1].strip()
    execute(sys.executable, "-c", f"import safetensors.torch, torch; {advice}", cwd=tmp_path)
    assert compare(A, B, "x.safetensors").returncode == 0


def test_a_batch_from_one_safetensors_file(compare, tmp_path):
    a = np.stack([A, -A, 2 * A])
    right = (2 * product(a, B)).astype("f", order="C")
    wrong = right.copy()
    wrong[2, 95, 79] = np.nan
    save_file({"A": a, "B": B.T.copy(), "D": right, "new": wrong}, tmp_path / "all")
    found = results(compare("all", "all", "all", "all:new", "--trans-b", "--alpha", 2, "--json"))
    assert [each.get("worst") for each in found] == [None, [2, 95, 79]]


def test_any_array_against_a_reference(compare):
    def softmax(x):
        powers = np.exp(x - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    reference, right = softmax(A.astype("d")), softmax(A).astype("f2")
    wrong = right.copy()
    wrong[40] *= 1.05
    found = results(compare("--reference", reference, right, wrong, "--json"))
    assert [each.get("rows") for each in found] == [None, [40, 41]]
    assert compare("--reference", reference, softmax(A)).returncode == 0
    assert compare("--reference", reference, wrong, "--tolerance", 0.06).returncode == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((A, A, A), "their sums have 300 and 96 terms"),
        ((A, B, A), "a result is (96, 300), and A B is (96, 80)"),
        ((A, B), "usage"),
        ((A, B, "none.npy"), "No such file"),
        ((A, B, "."), "not a regular file"),
        ((A, B, TRUEGEMM), "neither a .npy nor a safetensors file"),
        ((A, B, np.array([None])), "its type is object"),
        ((A, B, np.array(["a"])), "its type is str"),
        ((A, B, np.array([2**60])), "integers must be below 2^53"),
        ((A, B, np.zeros(3, "V2")), "--type bf16"),
        ((A, B, A, "--type", "bf16"), "no array holds only values of bf16"),
    ],
)
def test_bad_input_names_its_cause(compare, words, cause):
    done = compare(*words)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
