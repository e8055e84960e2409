"""Measures unmodified f32 programs under --fast on a Hopper GPU, against the plain ones.

It times products of many shapes and a training step, and compares the losses of training runs. The
processes take turns. It fails if a run makes a finding.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile

from whole_steps import MODES, TRUEGEMM, Program

Programs = dict[str, Program]

# Each is a batch, m, n and k.
SHAPES = [
    *((1, side, side, side) for side in (16, 128, 512, 768, 1024, 1280, 1536)),
    *((1, rows, 4096, 4096) for rows in (1, 16, 64, 96, 128, 256)),
    *((1, 4096, columns, 4096) for columns in (1, 32, 64, 129)),
    *((1, 4096, 4096, k) for k in (16, 32, 64, 96, 130)),
    *((1, side, side, 65536) for side in (64, 256, 384)),
    *((1, 65536, side, side) for side in (64, 128, 256)),
    *((256, side, side, side) for side in (64, 128, 192, 256)),
    *((96, 512, 512, 64), (96, 512, 64, 512), (1, 1023, 2047, 1025)),
]


def speedup(programs: Programs, mode: str, work: str, turn_ms: float, rounds: int) -> float:
    pair = programs["plain"], programs[mode]
    for program in pair:
        program.ask(work)
    count = max(1, round(turn_ms / min(program.ask("time 2") for program in pair)))
    turns = [[program.ask(f"time {count}") for program in pair] for _ in range(rounds)]
    ratio: float = statistics.median(plain / own for plain, own in turns)
    print(f"{work:32} {turns[-1][0]:9.4f} ms plain, {ratio:5.2f}x {mode}", flush=True)
    return ratio


def shapes(programs: Programs) -> None:
    works = ("product {} {} {} {}".format(*shape) for shape in SHAPES)
    print(f"least: {min(speedup(programs, 'unchecked', work, 5, 7) for work in works):.2f}x")


def steps(programs: Programs) -> None:
    for work in ("bert 32 128", "bert 32 512"):
        speedup(programs, "fast", work, 200, 3)


def losses(programs: Programs) -> None:
    first = programs["plain"].ask("losses 200 0")
    print(f"the plain loss falls from {first[0]:.3f} to {first[-1]:.3f}; differences from it:")
    for mode, order in (("plain", 1), ("fast", 0)):
        other = programs[mode].ask(f"losses 200 {order}")
        gaps = [abs(x - y) for x, y in zip(first, other, strict=True)]
        print(f"  {mode} in order {order}: mean {statistics.mean(gaps):.2g}, most {max(gaps):.2g}")


def main() -> int:
    parts = {part.__name__: part for part in (shapes, steps, losses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as out:
        programs = {"plain": Program([], "f32_steps.py")}
        for mode in ("fast", "unchecked"):
            launcher = [str(TRUEGEMM), "run", "--out", f"{out}/{mode}", *MODES[mode], "--"]
            programs[mode] = Program(launcher, "f32_steps.py")
        print(*{program.ask("gpu") for program in programs.values()})
        for name in args.parts:
            parts[name](programs)
        for program in programs.values():
            program.process.communicate()
        command = [str(TRUEGEMM), "report", f"{out}/fast", "--json"]
        report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    print(f"{report['calls']} calls, {report['routed_calls']} routed, {report['checked_by']}")
    return 1 if report["findings"] else 0


if __name__ == "__main__":
    sys.exit(main())
