"""The host's side of GPU calls, against a stand-in CUDA driver that logs them and runs no kernels.

tests/programs/stand_in_cuda.cpp describes the driver, and gpu_client.cpp the steps of the program.
"""

import re
from dataclasses import dataclass, field

import pytest
from conftest import BUILD, PROGRAMS, execute

pytestmark = pytest.mark.skipif(
    not (BUILD / "lib/libtruegemm_cuda.so").exists(),
    reason="this build has no GPU kernels, which need nvcc",
)

# The names of the kernels. No other part of the tests or of the stand-in driver spells them.
GEMV = "truegemm_checksum_gemv"
SCAN = "truegemm_scan"
F64_START, F64_GEMV, F64_COMPARE = (f"truegemm_f64_{step}" for step in ("start", "gemv", "compare"))
FINGERPRINT = "truegemm_fingerprint"
COMPARE_SLICE, ZERO_SUMS = "truegemm_compare_slice", "truegemm_zero_sums"
STAMP = "truegemm_stamp"
SM_PROBE = "truegemm_mark_sms"
REPACK = "truegemm_hopper_repack"
HOPPER_PREFIX = "truegemm_hopper_"
HOPPER_GEMM = "truegemm_hopper_MxN"  # This stands for every tile size.
CUBLAS = "cublas"

# The checksums of A and then of B come before the product, and that of D after it.
VERIFIED = [GEMV, GEMV, CUBLAS, GEMV, SCAN]
# A first scan copies C, and looks for NaNs in it, before the product overwrites it.
WITH_C = [GEMV, SCAN, *VERIFIED[1:]]
# The inputs of a large product are summed in a second stream, while it runs.
OVERLAPPED = [GEMV, CUBLAS, GEMV, GEMV, GEMV, SCAN]
IN_F64 = [F64_START, F64_GEMV, F64_GEMV, SCAN, CUBLAS, F64_GEMV, F64_COMPARE, SCAN]
NO_OVERLAP = {"TRUEGEMM_GPU_OVERLAP": 0}
RULES_ONLY = {"TRUEGEMM_TUNING": "off"}

SCAN_ONLY = {"TRUEGEMM_NO_CHECK": 1, "TRUEGEMM_CHECK_NUMERICS": "warn"}
ON_A100 = {"STAND_IN_GPU": "A100"}
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901
MIB = 1 << 20


def gemm(dtype="bf16", m=512, n=512, k=512, beta=0, lda=None):
    return f"gemm {dtype} {m} {n} {k} {beta} {lda or m}"


MISALIGNED = gemm(m=2048, n=2048, k=2048, lda=2049)
# Reading D again would cost much of this product's time, so fused checks pay.
SHALLOW = gemm(m=8192, n=8192, k=128)
LARGE = gemm(m=4096, n=4096, k=4096)
DECODE = gemm(m=4096, n=8, k=4096)


@dataclass
class Step:
    """What the driver logged during one step of the client."""

    status: int | None = None
    events: list = field(default_factory=list)

    def fields(self, event):
        return [fields for name, fields in self.events if name == event]

    def values(self, event, key):
        return [fields[key] for fields in self.fields(event)]

    @property
    def launches(self):
        return [re.sub(r"\d+x\d+$", "MxN", name) for name in self.values("launch", "kernel")]

    @property
    def kernels(self):
        """The launches, apart from the timers and probes, which only a sample of calls has."""
        return [name for name in self.launches if name not in (STAMP, SM_PROBE)]

    @property
    def waits(self):
        return self.values("wait", "call")

    @property
    def allocated_bytes(self):
        return sum(
            int(wait["bytes"])
            for wait in self.fields("wait")
            if wait["call"] == "cuMemAlloc" and wait["error"] == "0"
        )


def driver_environment(log):
    return {
        "LD_LIBRARY_PATH": PROGRAMS / "stand_in_driver",
        "STAND_IN_LOG": log,
        "STAND_IN_SCAN_KERNEL": SCAN,
        # Only a synchronise completes work, so waiting at exit would bring nothing more.
        "TRUEGEMM_EXIT_WAIT_S": 0,
    }


