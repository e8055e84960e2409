"""Graphs and contexts that are updated, destroyed or sampled. The programs are in gpu_graphs.py."""

from pathlib import Path

import pytest
from conftest import GPU_PYTHON, execute, needs_gpu

pytestmark = needs_gpu
MODES = pytest.mark.parametrize(
    "options", [[], ["--budget", "1%"], ["--fast"]], ids=["plain", "budget", "fast"]
)


def program(name):
    return [GPU_PYTHON, Path(__file__).with_name("gpu_graphs.py"), name]


@MODES
def test_a_graph_can_be_updated_from_any_capture(work, options):
    # With so little memory, only the first captures get checksums.
    run = work.run(program("updates"), *options, env={"TRUEGEMM_GPU_CHECK_MB": 24})
    assert run.report["calls"] == 121
    assert run.report["checked"] + sum(run.report["unchecked"].values()) == 121
    if "--budget" not in options:
        assert set(run.report["checked_by"]) == {"verified", "partly_verified"}
        assert run.findings("call", "kind") == [(121, "nan")]


@MODES
def test_jax_trains_with_its_default_graphs(work, options):
    run = work.run(program("jax_training"), *options)
    print(run.stderr[-600:])
    assert run.report["findings"] == []
    assert run.report["checked"] > (0 if "--budget" in options else 200)


@pytest.mark.parametrize("options", [[], ["--fast"]], ids=["plain", "fast"])
def test_weights_that_change_in_place_raise_no_alarm(work, options):
    run = work.run(program("decoding"), *options)
    assert run.findings("call", "kind", "origin") == [(2, "nan", "A")]
    assert run.report["checked_by"]["verified"] >= 601


@pytest.mark.parametrize("options", [[], ["--fast"]], ids=["plain", "fast"])
def test_very_long_products_are_verified_whole(work, options):
    run = work.run(program("long_products"), *options)
    assert run.report["findings"] == []
    assert run.report["checked_by"] == {"verified": 121}


def test_destroyed_graphs_give_everything_back(work):
    run = work.run(program("many_destroyed"))
    assert run.report["checked"] == 45_002
    assert run.report["checked_by"]["verified"] >= 45_002 - 1001
    assert (run.report["nan_calls"], run.report["graph_replays"]) == (1001, 0)


def test_thirty_thousand_captured_calls_are_all_verified(work):
    run = work.run(program("many_alive"))
    assert (run.report["checked_by"], run.report["findings"]) == ({"verified": 30_001}, [])


def test_an_interval_samples_the_replays(work):
    run = work.run(program("replays"), env={"TRUEGEMM_CHECK_NUMERICS_SCAN_EVERY": 100})
    assert (run.report["graph_replays"], run.report["nan_calls"]) == (399, 200)


def test_a_budget_samples_the_replays(work):
    run = work.run(program("replays"), "--budget", "10%")
    assert 0 < run.report["nan_calls"] < run.report["graph_replays"] < 1000


def test_the_scanner_scans_the_replays_that_a_budget_leaves_out(work):
    run = work.run(program("replays"), "--budget", "10%", env={"TRUEGEMM_CHECK_NUMERICS": "warn"})
    assert (run.report["graph_replays"], run.report["nan_calls"]) == (39_999, 20_000)


@pytest.mark.parametrize("options", [[], ["--fast"]], ids=["plain", "fast"])
def test_a_green_context_leaves_no_memory_behind(work, options):
    unwatched = int(execute(*program("green_contexts")).stdout)
    run = work.run(program("green_contexts"), *options)
    assert int(run.stdout) <= unwatched + 4
    assert run.report["checked"] == 101
    assert run.findings("call", "kind") == [(101, "nan")]


def test_a_destroyed_context_leaves_no_host_memory_behind(work):
    unwatched = int(execute(*program("contexts")).stdout)
    run = work.run(program("contexts"))
    assert int(run.stdout) <= unwatched + 16
    assert run.report["checked_by"] == {"verified": 7}
