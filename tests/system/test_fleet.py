"""`doctor --health`, --metrics, and the files of deploy/, with Prometheus's own tools."""

import json
import os
import re
import shutil
import socket
import subprocess
import textwrap
import urllib.request

import pytest
from conftest import BUILD, FAULTY_BLAS, PROGRAMS, ROOT, TRUEGEMM, execute, needs_gpu, wait_until

CLIENT = PROGRAMS / "blas_client"
RULES = ROOT / "deploy/prometheus-rules.yml"
STAND_IN = {"LD_LIBRARY_PATH": PROGRAMS / "stand_in_driver"}
LAST_CORE = max(os.sched_getaffinity(0))
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="there is no promtool")
needs_kernels = pytest.mark.skipif(
    not (BUILD / "lib/libtruegemm_cuda.so").exists(), reason="this build has no GPU kernels"
)


def health(*options, env=None, blas=FAULTY_BLAS):
    done = execute(TRUEGEMM, "doctor", "--health", "--blas", blas, *options, env=env)
    (line,) = done.stdout.splitlines()
    return done.returncode, line


def total(text, name, **labels):
    """Sums the samples that have these labels, of which there must be one."""
    values = [
        float(value)
        for own, value in re.findall(rf"^truegemm_{name}(\{{.*\}})? (\S+)$", text, re.MULTILINE)
        if all(f'{label}="{word}"' in own for label, word in labels.items())
    ]
    assert values, text
    return sum(values)


def test_a_good_node(tmp_path):
    status, line = health("--metrics", tmp_path / "node.prom")
    assert status == 0, line
    assert re.fullmatch(r"good: right in \d+ trials on .* cores? and \d+ GPUs?", line)
    metrics = (tmp_path / "node.prom").read_text()
    assert total(metrics, "doctor_status") == total(metrics, "doctor_bad_trials") == 0
    assert total(metrics, "doctor_trials") == int(line.split()[3])


@pytest.mark.parametrize(("routine", "expected"), [("dgesv", 1), ("dgemmt", 0)])
def test_a_fault_in_one_routine_is_bad_unless_that_is_gemmt(routine, expected):
    env = {"FAULT": "element", "FAULT_ROUTINE": routine}
    status, line = health(env=env, blas=PROGRAMS / "libfaulty_lapack.so")
    assert status == expected, line


def test_a_library_that_is_wrong_on_one_core():
    status, line = health(
        "--json", env={"FAULT": "block", "FAULT_IF": "core", "FAULT_CORE": LAST_CORE}
    )
    assert (status, json.loads(line)["health"]) == (1, "bad")
    assert f"on core {LAST_CORE}" in line


def test_a_call_that_hangs_is_bad_or_with_too_little_time_unknown():
    status, line = health("--timeout", 0.5, "--seconds", 4, env={"FAULT": "hang"})
    assert (status, " hung in " in line) == (1, True), line
    assert health("--seconds", 1, env={"FAULT": "hang"}) == (
        2,
        "unknown: the check did not finish in 1 s",
    )


def test_a_library_that_does_not_load_is_unknown(tmp_path):
    status, line = health("--metrics", tmp_path / "node.prom", blas="./none.so")
    assert (status, line.startswith("unknown: cannot use ./none.so")) == (2, True), line
    assert total((tmp_path / "node.prom").read_text(), "doctor_status") == 2


@needs_kernels
def test_a_gpu_that_computes_nothing_is_bad_and_has_dcgms_labels(tmp_path):
    status, line = health("--metrics", tmp_path / "node.prom", env=STAND_IN)
    assert (status, "on GPU 0 gave a wrong result" in line) == (1, True), line
    metrics = (tmp_path / "node.prom").read_text()
    assert total(metrics, "doctor_bad_trials", gpu=3, UUID="GPU-1234") > 0
    assert total(metrics, "doctor_bad_trials", gpu="") == 0


@needs_gpu
def test_a_real_gpu_is_good(tmp_path):
    done = execute(TRUEGEMM, "doctor", "--health", "--metrics", tmp_path / "node.prom")
    assert done.returncode == 0, done.stdout
    uuid = execute("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").stdout.split()[0]
    assert total((tmp_path / "node.prom").read_text(), "doctor_trials", gpu=0, UUID=uuid) > 0


def test_the_sweep_writes_metrics_too(tmp_path):
    options = ["--blas", FAULTY_BLAS, "--seconds", 0.5, "--metrics", tmp_path / "node.prom"]
    assert execute(TRUEGEMM, "doctor", *options).returncode == 0
    metrics = (tmp_path / "node.prom").read_text()
    assert (total(metrics, "doctor_status"), total(metrics, "doctor_trials") > 0) == (0, True)