def read_steps(log):
    steps = []
    for event, *words in map(str.split, log.read_text().splitlines()):
        fields = dict(word.split("=") for word in words)
        if event == "begin_step":
            steps.append(Step())
        elif event == "end_step":
            steps[-1].status = int(fields["status"])
        elif steps:
            steps[-1].events.append((event, fields))
    return steps


@pytest.fixture
def on_gpu(work):
    """Runs steps under truegemm, and asserts that each succeeds and no rule of CUDA is broken."""

    def run(steps, *options, env=None):
        log = work.folder / "driver.log"
        command = [PROGRAMS / "gpu_client", *steps]
        done = work.run(command, *options, env=driver_environment(log) | (env or {}))
        assert re.findall(r"^violation .*", log.read_text(), re.M) == []
        logged = read_steps(log)
        assert [step.status for step in logged] == [0] * len(steps), done.stderr
        return done, logged

    return run


# The kernels around a call.


@pytest.mark.parametrize("gpu", ["H100", "A100"])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (gemm("bf16"), VERIFIED),
        (gemm("f32"), VERIFIED),
        (gemm("bf16", beta=1), WITH_C),
        (gemm("f64"), IN_F64),
        (gemm("f64", beta=1), [F64_START, F64_GEMV, *IN_F64[1:]]),
    ],
    ids=["bf16", "f32", "bf16-beta", "f64", "f64-beta"],
)
def test_the_kernels_around_a_verified_call(on_gpu, gpu, call, expected):
    run, (step, _) = on_gpu([call, "synchronize"], env={"STAND_IN_GPU": gpu})
    assert step.launches == expected
    assert run.report["checked_by"] == {"verified": 1}
    assert run.report["findings"] == []


@pytest.mark.parametrize("dtype", ["bf16", "f64"])
@pytest.mark.parametrize(("beta", "expected"), [(0, [CUBLAS, SCAN]), (1, [SCAN, CUBLAS, SCAN])])
def test_the_kernels_around_a_call_that_is_only_scanned(on_gpu, dtype, beta, expected):
    run, (step, _) = on_gpu([gemm(dtype, beta=beta), "synchronize"], env=SCAN_ONLY)
    assert step.launches == expected
    assert run.report["checked_by"] == {"scanned": 1}


@pytest.mark.parametrize(("gpu", "dependent"), [("H100", "1"), ("A100", "0")])
def test_the_checks_use_dependent_launches_only_on_hopper(on_gpu, gpu, dependent):
    _, (step,) = on_gpu([gemm(beta=1)], env={"STAND_IN_GPU": gpu})
    ours = [launch for launch in step.fields("launch") if launch["kernel"] != CUBLAS]
    assert [launch["dependent"] for launch in ours] == [dependent] * 5


def test_the_checks_run_in_the_stream_of_their_call(on_gpu):
    run, steps = on_gpu([gemm(), "stream 2", gemm(), "synchronize"])
    for step, stream in [(steps[0], "1"), (steps[2], "2")]:
        assert step.kernels == VERIFIED
        assert set(step.values("launch", "stream")) == {stream}
    # The first stream was never synchronised, and must not hold up the verdict of the second.
    assert (run.report["calls"], run.report["checked"]) == (2, 1)


def test_a_large_products_inputs_are_summed_beside_it_after_its_first_calls(on_gpu):
    run, (*steps, _) = on_gpu([LARGE] * 3 + ["synchronize"])
    assert [step.kernels for step in steps] == [VERIFIED, VERIFIED, OVERLAPPED]
    in_order = [
        (name, fields["stream"] == "1")
        for name, fields in steps[-1].events
        if name == "order" or fields.get("kernel") in (GEMV, SCAN)
    ]
    # The second stream follows the call's, which waits for it in turn before the scan.
    assert in_order == [
        ("launch", True),
        ("order", False),
        *[("launch", False)] * 2,
        ("launch", True),
        ("order", True),
        ("launch", True),
    ]
    assert steps[-1].waits == []
    assert run.report["checked_by"] == {"verified": 3}


F32_SLICE = [GEMV, GEMV, GEMV, COMPARE_SLICE, ZERO_SUMS]
F64_TERMS = [F64_START, F64_GEMV, F64_GEMV]
F64_SLICE = [*F64_TERMS, F64_GEMV, F64_COMPARE]


