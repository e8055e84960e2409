"""A program's stderr, stack, threads and floating-point state stay its own."""

import platform

import pytest
from conftest import PRELOAD, PROGRAMS, TRUEGEMM, execute

CLIENT = PROGRAMS / "host_client"
POOL = {"TRUEGEMM_THREADS": 2}
OUR_KERNELS = POOL | {"TRUEGEMM_BACKEND": "cpu"}
SAMPLED = {"TRUEGEMM_CHECK_NUMERICS_SCAN_FROM": 3}
WRITE_DATA = """
    import os, sys, numpy
    {}
    data = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
    os.set_inheritable(data, True)
    numpy.full((8, 8), numpy.nan) @ numpy.ones((8, 8))
    os.write(data, b"descriptor %d" % data)
"""


@pytest.mark.parametrize(
    ("redirection", "closing"),
    [("2>&-", ""), ("", "os.close(2)"), ("", "numpy.eye(8) @ numpy.eye(8); os.close(2)")],
)
def test_a_file_that_takes_descriptor_2_gets_no_message(work, redirection, closing):
    data = work.folder / "data"
    command = [TRUEGEMM, "run", "--out", work.out, "--", *work.script(WRITE_DATA.format(closing))]
    env = {"TRUEGEMM_LOG_MASK": 32, "TRUEGEMM_CHECK_NUMERICS": "warn"}
    assert execute("sh", "-c", f'"$@" {redirection}', "sh", *command, data, env=env).returncode == 0
    assert data.read_text() == "descriptor 2"
    assert work.report()["nan_calls"] == 1


def test_a_process_that_starts_with_another_stderr_writes_to_it(work):
    log = work.folder / "log"
    work.run(["sh", "-c", f"{CLIENT} jump 2>{log}"])
    assert "gave NaN" in log.read_text()


@pytest.mark.parametrize("options", [[], ["--fast", "--repair", "--hash"]])
@pytest.mark.parametrize("way", ["least_stack", "small_stack", "main_exits_first"])
def test_products_on_a_thread_are_checked_and_the_process_ends(work, way, options):
    run = work.run([CLIENT, way], *options, env=OUR_KERNELS)
    assert run.stdout == "8 600 nan\n"
    assert (run.report["checked"], run.report["nan_calls"]) == (3, 1)


@pytest.mark.parametrize("options", [[], ["--fast"]])
def test_the_smallest_python_thread_gets_its_result_and_its_flags(work, options):
    # It is in f32, because OpenBLAS's own f64 kernel for Haswell overflows such a stack.
    source = """
        import threading, numpy
        def multiply():
            print((numpy.ones((8, 8), "f") @ numpy.ones((8, 8), "f"))[0, 0])
            with numpy.errstate(over="call", call=lambda kind, flags: print(kind)):
                numpy.full((8, 8), 1e30, "f") @ numpy.full((8, 8), 1e30, "f")
        threading.stack_size(32768)
        threading.Thread(target=multiply).start()
    """
    run = work.run(work.script(source), *options)
    assert (run.stdout, run.report["checked"]) == ("8.0\noverflow\n", 2)


def test_the_summary_is_printed_after_the_main_thread_has_ended():
    done = execute(CLIENT, "main_exits_first", env=POOL | {"LD_PRELOAD": PRELOAD})
    assert (done.returncode, "1 call gave NaN" in done.stderr) == (0, True)


def test_a_thread_is_cancelled_only_where_it_would_be_without_us(work):
    run = work.run([CLIENT, "cancel"])
    assert run.stdout == "returned\ncancelled\ncancelled\n"
    assert run.report["nan_calls"] == 6


@pytest.mark.parametrize("way", ["throw", "throw_on_small_stack"])
def test_the_librarys_exception_reaches_the_program(work, way):
    run = work.run([CLIENT, way])
    assert run.stdout == "thrown 1\n"
    assert (run.report["calls"], run.report["nan_calls"]) == (6, 5)


@pytest.mark.parametrize("env", [{}, SAMPLED], ids=["checked", "left out"])
def test_calls_after_a_longjmp_are_counted_once_and_checked(work, env):
    report = work.run([CLIENT, "jump"], env=env).report
    assert (report["calls"], report["nan_calls"]) == (7, 5)


def test_a_signal_handler_may_jump_out_of_our_kernels(work):
    run = work.run([CLIENT, "jump_from_handler"], "--fast", env=OUR_KERNELS)
    assert (run.stdout, run.report["nan_calls"]) == ("600 1\n", 5)


@pytest.mark.parametrize("options", [[], ["--no-check"]])
def test_fast_raises_the_librarys_flags(work, options):
    run = work.run([CLIENT, "flags"], "--fast", *options, env=OUR_KERNELS)
    assert run.stdout == execute(CLIENT, "flags").stdout == ".overflow.underflow." * 2 + "."
    assert run.report["routed_calls"] >= 5


@pytest.mark.skipif(platform.machine() != "x86_64", reason="few other processors have traps")
def test_fast_keeps_the_programs_traps(work):
    assert work.run([CLIENT, "trap"], "--fast", env=OUR_KERNELS, status=8).report["calls"] == 1


def test_fast_keeps_the_programs_rounding_mode(work):
    run = work.run([CLIENT, "round"], "--fast", env=OUR_KERNELS)
    low, high = map(float.fromhex, run.stdout.split())
    assert low < high
    assert run.stdout == execute(CLIENT, "round").stdout