def test_a_runs_metrics_are_current_while_it_runs_and_agree_with_its_report(work):
    file = work.folder / "run.prom"
    seen = f"until grep -q 'wrong_result.* 1$' {file}; do sleep 0.1; done; cat {file}"
    command = ["sh", "-c", f"FAULT=block {CLIENT} once; {seen}; {CLIENT} flood"]
    run = work.run(command, "--repair", "--metrics", file)
    assert (total(run.stdout, "running"), total(run.stdout, "calls_total")) == (1, 1)
    metrics = file.read_text()
    assert total(metrics, "running") == 0
    for field, name, labels in [
        ("calls", "calls_total", {}),
        ("calls", "covered_calls_total", {}),
        ("checked", "checked_calls_total", {}),
        ("repaired_calls", "repairs_total", {}),
        ("wrong_calls", "findings_total", {"kind": "wrong_result"}),
        ("nan_calls", "findings_total", {"kind": "nan"}),
    ]:
        assert total(metrics, name, **labels) == run.report[field] > 0, name


def test_a_file_that_cannot_be_written_stops_the_run_before_it_starts(work):
    options = ["--out", work.out, "--metrics", work.folder / "none/run.prom"]
    done = execute(TRUEGEMM, "run", *options, "echo", "started")
    assert (done.returncode, done.stdout, "cannot write" in done.stderr) == (2, "", True)


@needs_kernels
def test_the_calls_of_a_gpu_have_its_labels(work):
    command = [PROGRAMS / "gpu_client", "gemm bf16 512 512 512 0 512"]
    work.run(command, "--metrics", work.folder / "run.prom", env={"TRUEGEMM_EXIT_WAIT_S": 0})
    assert total((work.folder / "run.prom").read_text(), "calls_total", gpu="0000:01:00.0") == 1
    work.run(
        command, "--metrics", work.folder / "run.prom", env=STAND_IN | {"TRUEGEMM_EXIT_WAIT_S": 0}
    )
    assert total((work.folder / "run.prom").read_text(), "calls_total", gpu=3, UUID="GPU-1234") == 1


@pytest.fixture
def files(work):
    """A folder with the metrics of two runs, one with an awkward name, and of a node."""
    folder = work.folder / "metrics"
    folder.mkdir()
    for name, env in [("a", {"TRUEGEMM_RUN_ID": 'a"\\\n}'}), ("b", {"FAULT": "block"})]:
        work.run([CLIENT, "once"], "--metrics", folder / f"{name}.prom", env=env)
    health("--seconds", 1, "--metrics", folder / "node.prom")
    return folder


@needs_promtool
def test_promtool_accepts_the_metrics_and_node_exporter_serves_them(files):
    for file in files.iterdir():
        done = execute("promtool", "check", "metrics", input=file.read_text())
        assert done.returncode == 0, done.stderr
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--collector.disable-defaults", "--collector.textfile"]
    options += [f"--collector.textfile.directory={files}", f"--web.listen-address={address}"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(["prometheus-node-exporter", *options]) as exporter:
        try:
            served = wait_until(lambda: opener.open(f"http://{address}/metrics").read().decode())
        finally:
            exporter.kill()
    assert "node_textfile_scrape_error 0" in served
    assert total(served, "calls_total") == 2
    assert total(served, "findings_total", kind="wrong_result") == 1
    assert total(served, "doctor_trials") > 0
    assert set(re.findall(r"truegemm_\w+", RULES.read_text())) <= set(re.findall(r"\w+", served))


@needs_promtool
def test_each_rule_fires_for_its_cause_alone(tmp_path):
    def firing(series):
        return {
            "interval": "1m",
            "input_series": [{"series": s, "values": f"{v}x400"} for s, v in series.items()],
        }

    run = 'instance="n",run="r"'
    clean = {f"truegemm_running{{{run}}}": 1, f"truegemm_checked_calls_total{{{run}}}": 5}
    clean['truegemm_doctor_status{instance="n"}'] = 0
    causes = {
        None: {f'truegemm_findings_total{{{run},kind="wrong_result"}}': 0},
        "WrongResult": {f'truegemm_findings_total{{{run},kind="wrong_result"}}': 1},
        "NaN": {f'truegemm_findings_total{{{run},kind="nan"}}': 1},
        "NothingChecked": {f"truegemm_checked_calls_total{{{run}}}": 0},
        "NodeBad": {'truegemm_doctor_status{instance="n"}': 1},
        "NodeUnknown": {'truegemm_doctor_status{instance="n"}': 2},
    }
    tests = []
    for alert, series in causes.items():
        expected = [{"labels": f'{{alertname="Truegemm{alert}"}}', "value": 1}] if alert else []
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "390m"}
        tests.append(
            firing(clean | series) | {"promql_expr_test": [query | {"exp_samples": expected}]}
        )
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    for check in (["check", "rules", RULES], ["test", "rules", tmp_path / "tests.yml"]):
        done = execute("promtool", *check)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_kubernetes_example_runs_the_check_within_its_timeout():
    example = (ROOT / "deploy/node-problem-detector.yaml").read_text()
    plugin = json.loads(textwrap.dedent(example.partition("truegemm.json: |\n")[2]))
    (rule,) = plugin["rules"]
    assert rule["condition"] == plugin["conditions"][0]["type"]
    assert 20 < int(rule["timeout"][:-1]) <= int(plugin["pluginConfig"]["timeout"][:-1])
    line = execute(TRUEGEMM, *rule["args"], "--seconds", 0.1).stdout
    assert line.startswith("unknown: ")
