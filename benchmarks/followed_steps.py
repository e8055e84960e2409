"""Times training steps on a GPU under `run --ops`, and prints how many times as long they take.

Each mode has a process of its own, and they take turns. It fails if a mode's loss differs from the
plain one, or if a mode makes a finding or stops following the operators.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile

from whole_steps import RESULT_TOLERANCE, ROOT, TRUEGEMM, Program, print_kernels

# Each has truegemm's options, or None for no truegemm, and the arguments of operator_steps.py.
MODES: dict[str, tuple[list[str] | None, list[str]]] = {
    "plain": (None, []),
    "ops": (["--ops"], []),
    "budget": (["--ops", "--budget", "1%"], []),
    "unverified": (["--ops"], ["unverified"]),
    "anomaly": (None, ["anomaly"]),
}
# The modes that each step is timed in, besides the plain one.
STEPS = {
    "gpt2": ["ops", "budget", "anomaly"],
    "long": ["ops", "unverified"],
    "compiled": ["ops", "budget"],
    "resnet": ["ops", "budget"],
}


class Mode(Program):
    def __init__(self, name: str, out: str) -> None:
        options, arguments = MODES[name]
        self.out = None if options is None else f"{out}/{name}"
        command = [sys.executable, str(ROOT / "benchmarks/programs/operator_steps.py"), *arguments]
        if options is not None:
            command = [str(TRUEGEMM), "run", "--out", f"{self.out}", *options, "--", *command]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def end(self) -> bool:
        """Returns whether the run was as it should be."""
        self.process.communicate()
        if self.out is None:
            return True
        report = json.loads(subprocess.check_output([TRUEGEMM, "report", self.out, "--json"]))
        return not report["findings"] and report["operators"]["scanned"] > 0


def time_step(name: str, programs: dict[str, Program], rounds: int, count: int) -> bool:
    for program in programs.values():
        program.tell(f"build {name}")
    for program in programs.values():
        program.answer()
    turns = [
        {mode: program.ask(f"time {count}") for mode, program in programs.items()}
        for _ in range(rounds)
    ]
    cells = [f"{statistics.median(turn['plain']['ms'] for turn in turns):.1f} ms"]
    for mode in list(programs)[1:]:
        ratios = sorted(turn[mode]["ms"] / turn["plain"]["ms"] for turn in turns)
        cells.append(f"{mode} {statistics.median(ratios):.3f} ({ratios[0]:.3f}-{ratios[-1]:.3f})")
    print(f"{name}:", ", ".join(cells), flush=True)
    return all(
        abs(own["result"] / turn["plain"]["result"] - 1) <= RESULT_TOLERANCE
        for turn in turns
        for own in turn.values()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--count", type=int, default=4, help="timed steps in each turn")
    parser.add_argument("--kernels", type=int, default=0, help="list this many for each mode")
    args = parser.parse_args()

    passed = True
    with tempfile.TemporaryDirectory() as out:
        needed = {"plain"}.union(*(STEPS[name] for name in args.steps))
        modes = {name: Mode(name, out) for name in MODES if name in needed}
        for name in args.steps:
            programs: dict[str, Program] = {mode: modes[mode] for mode in ["plain", *STEPS[name]]}
            passed &= time_step(name, programs, args.rounds, args.count)
            if args.kernels > 0:
                print_kernels(programs, args.kernels)
        print(modes["plain"].ask("gpu"))
        for mode in modes.values():
            passed &= mode.end()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