@pytest.mark.parametrize(
    ("call", "slices"),
    [
        (gemm(m=8, n=32768, k=8), F32_SLICE * 8),
        (gemm(m=8, n=8, k=65536), [GEMV, GEMV, ZERO_SUMS] * 7 + F32_SLICE),
        (gemm("f64", m=32768, n=8, k=8), F64_SLICE * 8),
        (gemm("f64", m=8, n=8, k=32768), F64_TERMS * 7 + F64_SLICE),
    ],
    ids=["columns", "terms", "f64-rows", "f64-terms"],
)
def test_checksums_that_do_not_fit_are_taken_in_slices(on_gpu, call, slices):
    run, (step, _) = on_gpu([call, "synchronize"], env={"TRUEGEMM_GPU_CHECK_MB": 11})
    assert step.launches == [FINGERPRINT, CUBLAS, *slices, SCAN]
    assert "no room" not in run.stderr


def test_a_run_says_when_checksums_neither_fit_nor_can_be_sliced(on_gpu):
    overwrites_c = gemm(m=8, n=32768, k=8, beta=1)
    run, (step, *_) = on_gpu([overwrites_c] * 2, env={"TRUEGEMM_GPU_CHECK_MB": 11})
    assert step.launches == [SCAN, CUBLAS, SCAN]
    assert run.stderr.count("only a sample of it; raise TRUEGEMM_GPU_CHECK_MB") == 1


def test_b_is_summed_together_with_a_d_that_is_as_large(on_gpu):
    _, steps = on_gpu([gemm(m=512, n=32768)] * 3)
    assert [step.kernels for step in steps] == [VERIFIED, VERIFIED, [GEMV, CUBLAS, GEMV, SCAN]]


def test_a_setting_keeps_the_sums_of_the_inputs_before_the_call(on_gpu):
    _, steps = on_gpu([LARGE] * 3, env=NO_OVERLAP)
    assert steps[-1].kernels == VERIFIED


def test_the_timers_enclose_the_product_and_not_its_checks(on_gpu):
    _, (step,) = on_gpu([gemm()], "--profile")
    assert step.launches == [GEMV, GEMV, STAMP, CUBLAS, STAMP, GEMV, SCAN]


def test_with_checks_off_nothing_is_loaded_reserved_or_launched(on_gpu):
    run, steps = on_gpu([gemm(), gemm(beta=1), gemm("f64")], "--no-check")
    assert [(step.launches, len(step.events)) for step in steps] == [([CUBLAS], 1)] * 3
    assert run.report["unchecked"] == {"checks_off": 3}


@pytest.mark.parametrize(
    ("settings", "checked"),
    [({"SCAN_EVERY": 3}, [3, 6]), ({"SCAN_FROM": 2, "SCAN_UNTIL": 4}, [2, 3, 4])],
    ids=["every", "window"],
)
def test_a_call_that_sampling_leaves_out_has_no_checks(on_gpu, settings, checked):
    env = {f"TRUEGEMM_CHECK_NUMERICS_{name}": value for name, value in settings.items()}
    run, steps = on_gpu([gemm()] * 7 + ["synchronize"], env=env)
    for number, step in enumerate(steps[:-1], start=1):
        if number in checked:
            assert step.kernels == VERIFIED
        else:
            assert step.launches == [CUBLAS]
    assert run.report["unchecked"] == {"not_sampled": 7 - len(checked)}


# Loading kernels and reserving memory.


@pytest.mark.parametrize(
    ("options", "env"),
    [
        ([], {}),
        (["--fast"], {}),
        (["--repair"], {}),
        (["--hash"], {}),
        # The first call has to set up although it is not checked itself.
        ([], {"TRUEGEMM_CHECK_NUMERICS_SCAN_FROM": 3}),
    ],
    ids=["plain", "fast", "repair", "hash", "first-left-out"],
)
def test_only_the_first_call_can_make_the_host_wait(on_gpu, options, env):
    calls = [gemm(), gemm(beta=1), gemm("f32"), gemm("f64"), MISALIGNED, SHALLOW]
    _, (first, *later) = on_gpu([gemm(), *calls, "stream 2", *calls * 4], *options, env=env)
    assert {"cuModuleLoadData", "cuFuncLoad", "cuMemAlloc"} <= set(first.waits)
    assert [wait for step in later for wait in step.waits] == []

    loaded = [wait["kernel"] for wait in first.fields("wait") if wait["call"] == "cuFuncLoad"]
    launched = {name for step in later for name in step.values("launch", "kernel")}
    assert len(loaded) == len(set(loaded))
    assert {GEMV, SCAN} <= launched - {CUBLAS} <= set(loaded)


