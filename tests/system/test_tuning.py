"""The tuner and the settings that steer --fast, under NumPy."""

import csv

import pytest
from conftest import TRUEGEMM, execute

PROGRAM = """
    import numpy as np

    a = np.random.default_rng(0).integers(-3, 4, (120, 120))
    for _ in range(3):
        assert np.array_equal(np.float32(a) @ np.float32(a.T.copy()), a @ a.T)
"""


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "tuning.csv"


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_tune_mode_measures_once_and_use_mode_never(work, saved):
    env = {"TRUEGEMM_TUNING_FILE": saved, "TRUEGEMM_EXPLAIN": 1}
    assert "the rules say so" in work.run(work.script(PROGRAM), "--fast", env=env).stderr
    assert not saved.exists()
    for mode in ("tune", "tune", "use"):
        run = work.run(work.script(PROGRAM), "--fast", env=env | {"TRUEGEMM_TUNING": mode})
        assert run.stderr.count("has it as the fastest at 120x120x120") == 1
        assert (run.report["calls"], run.report["findings"]) == (3, [])
        [row] = rows(saved)
        assert run.report["routed_calls"] == (0 if row["backend"] == "native" else 3)


def test_an_offline_result_routes_a_program(work, saved):
    only_cpu = {"TRUEGEMM_DISABLE": "openblas,blis,mkl,blas,onednn"}
    sizes = ["-m", 128, "-n", 120, "-k", 120]
    done = execute(TRUEGEMM, "tune", "--cpu", *sizes, "--out", saved, env=only_cpu)
    assert done.stdout.startswith("[1/1] 128x120x120 NN f32: cpu"), done.stderr
    env = {"TRUEGEMM_TUNING_FILE": saved}
    assert work.run(work.script(PROGRAM), "--fast", env=env).report["routed_calls"] == 3
    assert (
        work.run(work.script(PROGRAM), "--fast", "--deterministic", env=env).report["routed_calls"]
        == 0
    )

    fixed = env | {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    assert work.run(work.script(PROGRAM), "--fast", env=fixed).report["routed_calls"] == 0

    saved.write_text(saved.read_text().replace("\n1,", "\n1,0."))
    run = work.run(work.script(PROGRAM), "--fast", env=env)
    assert run.report["routed_calls"] == 0
    assert "ignoring 1 result from another version" in run.stderr


def test_a_backend_can_be_preferred_or_switched_off(work):
    def routed(**env):
        return work.run(work.script(PROGRAM), "--fast", env=env).report["routed_calls"]

    assert routed(TRUEGEMM_BACKEND="reference") == 3
    assert routed(TRUEGEMM_BACKEND="reference", TRUEGEMM_DISABLE="cpu, reference") == 0
    run = work.run(work.script(PROGRAM), "--fast", env={"TRUEGEMM_BACKEND": "magic"})
    assert "TRUEGEMM_BACKEND: there is no backend 'magic'" in run.stderr
