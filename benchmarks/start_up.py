"""Times how much later a program starts under truegemm. An argument names another `truegemm`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
CLOCK = ["bash", "-c", "echo $EPOCHREALTIME"]
ROUNDS = 400


def start_ms(prefix: list[str], variables: dict[str, str]) -> float:
    environment = {**os.environ, "LC_ALL": "C", **variables}
    asked = time.time()
    done = subprocess.run([*prefix, *CLOCK], env=environment, capture_output=True, check=True)
    return 1000 * (float(done.stdout) - asked)


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else str(BUILD / "bin/truegemm")
    with tempfile.TemporaryDirectory() as out:
        preload = {"LD_PRELOAD": str(BUILD / "lib/libtruegemm_preload.so"), "TRUEGEMM_OUT": out}
        run = [command, "run", "--out", out, "--"]
        rounds = [
            (start_ms([], {}), start_ms([], preload), start_ms(run, {})) for _ in range(ROUNDS)
        ]
    plain, inside, first = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(
        f"{plain:.2f} ms plain; {inside - plain:+.2f} in a job; {first - plain:+.2f} as its first"
    )


if __name__ == "__main__":
    main()
