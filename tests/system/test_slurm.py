"""A real Slurm with two nodes, both on this host's loopback interface."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from conftest import FAULTY_BLAS, PROGRAMS, ROOT, TRUEGEMM, execute, wait_until

pytestmark = pytest.mark.skipif(
    not shutil.which("slurmctld") or os.geteuid() != 0, reason="it needs Slurm, and root"
)
CLIENT = PROGRAMS / "blas_client"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def configuration(folder):
    host = socket.gethostname().split(".")[0]
    node = f"NodeHostname={host} NodeAddr=127.0.0.1 CPUs=1"
    return f"""
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MailProg=/bin/true
Prolog={folder}/prolog
NodeName=one {node} Port={free_port()}
NodeName=two {node} Port={free_port()}
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(tmp_path):
    """Returns a function that runs one of Slurm's commands. A file `faulty-NODE` spoils a BLAS."""
    (tmp_path / "slurm.conf").write_text(configuration(tmp_path))
    (tmp_path / "prolog").write_text(f"""#!/bin/sh
export SLURM_CONF={tmp_path}/slurm.conf TRUEGEMM_COMMAND={TRUEGEMM}
export TRUEGEMM_HEALTH_OPTIONS="--blas {FAULTY_BLAS} --seconds 6"
[ -e {tmp_path}/faulty-$SLURMD_NODENAME ] && export FAULT=block
exec {ROOT}/deploy/slurm-prolog
""")
    (tmp_path / "prolog").chmod(0o755)
    env = {"SLURM_CONF": str(tmp_path / "slurm.conf")}

    def command(*words):
        return execute(*words, env=env, cwd=tmp_path)

    with ExitStack() as daemons:

        def start(*words):
            daemons.callback(
                daemons.enter_context(subprocess.Popen(words, env=os.environ | env)).kill
            )

        execute("mungekey", "--create", f"--keyfile={tmp_path}/munge.key")
        files = [f"--{name}-file={tmp_path}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={tmp_path}/munge.socket", *files)
        wait_until((tmp_path / "munge.socket").exists)
        start("slurmctld", "-D")
        for node in ("one", "two"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: command("sinfo", "-h", "-o", "%t %D").stdout == "idle 2\n")
        yield command


def test_a_job_on_two_nodes_is_one_run_and_the_prolog_drains_a_faulty_node(slurm, tmp_path):
    watched = f"{TRUEGEMM} run --error-exitcode 9"
    script = f"FAULT=block {watched} {CLIENT} once; {watched} {CLIENT} once"
    done = slurm("srun", "--nodes=2", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    runs = sorted((tmp_path / "truegemm-out").iterdir())
    reports = [json.loads(execute(TRUEGEMM, "report", each, "--json").stdout) for each in runs]
    assert [
        (each["run"], [process["rank"] for process in each["processes"]], each["wrong_calls"])
        for each in reports
    ] == [("slurm-1.0", [0, 1], 2), ("slurm-1.0-2", [0, 1], 0)]

    (tmp_path / "faulty-two").touch()
    slurm("sbatch", "--nodelist=two", "--wrap", "touch ran")
    reasons = wait_until(lambda: slurm("sinfo", "-h", "--list-reasons", "-o", "%N %E").stdout)
    assert reasons.startswith("two truegemm: bad: ")
    assert "gave a wrong result" in reasons
    assert slurm("sinfo", "-h", "--nodes=one", "-o", "%t").stdout == "idle\n"
    assert not (tmp_path / "ran").exists()