def test_no_kernel_needs_more_than_the_default_stack(on_gpu):
    # To enlarge the stack at a launch, the driver would wait for the whole GPU.
    _, (first,) = on_gpu([gemm()])
    assert 0 < max(int(wait.get("stack", 0)) for wait in first.fields("wait")) <= 1024


def test_setting_up_does_not_wait_for_the_programs_streams(on_gpu):
    _, (first,) = on_gpu([gemm()], "--fast")
    streams = {wait["stream"] for wait in first.fields("wait") if "stream" in wait}
    assert streams
    assert streams.isdisjoint({"0", "1", "2"})


@pytest.mark.parametrize(
    ("options", "env", "most_mib"),
    [
        ([], {}, 64),
        ([], {"TRUEGEMM_GPU_CHECK_MB": 32}, 32),
        (["--fast"], {"TRUEGEMM_SCRATCH_MB": 100}, 64 + 100),
        # No call is routed on an A100, so it needs no scratch memory.
        (["--fast"], ON_A100, 64),
    ],
)
def test_the_reserved_memory_follows_the_settings(on_gpu, options, env, most_mib):
    _, (first,) = on_gpu([gemm()], *options, env=env)
    assert (most_mib - 8) * MIB < first.allocated_bytes <= most_mib * MIB


def test_a_nearly_full_gpu_verifies_with_less_memory(on_gpu):
    _, (_, step) = on_gpu(["leave_free 20", gemm()])
    assert 0 < step.allocated_bytes <= 20 * MIB
    assert step.launches == VERIFIED


def test_a_full_gpu_still_gets_scans(on_gpu):
    run, (_, first, second, _) = on_gpu(["leave_free 0", gemm(), gemm(beta=1), "synchronize"])
    assert first.allocated_bytes == 0
    assert (first.kernels, second.kernels) == ([CUBLAS, SCAN], [SCAN, CUBLAS, SCAN])
    assert second.waits == []
    assert run.report["checked"] == 2


# Graph captures.


@pytest.mark.parametrize("options", [[], ["--fast"], ["--hash"]], ids=["plain", "fast", "hash"])
@pytest.mark.parametrize("before", [[], [gemm()]], ids=["first-call", "later-call"])
def test_a_captured_call_adds_its_checks_to_the_graph(on_gpu, options, before):
    _, steps = on_gpu([*before, "begin_capture", gemm(), gemm(beta=1), "end_capture"], *options)
    *_, first, second, end = steps
    assert set(first.values("launch", "captured") + second.values("launch", "captured")) == {"1"}
    assert end.values("node", "name") == [*VERIFIED, *WITH_C]


def test_every_launch_of_a_graph_is_checked(on_gpu):
    launches = ["launch_graph"] * 3
    run, _ = on_gpu(["begin_capture", gemm(), "end_capture", *launches, "synchronize"])
    assert (run.report["calls"], run.report["checked"], run.report["graph_replays"]) == (1, 1, 2)


def in_graph(*steps):
    return ["begin_capture", *steps, "end_capture"]


@pytest.mark.parametrize(
    ("options", "env"),
    [
        (["--budget", "1%"], {}),
        (["--fast", "--budget", "1%"], {}),
        (["--fast"], {"TRUEGEMM_CHECK_NUMERICS_SCAN_EVERY": 3}),
        ([], {"TRUEGEMM_CHECK_NUMERICS_SCAN_FROM": 5, "TRUEGEMM_CHECK_NUMERICS_SCAN_UNTIL": 9}),
        # The memory for the checksums runs out after a few graphs.
        ([], {"TRUEGEMM_GPU_CHECK_MB": 12}),
        (["--fast"], {"TRUEGEMM_GPU_CHECK_MB": 12}),
    ],
    ids=["budget", "fast-budget", "every", "window", "memory", "fast-memory"],
)
@pytest.mark.parametrize("call", [SHALLOW, DECODE, gemm(beta=1), gemm("f64", m=2048, n=2048)])
def test_every_capture_of_a_call_has_the_same_nodes(on_gpu, options, env, call):
    run, steps = on_gpu(in_graph(call) * 40, *options, env=env)
    graphs = {tuple(end.values("node", "name")) for end in steps[2::3]}
    assert len(graphs) == 1
    assert graphs.pop()[-1] == SCAN
    assert run.report["calls"] == 40


