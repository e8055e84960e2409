"""Many processes that make one run."""

import json
import shutil
import sys
from functools import partial

import pytest
from conftest import FAULTY_BLAS, PROGRAMS, ROOT, TRUEGEMM, execute, needs_pytorch

CLIENT = PROGRAMS / "blas_client"
SECOND = 1_000_000_000


def slurm(rank, step=0, restarts=0):
    names = ["PROCID", "JOB_ID", "STEP_ID", "STEP_NUM_TASKS", "RESTART_COUNT"]
    values = [rank, 77, step, 6, restarts]
    return {f"SLURM_{name}": value for name, value in zip(names, values, strict=True)}


def test_a_slurm_step_is_one_run_and_a_restart_another(work):
    for rank in (3, 2):
        assert "checked" not in work.run([CLIENT, "once"], env=slurm(rank)).stderr
    run = work.run([CLIENT, "once"], env=slurm(0))
    assert (run.report["run"], run.report["calls"]) == ("slurm-77.0", 3)
    assert run.report["missing_ranks"] == [1, 4, 5]
    assert "nothing from ranks 1, 4-5" in run.stderr
    assert work.run([CLIENT, "once"], env=slurm(0, step=1)).report["calls"] == 1
    again = work.run([CLIENT, "once"], env=slurm(0, restarts=1)).report
    assert (again["run"], again["calls"]) == ("slurm-77.0-restart1", 1)


def elastic(rank, ranks=2, restarts=0, launch="first"):
    return {
        "RANK": rank,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": ranks,
        "TORCHELASTIC_RUN_ID": "job",
        "TORCHELASTIC_RESTART_COUNT": restarts,
        "TORCHELASTIC_ERROR_FILE": f"/logs/{launch}-{rank}/attempt_{restarts}/0/error.json",
    }


def runs_in(work):
    """Returns the ranks of each run's processes, in the order of the runs' names."""
    reports = [execute(TRUEGEMM, "report", each, "--json") for each in sorted(work.out.iterdir())]
    return [sorted(p["rank"] for p in json.loads(each.stdout)["processes"]) for each in reports]


@pytest.mark.parametrize("launchers", [(slurm, slurm), (elastic, partial(elastic, launch="next"))])
def test_a_second_command_of_the_same_job_is_another_run(work, launchers):
    for launcher, fault, status in zip(launchers, ("block", ""), (9, 0), strict=True):
        for rank in (1, 0):
            env = launcher(rank) | {"FAULT": fault}
            work.run([CLIENT, "once"], "--error-exitcode", 9, env=env, status=status)
    assert runs_in(work) == [[0, 1], [0, 1]]


def test_a_command_that_only_one_rank_ran_is_a_run_of_its_own(work):
    work.run(["sh", "-c", f"{CLIENT} once"], env=slurm(1))
    for rank in (0, 1):
        work.run(["env", f"SHARD={rank}", CLIENT, "once"], env=slurm(rank))
    assert runs_in(work) == [[1], [0, 1]]


def test_ranks_that_run_different_programs_at_once_are_one_run(work):
    other = f"env -u TRUEGEMM_RUN_ID SLURM_PROCID=1 {TRUEGEMM} run {CLIENT} once"
    work.run(["sh", "-c", f"{CLIENT} once; {other}"], env=slurm(0))
    assert runs_in(work) == [[0, 1]]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_restart_that_only_one_host_counts_keeps_the_job_together(work, order):
    for rank in order:
        work.run([CLIENT, "once"], env=elastic(rank))
    for rank in order:
        report = work.run([CLIENT, "once"], env=elastic(rank, restarts=rank)).report
    assert (runs_in(work), report["missing_ranks"]) == ([[0, 0, 1, 1]], [])


def test_a_worker_that_fail_ended_may_succeed_after_its_restart(work):
    work.run([CLIENT, "once"], "--fail", env=elastic(0) | {"FAULT": "block"}, status=3)
    work.run([CLIENT, "once"], "--fail", env=elastic(0, restarts=1))
    assert runs_in(work) == [[0, 0]]


def test_a_job_that_shrinks_misses_no_rank(work):
    first, second = "RANK=0 WORLD_SIZE=4", "RANK=0 WORLD_SIZE=1 TORCHELASTIC_RESTART_COUNT=1"
    run = work.run(["sh", "-c", f"{first} {CLIENT} once; {second} {CLIENT} once"])
    assert (runs_in(work), run.report["missing_ranks"]) == ([[0, 0]], [])


@needs_pytorch
def test_the_real_torchrun_restarts_within_a_run_and_reuses_its_id_in_another(work):
    worker = f'{CLIENT} once && sleep 1 && [ "$RANK$TORCHELASTIC_RESTART_COUNT" != "$0" ]'
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-id=same"]
    torchrun += ["--local-addr=127.0.0.1", "--max-restarts=1", "--"]
    for failing in ("10", "99"):
        done = execute(*torchrun, TRUEGEMM, "run", "--out", work.out, "sh", "-c", worker, failing)
        assert done.returncode == 0, done.stderr
    assert runs_in(work) == [[0, 0, 1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("NODE_RANK=0 LOCAL_RANK=3 WORLD_SIZE=8 SLURM_PROCID=0", 3),
        ("NODE_RANK=1 LOCAL_RANK=3 WORLD_SIZE=8 SLURM_NNODES=2", 7),
        ("NODE_RANK=2 LOCAL_RANK=1 WORLD_SIZE=8 CUDA_VISIBLE_DEVICES=0,1", 5),
        ("JOB_COMPLETION_INDEX=6", 6),
    ],
)
def test_the_ranks_of_lightning_and_kubernetes(work, variables, rank):
    work.run(["env", *variables.split(), CLIENT, "once"])
    assert runs_in(work) == [[rank]]


