"""One short account of each incident: what is folded into it, and what it says."""

import json
import re
import shlex
import shutil
import sys

import pytest
from conftest import BUILD, FAULTY_BLAS, PROGRAMS, TRUEGEMM, execute, needs_pytorch

TRAINING = """
    import numpy as np
    np.seterr(all="ignore")
    random = np.random.default_rng(0)
    x, y = random.normal(size=(64, 16)), random.normal(size=(64, 4))
    w, v = (random.normal(size=size) / 4 for size in [(16, 8), (8, 4)])

    def forward():
        h = x @ w
        return h, h @ v

    for step in range({steps}):
        h, p = forward()
        g = (p - y) / 64
        {change}
        v, w = v - 0.01 * (h.T @ g), w - 0.01 * (x.T @ (g @ v.T))
"""
NAN_AT_STEP_30 = "g[0, 0] = np.log(-1) if step == 30 else g[0, 0]"
START = """
    import numpy as np
    np.seterr(all="ignore")
    one, nan, huge = (np.full((8, 8), value) for value in (1.0, np.nan, 1e300))
    other = one.copy()
"""


def training(change, steps=100):
    return TRAINING.format(change=change, steps=steps)


def report_text(work, *options):
    done = execute(TRUEGEMM, "report", work.out, *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def first_lines(report):
    return [report["findings"][each["first"]]["line"] for each in report["incidents"]]


def test_a_nan_and_all_that_it_spread_to_are_told_once(work):
    run = work.run(work.script(training(NAN_AT_STEP_30)))
    (incident,) = run.report["incidents"]
    assert incident["calls"] == run.report["nan_calls"] == 348
    assert incident["findings"] == list(range(len(run.report["findings"])))
    said = report_text(work)
    assert len(said.splitlines()) <= 50
    assert "348 calls in all, also at line 9, line 10" in said
    for output in (said, run.stderr):
        assert output.count("first visible symptom") == output.count("truegemm diagnose") == 1
        assert "had not been growing" in output
    assert report_text(work, "--all").count(" gave NaN, brought") > len(run.report["findings"])


def test_the_source_and_the_users_part_of_the_stack(work):
    command = work.script(training("x[0, 0] = np.nan", steps=2))
    run = work.run(command)
    command[1].write_text("The file has changed since.")
    stack = [
        (each["line"], each["function"], each["source"]) for each in run.findings("stack")[1][0]
    ]
    assert stack == [(9, "forward", "h = x @ w"), (13, "<module>", "h, p = forward()")]
    assert f"called from {command[1]}:13\n   13 | h, p = forward()" in report_text(work, "--all")


@pytest.mark.parametrize(("type", "decades"), [("f", 30), ("d", 250)])
def test_it_says_when_and_how_fast_the_values_grew(work, type, decades):
    source = f"""
        import numpy as np
        np.seterr(all="ignore")
        x, still = np.ones((8, 8), "{type}"), np.eye(8, dtype="{type}")
        for step in range(2000):
            x = x @ (still if step < 500 else 2 * still)
    """
    run = work.run(work.script(source))
    assert len(run.report["incidents"]) == 1
    trend = run.report["findings"][0]["trend"]
    assert (trend["from_call"], trend["from"]) in [(500, 1), (501, 2)]
    assert trend["to"] > 10**decades
    assert re.search(r"grew from \d at call 50\d to .* tenfold every 3 calls", run.stderr)
    assert "diverging" in run.stderr


@pytest.mark.parametrize(
    ("calls", "lines"),
    [
        pytest.param("nan @ one\nnan[:4] @ one", [6], id="spread"),
        pytest.param("nan @ one\nhuge @ huge.copy()", [6, 7], id="an overflow has finite inputs"),
        pytest.param("nan @ one\nother @ one\nnan[:4] @ one", [6, 8], id="the problem ran clean"),
        pytest.param("nan @ one\nother[:2] @ one\nnan[:4] @ one", [6], id="another ran clean"),
        pytest.param(
            "nan @ one\n[other[:2] @ one for _ in range(50)]\nnan[:4] @ one",
            [6, 8],
            id="long after",
        ),
        pytest.param("for x in [nan, other] * 30: x @ one", [6], id="repeats"),
    ],
)
def test_what_counts_as_one_incident(work, calls, lines):
    report = work.run(work.script(START + "    " + calls.replace("\n", "\n    "))).report
    assert first_lines(report) == lines


def test_each_incident_has_its_own_count_even_after_a_crash(work):
    source = f"""{START}
    for _ in range(30): nan @ one
    other @ one
    for _ in range(500): nan @ one
    import os; os.kill(os.getpid(), 9)
    """
    report = work.run(work.script(source), status=-9).report
    assert [each["calls"] for each in report["incidents"]] == [30, 500]


def test_repeats_of_a_wrong_result_are_one_incident(work):
    source = """
        import numpy as np
        for side in range(20, 60):
            np.ones((side, 30)) @ np.ones((30, side))
    """
    run = work.run(work.script(source), env={"LD_PRELOAD": FAULTY_BLAS, "FAULT": "element"})
    assert [(each["kind"], each["calls"]) for each in run.report["incidents"]] == [
        ("wrong_result", 40)
    ]
    assert run.stderr.count("should be") == report_text(work).count("should be") == 1


def test_many_workers_share_the_runs_messages_and_captures(work):
    source = f"""{START}
    import os
    for worker in range(200):
        if os.fork() == 0:
            nan @ one
            os._exit(0)
        os.wait()
    """
    run = work.run(work.script(source), env={"TRUEGEMM_RUN_CAPTURES": 5})
    assert [(each["calls"], each["processes"]) for each in run.report["incidents"]] == [(200, 200)]
    assert len(run.stderr.splitlines()) < 30
    assert run.stderr.count("first visible symptom") == 1
    assert len(list(work.out.glob("*/*.safetensors"))) == 5
    assert len(list(work.out.glob("*/*-history.csv"))) == 48


def test_a_run_id_that_is_used_again_prints_again(work):
    for _ in range(2):
        run = work.run(work.script(START + "    nan @ one"), env={"TRUEGEMM_RUN_ID": "same"})
        assert "truegemm: call 1 gave NaN" in run.stderr


def test_ten_thousand_ranks_fit_in_fifty_lines(work):
    work.run(work.script(training(NAN_AT_STEP_30, steps=32)))
    (log,) = work.out.glob("*/*.jsonl")
    process, *findings = (json.loads(line) for line in log.read_text().splitlines())
    counts = log.with_suffix(".counts").read_bytes()
    for old in log.parent.glob("rank*"):
        old.unlink()
    for rank in range(0, 20_000, 2):
        # One rank has it first, and the others then meet it in various places.
        found = findings[0 if rank == 4242 else 1 + rank % 7]
        delay = 0 if rank == 4242 else 10**9
        found = found | {name: found[name] + delay for name in ("time_ns", "seen_ns")}
        lines = [process | {"rank": rank, "ranks": 20_000, "host": f"h{rank}"}, found]
        (log.parent / f"rank{rank}-pid1.jsonl").write_text("\n".join(map(json.dumps, lines)))
        (log.parent / f"rank{rank}-pid1.counts").write_bytes(counts)
    said = report_text(work)
    assert (len(said.splitlines()) <= 50, max(map(len, said.splitlines())) < 300) == (True, True)
    assert len(re.findall(r"^call \d+ of rank", said, re.M)) == said.count("of rank 4242") == 1
    assert "80000 calls in all, on ranks 0, 2, 4" in said


def test_run_tells_an_incident_that_the_program_kept_from_stderr(work):
    source = START + "    import os; os.dup2(os.open(os.devnull, os.O_WRONLY), 2); nan @ one"
    stderr = work.run(work.script(source), "--fail", status=3).stderr
    assert ("| import os; os.dup2" in stderr, stderr.count("truegemm diagnose")) == (True, 1)


def test_every_suggested_command_runs_as_it_is_pasted(work):
    work.out = work.folder / "it's $(out)"
    stderr = work.run(work.script(START + "    nan @ one")).stderr
    commands = re.findall(r"next: (.*)", stderr + report_text(work))
    names = ["diagnose", "report", "run", "diagnose", "run"]
    assert [shlex.split(each)[1] for each in commands] == names
    for name, command in zip(names, commands, strict=True):
        done = execute("bash", "-c", f"PATH={BUILD}/bin; {command}", cwd=work.folder)
        shown = done.stderr if name == "run" else done.stdout
        assert (done.returncode < 2, "dgemm 8x8x8" in shown) == (True, True), done.stderr


PROGRAMS_WITH_A_NAN = {
    "c": """\
void dgemm_();
static void square(double* a, double* c) {
  int n = 4; double one = 1, zero = 0;
  dgemm_("N", "N", &n, &n, &n, &one, a, &n, a, &n, &zero, c, &n);
}
int main(void) {
  double a[16] = {0.0 / 0.0}, c[16];
  square(a, c);
  return 0;
}
""",
    "cpp": """\
extern "C" void dgemm_(...);
template <int kN> struct Matrix { double at[kN * kN];
  Matrix squared() { Matrix c; int n = kN; double one = 1, zero = 0;
    dgemm_("N", "N", &n, &n, &n, &one, at, &n, at, &n, &zero, c.at, &n);
    return c; }
};
int main() {
  return Matrix<4>{{__builtin_nan("")}}.squared().at[15] > 1;
}
""",
    "f90": """\
subroutine square(a, c)
  real(8) :: a(4, 4), c(4, 4)
  c = 0
  call dgemm('N', 'N', 4, 4, 4, 1d0, a, 4, a, 4, 0d0, c, 4)
end
real(8) :: a(4, 4), c(4, 4)
a = -1; a = sqrt(a)
call square(a, c)
end
""",
}


def compiled(work, language, *flags):
    source, program = work.folder / f"my solver.{language}", work.folder / "my solver"
    source.write_text(PROGRAMS_WITH_A_NAN[language])
    compiler = {"c": "gcc", "cpp": "g++", "f90": "gfortran"}[language]
    link = [FAULTY_BLAS, f"-Wl,-rpath,{PROGRAMS}"]
    built = execute(compiler, *flags, source, *link, "-o", program)
    assert built.returncode == 0, built.stderr
    return source, program


@pytest.mark.parametrize("flags", [["-g"], ["-g", "-O2", "-no-pie"]], ids=" ".join)
@pytest.mark.parametrize("language", PROGRAMS_WITH_A_NAN)
def test_a_compiled_program_gets_its_lines_and_advice_in_its_language(work, language, flags):
    source, program = compiled(work, language, *flags)
    run = work.run([program])
    ((file, line, stack),) = run.findings("file", "line", "stack")
    assert (file, line, [each["line"] for each in stack]) == (str(source), 4, [4, 8])
    said = report_text(work)
    for output in (said, run.stderr):
        assert re.search(r"solver\.\w+:4\n +4 \| .*dgemm", output)
        assert not re.search("softmax|optimiser|torch|numpy|Triton|nsys|XLA", output, re.I)
    assert ("-ffpe-trap" in said, "feenableexcept" in said) == (
        language == "f90",
        language != "f90",
    )


def test_a_program_without_lines_or_that_was_built_again_gets_none(work):
    assert work.run([compiled(work, "c")[1]]).findings("line") == [(None,)]
    assert "build the program with -g" in report_text(work)
    assert work.run([compiled(work, "c", "-g")[1]]).findings("line") == [(4,)]
    compiled(work, "cpp", "-g")
    assert "line" not in work.report()["findings"][0]


def test_a_compiled_program_is_suppressed_by_its_line(work):
    source, program = compiled(work, "f90", "-g")
    (rules := work.folder / "rules.csv").write_text(f"file,line\n{source.name},8\n")
    run = work.run([program], "--suppressions", rules, "--error-exitcode", 9)
    assert (run.report["findings"], run.report["suppressed_findings"]) == ([], 1)


def test_a_cpu_program_hears_nothing_of_gpus(work):
    said = work.run(["true"]).stderr
    work.run(work.script(training("pass")))
    said += report_text(work) + report_text(work, "--call", 3)
    assert "perf record" in said
    assert not re.search("Triton|nsys|ncu|XLA|torch|cuBLAS", said)


@pytest.mark.parametrize(
    "python", [sys.executable, BUILD / "python3.15/bin/python"], ids=["own", "3.15"]
)
def test_the_stack_in_each_python(work, python):
    if not shutil.which(python):
        pytest.skip("scripts/test needs micromamba for Python 3.15")
    source = f"""
        import ctypes
        def größe():
            x, zero = (ctypes.c_double * 1)(float("nan")), ctypes.c_double(0)
            one, blas = ctypes.c_double(1), ctypes.CDLL("{FAULTY_BLAS}")
            blas.cblas_dgemm(102, 111, 111, 1, 1, 1, one, x, 1, x, 1, zero, ctypes.byref(zero), 1)
        for _ in range(2):
            größe()
    """
    stacks = work.run(work.script(source, python)).findings("stack")
    found = [[(each["function"], each["line"]) for each in stack] for (stack,) in stacks]
    assert found == [[("größe", 6), ("<module>", 8)]] * 2


@pytest.mark.parametrize(
    "silencer",
    [
        "np.errstate(all='ignore').__enter__()",
        "np.seterr('ignore')",
        "warnings.simplefilter('ignore')",
    ],
)
def test_the_suggested_command_names_the_numpy_line_that_the_program_silenced(work, silencer):
    source = f"""\
        import warnings, numpy as np
        {silencer}
        features = np.log(np.eye(8))
        with np.errstate(over="raise"):
            print((features @ np.eye(8)).shape)
    """
    plain = work.run(work.script(source))
    assert "program.py:3" not in plain.stderr
    suggested = shlex.split(plain.stderr.splitlines()[-1].partition("next: truegemm ")[2])
    done = execute(TRUEGEMM, *suggested, cwd=work.folder)
    assert (done.returncode, done.stdout) == (0, plain.stdout)
    assert "program.py:3" in done.stderr.splitlines()[0]
    assert "features = np.log(np.eye(8))" in done.stderr
    assert "run --ops" not in done.stderr


def test_silenced_modes_can_be_passed_to_another_thread_and_a_handler_is_kept(work):
    source = """
        import concurrent.futures, numpy as np
        def divide(modes):
            with np.errstate(**modes):
                return np.ones(1) / 0
        with np.errstate(all="ignore"), concurrent.futures.ThreadPoolExecutor() as pool:
            print(pool.submit(divide, np.geterr()).result())
        divide({"all": "ignore", "call": print})
        divide({"all": "call", "call": print})
    """
    run = work.run(work.script(source), "--ops")
    assert run.stdout == execute(*work.script(source)).stdout == "[inf]\ndivide by zero 1\n"
    assert "the first error that NumPy kept silent made an Inf at" in run.stderr


@needs_pytorch
def test_pytorch_gets_its_operator_and_its_own_advice(work):
    source = """
        import torch
        x = torch.full((8, 16), torch.nan)
        torch.nn.Linear(16, 4)(x)
        x @ torch.ones(16, 3)
    """
    command = work.script(source)
    assert work.run(command).findings("operator", "origin") == [
        ("aten::addmm", "B"),
        ("aten::mm", "B"),
    ]
    assert f"truegemm run --ops -- {shlex.join(map(str, command))}\n" in report_text(work)
    (rules := work.folder / "rules.csv").write_text("operator\naddmm\n")
    assert work.run(command, "--suppressions", rules).findings("line") == [(5,)]