def test_a_product_with_few_tokens_adds_one_node(on_gpu):
    _, steps = on_gpu(in_graph(DECODE))
    assert steps[-1].values("node", "name") == [CUBLAS, SCAN]


def test_a_budget_gives_nodes_to_few_of_a_graphs_short_calls(on_gpu):
    run, steps = on_gpu(in_graph(*[DECODE] * 200), "--budget", "1%")
    assert 1 < steps[-1].values("node", "name").count(SCAN) < 10
    assert run.report["unchecked"] == {"not_sampled": 200}


def test_a_budget_adds_only_two_nodes(on_gpu):
    _, steps = on_gpu(in_graph(gemm()), "--budget", "1%")
    assert steps[-1].values("node", "name") == [SCAN, CUBLAS, SCAN]


def test_a_call_whose_replays_were_all_left_out_is_counted(on_gpu):
    run, _ = on_gpu([*in_graph(gemm()), "destroy_graph", *in_graph(gemm())], "--budget", "1%")
    assert run.report["unchecked"] == {"not_sampled": 2}


def test_calls_beyond_the_last_slot_keep_their_nodes(on_gpu):
    steps = [*in_graph(f"repeat 40000 {gemm()}"), "launch_graph", "synchronize"]
    run, logged = on_gpu(steps)
    assert logged[2].values("node", "name") == VERIFIED * 40_000
    assert run.report["checked_by"]["verified"] > 37_000
    assert run.report["checked"] + run.report["unchecked"]["no_memory"] == 40_000


def test_a_destroyed_graph_gives_back_its_slots(on_gpu):
    replay = ["launch_graph", "destroy_graph", "synchronize"]
    # The slots are released before the runtime's thread next asks about a call in flight.
    released = ["stream 2", gemm(), "wait_for_query", "synchronize", "stream 1"]
    # There is room for about 12,000 captured calls.
    one_round = [*in_graph(f"repeat 4000 {gemm(m=64, n=32768, k=64)}"), *replay, *released]
    run, _ = on_gpu(one_round * 6, env={"TRUEGEMM_GPU_CHECK_MB": 32})
    assert run.report["checked_by"] == {"verified": 6 * 4001}
    assert run.report["graph_replays"] == 0


def test_a_copy_of_c_is_allocated_in_a_stream_but_never_in_a_graph(on_gpu):
    # C is larger than the reserved memory, and --repair must have a copy of it.
    large = gemm(m=8192, n=8192, beta=1)
    _, (eager, _, captured, end) = on_gpu(
        [large, "begin_capture", large, "end_capture"], "--repair"
    )
    assert eager.values("stream_ordered", "call")[-2:] == ["cuMemAllocAsync", "cuMemFreeAsync"]
    assert captured.fields("stream_ordered") == []
    assert end.values("node", "name") == WITH_C


def test_polling_for_errors_does_not_invalidate_a_capture(on_gpu):
    # The first call stays in flight, so truegemm's own thread keeps asking whether it has failed.
    _, steps = on_gpu(
        [gemm(), "stream 2", "begin_capture", gemm(), "wait_for_query", "end_capture"]
    )
    assert steps[-1].values("node", "name") == VERIFIED


@pytest.mark.parametrize("options", [[], ["--fast"]], ids=["plain", "fast"])
def test_a_call_in_another_stream_stays_out_of_a_capture(on_gpu, options):
    steps = ["begin_capture", "stream 2", MISALIGNED, MISALIGNED, "stream 1", "end_capture"]
    _, (_, _, call, _, _, end) = on_gpu(steps, *options)
    assert call.kernels[-1] == SCAN
    assert set(call.values("launch", "captured")) == {"0"}
    assert end.fields("node") == []