def test_an_indexed_job_of_kubernetes_is_one_run(work):
    for index in (1, 0):
        env = {"JOB_COMPLETION_INDEX": index, "HOSTNAME": f"train-{index}"}
        report = work.run([CLIENT, "once"], env=env).report
    assert (report["run"], runs_in(work)) == ("job-train", [[0, 1]])


def test_a_rank_that_is_set_after_the_first_call_as_ray_does(work):
    source = """
        import os, numpy as np
        np.ones((20, 20)) @ np.ones((20, 20))
        os.environ.update(RANK="2", WORLD_SIZE="3")
        np.ones((30, 30)) @ np.ones((30, 30))
        os._exit(0)
    """
    report = work.run(work.script(source)).report
    assert (runs_in(work), report["missing_ranks"]) == ([[2]], [0, 1])


@pytest.mark.skipif(not shutil.which("mpicc"), reason="there is no MPI")
@pytest.mark.parametrize("source", [0, 2])
def test_mpirun_names_the_rank_of_a_nan_although_its_clock_is_ahead(work, source):
    program = work.folder / "client"
    link = [FAULTY_BLAS, f"-Wl,-rpath,{PROGRAMS}"]
    built = execute("mpicc", ROOT / "tests/programs/mpi_client.c", *link, "-o", program)
    assert built.returncode == 0, built.stderr
    skew = f'exec faketime -f "+$((OMPI_COMM_WORLD_RANK == {source} ? 90 : 0))s" "$@"'
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 4]
    loopback = ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    watched = [TRUEGEMM, "run", "--out", work.out, "--", "sh", "-c", skew, "sh", program, source]
    for runs in (1, 2):
        done = execute(*mpirun, *loopback, *watched)
        assert done.returncode == 0, done.stderr
        assert len(list(work.out.iterdir())) == runs
    report = work.report()
    assert (len(report["processes"]), report["nan_calls"]) == (4, 5)
    assert [report["nan_source"][key] for key in ("rank", "call", "certain")] == [source, 51, True]
    assert report["findings"][0]["rank"] == source


class TestMerging:
    @pytest.fixture
    def job(self, work):
        """Makes a run from each rank's time, changes to its process and changes to its finding."""
        work.run([CLIENT, "die"], status=-9)
        (log,) = work.out.glob("*/*.jsonl")
        process, finding = (json.loads(line) for line in log.read_text().splitlines())
        counts = log.with_suffix(".counts").read_bytes()

        def make(*ranks):
            for old in log.parent.glob("rank*"):
                old.unlink()
            for rank, (at, own, found) in enumerate(ranks):
                lines = [process | {"rank": rank, "host": f"h{rank}", "clock_lead_ns": 0} | own]
                if found is not None:
                    lines.append(finding | {"time_ns": at, "seen_ns": at + 1000} | found)
                stem = log.parent / f"rank{rank}-pid1"
                stem.with_suffix(".jsonl").write_text("\n".join(map(json.dumps, lines)))
                stem.with_suffix(".counts").write_bytes(counts)
            return work.report()

        return make

    @staticmethod
    def source(report):
        return report["nan_source"]["rank"], report["nan_source"]["certain"]

    def test_the_origin_comes_before_the_time(self, job):
        assert self.source(job((0, {}, {}), (SECOND, {}, {"origin": "overflow"}))) == (1, True)

    def test_clocks_are_set_by_the_file_system(self, job):
        ahead = (61 * SECOND, {"clock_lead_ns": 60 * SECOND}, {"m": 5})
        assert self.source(job((2 * SECOND, {}, {}), ahead)) == (1, True)

    def test_only_one_host_orders_near_times(self, job):
        assert self.source(job((5000, {}, {}), (0, {}, {"m": 5}))) == (1, False)
        assert self.source(job((5000, {}, {}), (0, {"host": "h0"}, {"m": 5}))) == (1, True)

    def test_ranks_that_met_it_alike_are_not_blamed(self, work, job):
        assert self.source(job((SECOND, {}, {}), (0, {}, {}))) == (1, False)
        assert "cannot be decided" in execute(TRUEGEMM, "report", work.out).stdout

    def test_a_host_or_a_gpu_that_alone_is_wrong(self, job):
        wrong = {"kind": "wrong_result", "got": 1, "expected": 2, "bound": 0}
        wrong |= {"suspect_rows": 1, "confirmed_rows": 1}
        clean, same_host = (0, {}, None), {"host": "h0"}
        assert job(clean, (0, {}, wrong))["suspect"] == {"host": "h1", "device": ""}
        on_gpu = (0, same_host, wrong | {"device": "0000:3B:00.0"})
        assert job(clean, on_gpu)["suspect"] == {"host": "h0", "device": "0000:3B:00.0"}
        assert job(clean, (0, same_host, wrong))["suspect"] is None
        assert job((0, {}, wrong), (0, {}, wrong))["suspect"] is None

    def test_a_thousand_ranks(self, job):
        ranks = [(2 * SECOND + rank, {"ranks": 1001}, {}) for rank in range(1000)]
        ranks[617] = (SECOND, {}, {"m": 5})
        report = job(*ranks)
        assert (self.source(report), report["missing_ranks"]) == ((617, True), [1000])
