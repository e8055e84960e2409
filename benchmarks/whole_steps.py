"""Times real training and serving steps on a GPU, plain and under each mode, and prints the table.

Each mode has a process of its own. They take turns in a shuffled order, so that all meet the same
temperature and clocks. The mode "control" is a second plain process, which shows the noise. It
fails if a mode's result differs from the plain one, or if a mode makes a finding.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TRUEGEMM = ROOT / "build/bin/truegemm"
MODES = {
    "run": [],
    "fast": ["--fast"],
    "budget": ["--budget", "1%"],
    "unchecked": ["--fast", "--no-check"],
    "repair": ["--repair"],
}
STEPS = [
    *("decode-1", "decode-32", "llm", "lora", "compiled"),
    *("t5", "resnet", "scaled_mm", "addmm", "gpt2"),
]
TURN_MS = 250
RESULT_TOLERANCE = 0.01


class Program:
    """A process that runs a script of programs/, and answers its commands in JSON."""

    def __init__(self, launcher: list[str], script: str = "gpu_steps.py") -> None:
        command = [*launcher, sys.executable, str(ROOT / "benchmarks/programs" / script)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def tell(self, command: str) -> None:
        print(command, file=self.process.stdin, flush=True)

    def answer(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())

    def ask(self, command: str) -> Any:
        self.tell(command)
        return self.answer()


def time_step(name: str, programs: dict[str, Program], rounds: int) -> bool:
    """Prints the step's row of the table, and returns whether all results agree."""
    # The first steps may compile, which the processes can do at the same time.
    for command in [f"build {name}", *(["time 1"] if name == "compiled" else [])]:
        for program in programs.values():
            program.tell(command)
        for program in programs.values():
            program.answer()
    first = {mode: program.ask("time 2") for mode, program in programs.items()}
    count = max(2, round(TURN_MS / first["plain"]["ms"]))
    # A GPU at its power limit sets its clock by what ran just before, so the order must vary.
    orders = [random.sample(list(programs), len(programs)) for _ in range(rounds)]
    turns = [{mode: programs[mode].ask(f"time {count}") for mode in order} for order in orders]
    row = f"{name:10} {statistics.median(turn['plain']['ms'] for turn in turns):9.3f}"
    agree = True
    for mode in list(programs)[1:]:
        row += f" {statistics.median(t['plain']['ms'] / t[mode]['ms'] for t in turns):9.3f}"
        agree &= all(
            abs(turn[mode]["result"] / turn["plain"]["result"] - 1) <= RESULT_TOLERANCE
            for turn in turns
        )
    print(row if agree else f"{row}  RESULTS DIFFER", flush=True)
    return agree


def print_kernels(programs: dict[str, Program], most: int) -> None:
    for mode, program in programs.items():
        for kernel, launches, ms in program.ask("kernels")[:most]:
            print(f"    {mode:10} {ms:9.3f} ms {launches:6.0f} x {kernel[:70]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument(
        "--modes", nargs="+", choices=[*MODES, "control"], default=["run", "fast", "budget"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kernels", type=int, default=0, help="list this many for each mode")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as out:
        programs = {"plain": Program([])}
        for mode in args.modes:
            launcher = [str(TRUEGEMM), "run", "--out", f"{out}/{mode}"]
            programs[mode] = Program([*launcher, *MODES[mode], "--"] if mode in MODES else [])
        print(f"{'step':10} {'plain, ms':>9}", *(f"{mode:>9}" for mode in args.modes))
        passed = True
        for name in args.steps:
            passed &= time_step(name, programs, args.rounds)
            if args.kernels > 0:
                print_kernels(programs, args.kernels)
        print(programs["plain"].ask("gpu"))
        for program in programs.values():
            program.process.communicate()
        for mode in MODES.keys() & args.modes:
            command = [str(TRUEGEMM), "report", f"{out}/{mode}", "--json"]
            report = subprocess.run(command, stdout=subprocess.PIPE, check=False)
            passed &= not json.loads(report.stdout)["findings"]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