@pytest.mark.parametrize(
    ("stream", "step"),
    [
        (1, "get_stream_id"),
        *((stream, step) for stream in (1, 2) for step in ("allocate", "query", "synchronize")),
    ],
)
def test_the_stand_in_itself_enforces_the_rules_of_a_capture(tmp_path, stream, step):
    log = tmp_path / "driver.log"
    steps = [step, "begin_capture", f"stream {stream}", step, "stream 1", "end_capture"]
    execute(PROGRAMS / "gpu_client", *steps, env=driver_environment(log))
    statuses = [each.status for each in read_steps(log)]
    assert statuses == [0, 0, 0, CAPTURE_UNSUPPORTED, 0, CAPTURE_INVALIDATED]
    assert log.read_text().count("violation") == 1


# Routing under --fast.


def test_a_misaligned_product_goes_to_the_hopper_kernel(on_gpu):
    run, (step,) = on_gpu([MISALIGNED], "--fast", "--no-check")
    assert step.kernels == [REPACK, HOPPER_GEMM]
    assert "cublasGemmEx" not in run.stdout
    assert run.report["routed_calls"] == 1
    assert run.report["saving"]["seconds"] == run.report["saving"]["by"]["predicted"] > 0
    assert "and not measured in this run" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("call", "product"),
    [(MISALIGNED, [REPACK, HOPPER_GEMM]), (SHALLOW, [HOPPER_GEMM])],
    ids=["misaligned", "shallow"],
)
def test_a_routed_call_is_verified_mostly_without_reading_d_again(on_gpu, call, product):
    run, steps = on_gpu([call] * 40 + ["synchronize"], "--fast", env=RULES_ONLY | NO_OVERLAP)
    fused = [GEMV, GEMV, *product, SCAN]
    reads_d_too = [GEMV, GEMV, *product, GEMV, SCAN]
    calls = [step.kernels for step in steps[:-1]]
    assert calls.count(fused) + calls.count(reads_d_too) == 40
    assert calls[0] == reads_d_too
    assert calls.count(fused) > 20
    assert (run.report["routed_calls"], run.report["checked_by"]) == (40, {"verified": 40})


def test_our_kernel_sums_the_inputs_of_a_large_product_itself(on_gpu):
    product = gemm(m=4096, n=8192, k=1024)
    _, steps = on_gpu(["begin_capture", product, "end_capture"], "--fast")
    assert steps[1].kernels == [HOPPER_GEMM, SCAN]


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        (gemm(m=256, n=65536, k=128), [GEMV, HOPPER_GEMM, SCAN]),
        (gemm(m=65536, n=640, k=1024), [HOPPER_GEMM, GEMV, SCAN]),
    ],
    ids=["b-is-larger", "a-is-larger"],
)
def test_our_kernel_sums_the_larger_input_of_a_narrow_product(on_gpu, product, expected):
    _, steps = on_gpu(in_graph(product), "--fast")
    assert steps[1].kernels == expected


def test_both_kernels_take_turns_at_a_problem_that_either_may_win(on_gpu):
    _, steps = on_gpu([SHALLOW] * 30, "--fast")
    turns = "".join("c" if CUBLAS in step.kernels else "h" for step in steps)
    # cuBLAS loads its kernel at the first call. No time has come in, so the rules' choice goes on.
    assert turns == "c" + "hcch" * 5 + "h" * 9


@pytest.mark.parametrize(
    ("call", "options", "env", "expected"),
    [
        (MISALIGNED, [], {}, VERIFIED),
        (SHALLOW, ["--fast", "--no-check"], {}, [CUBLAS]),
        (gemm(m=8192, n=8192, k=128, beta=1), ["--fast"], {}, WITH_C),
        (gemm("f32", lda=513), ["--fast"], {}, VERIFIED),
        (MISALIGNED, ["--fast"], ON_A100, VERIFIED),
        (SHALLOW, ["--fast"], ON_A100, VERIFIED),
        (MISALIGNED, ["--fast"], {"TRUEGEMM_DISABLE": "hopper"}, VERIFIED),
    ],
    ids=["not-fast", "unchecked", "adds-c", "f32", "a100-misaligned", "a100-shallow", "disabled"],
)
def test_these_products_stay_with_cublas(on_gpu, call, options, env, expected):
    run, (step,) = on_gpu([call], *options, env=env)
    assert step.kernels == expected
    assert run.report["routed_calls"] == 0


def test_one_stream_at_a_time_has_the_scratch_memory_and_a_graph_never(on_gpu):
    steps = [MISALIGNED, "stream 2", MISALIGNED, "stream 1", "synchronize", "stream 2", MISALIGNED]
    steps += ["begin_capture", MISALIGNED, "end_capture"]
    _, logged = on_gpu(steps, "--fast", "--no-check")
    routed = [REPACK, HOPPER_GEMM]
    assert [step.kernels for step in logged if step.kernels] == [routed, [CUBLAS], routed, [CUBLAS]]


@pytest.mark.parametrize("call", [MISALIGNED, SHALLOW], ids=["misaligned", "shallow"])
def test_a_call_goes_back_to_cublas_if_our_launch_fails(on_gpu, call):
    env = {"STAND_IN_REFUSED_KERNEL": HOPPER_PREFIX, **RULES_ONLY, **NO_OVERLAP}
    run, (*steps, _) = on_gpu([call, call, "synchronize"], "--fast", env=env)
    for step in steps:
        assert len(step.fields("refused")) == 1
        # A scan clears the checksums of the abandoned attempt.
        assert step.kernels == [GEMV, GEMV, SCAN, *VERIFIED]
    assert run.stderr.count("a call went back to the program's library") == 1
    assert "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES" in run.stderr
    assert (run.report["calls"], run.report["checked"], run.report["routed_calls"]) == (2, 2, 0)


# Failures.


def test_a_check_that_cannot_be_launched_does_not_fail_the_call(on_gpu):
    run, (step, _) = on_gpu([gemm(), "synchronize"], env={"STAND_IN_REFUSED_KERNEL": GEMV})
    assert step.kernels == [CUBLAS, SCAN]
    assert "a GPU call was not checked" in run.stderr
    assert run.report["unchecked"] == {"no_gpu_support": 1}


def test_a_fatal_error_is_reported_with_the_calls_in_flight(on_gpu):
    overrunning = gemm("f32", lda=100_000)
    run, _ = on_gpu([gemm(), "synchronize", gemm(n=64), overrunning, "fail_context 700"])
    assert run.stderr.count("a kernel failed with CUDA_ERROR_ILLEGAL_ADDRESS (700)") == 1
    assert re.findall(r"call \d: .*|\w+ overruns .*", run.stderr) == [
        "call 2: cublasGemmEx 512x64x512 NN bf16",
        "call 3: cublasGemmEx 512x512x512 NN f32",
        f"A overruns its allocation: it takes {(511 * 100_000 + 512) * 4} bytes, "
        f"and has {128 * MIB}",
    ]


def test_a_fatal_error_blames_no_call_that_had_finished(on_gpu):
    run, _ = on_gpu([gemm(), "synchronize", "fail_context 700"])
    assert "No checked multiply was in flight." in run.stderr
    assert run.report["checked"] == 1


# What the caller asked for.


@pytest.mark.parametrize(
    ("steps", "env", "cause"),
    [
        (["math_mode 64", MISALIGNED], {}, "its math mode is 64"),
        (["math_mode 8", gemm("f64")], {}, "may emulate its f64 arithmetic"),
        ([gemm("f64")], {"CUBLAS_EMULATE_DOUBLE_PRECISION": 1}, "may emulate its f64 arithmetic"),
    ],
)
def test_a_call_with_unknown_arithmetic_is_scanned_and_never_routed(on_gpu, steps, env, cause):
    run, logged = on_gpu([*steps, "synchronize"], "--fast", "--repair", env=env)
    assert logged[-2].kernels == [CUBLAS, SCAN]
    assert (run.report["checked_by"], run.report["routed_calls"]) == ({"scanned": 1}, 0)
    assert re.search(f"only scanned for NaN and Inf: .*{cause}", run.stderr)


def test_a_batch_invariant_call_is_verified_and_never_routed(on_gpu):
    env = {"CUBLAS_BATCH_INVARIANCE_FLAGS": 8}
    run, (step, _) = on_gpu([MISALIGNED, "synchronize"], "--fast", env=env)
    assert (step.kernels, run.report["checked_by"]) == (VERIFIED, {"verified": 1})
