"""Runs the commands of README.md with an empty cache, and checks what they produce.

It writes sweep.gemm.csv, winners.yaml and winners.tuning in the working folder, and needs a GPU.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

SPEC = Path(__file__).with_name("sweep.yaml")
CANDIDATES = 144
TOKENS = ("16", "512", "3000")
PROBLEMS = ("--operation=gemm", f"--m={','.join(TOKENS)}", "--n=6144", "--k=4096")
ONE_MORE = """\
  - {operation: gemm, arch: sm_90a, types: {a: bf16}, layouts: {a: row, b: column}, tile: 64x96x64, stages: 3}
"""

Row = dict[str, str]
Check = tuple[bool, str]


def run(profiler: str, *arguments: str) -> str:
    """Returns the profiler's notes."""
    done = subprocess.run([profiler, *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout[-2000:]}{done.stderr[-2000:]}{' '.join(arguments)} failed")
    return done.stderr


def counts(notes: str) -> list[int]:
    """The spec's kernels, those compiled just now, and the combinations dropped."""
    found = re.search(r"(\d+) kernels? \((\d+) compiled now\), (\d+) combinations? dropped", notes)
    if not found:
        sys.exit(f"the profiler did not count the spec's kernels:\n{notes}")
    return [int(number) for number in found.groups()]


def sweep(profiler: str, output: Path) -> tuple[list[Row], str]:
    notes = run(profiler, f"--spec={SPEC}", *PROBLEMS, "--sort-results-flops-per-sec", f"--output={output}")
    with output.with_suffix(".gemm.csv").open(newline="") as file:
        return list(csv.DictReader(file)), notes


def times_us(rows: list[Row], provider: str, m: str) -> list[float]:
    return [1e3 * float(row["Runtime"]) for row in rows if (row["Provider"], row["m"]) == (provider, m)]


def checks(profiler: str, scratch: Path) -> Iterator[Check]:
    start = time.monotonic()
    rows, notes = sweep(profiler, Path("sweep"))
    seconds = time.monotonic() - start
    built, _, dropped = counts(notes)
    names = {row["Operation"] for row in rows if row["Provider"] == "falchion"}
    accounted = len(names) == built and built + dropped == CANDIDATES
    yield accounted, f"all {CANDIDATES} are accounted for: {len(names)} names, and {dropped} dropped with reasons"
    print(f"[ -- ] spec to CSV took {seconds:.0f} s")

    larger = scratch / "larger.yaml"
    larger.write_text(SPEC.read_text() + ONE_MORE)
    _, compiled, _ = counts(run(profiler, "--mode=enumerate", f"--spec={larger}"))
    yield compiled == 1, f"adding one candidate compiled {compiled}"

    passed = sum(row["Disposition"] == "passed" for row in rows)
    yield passed == len(rows), f"{passed} of {len(rows)} timed rows were verified"
    yield all(len(times_us(rows, "cuBLAS", m)) == 1 for m in TOKENS), "cuBLASLt has a row for each problem"
    again, _ = sweep(profiler, scratch / "again")
    for m in TOKENS:
        first, second = (min(times_us(each, "falchion", m)) for each in (rows, again))
        print(f"[ -- ] m={m}: the winners of two sweeps took {first:.2f} and {second:.2f} us")

    files = ("--tuning-file=winners.tuning", "--winners-spec=winners.yaml")
    run(profiler, "--mode=tune", f"--spec={SPEC}", *PROBLEMS, *files)
    winners = re.findall(r"-> kernel=(\w+)", Path("winners.tuning").read_text())
    shipped, _, _ = counts(run(profiler, "--mode=enumerate", "--spec=winners.yaml"))
    is_complete = len(winners) == len(TOKENS) and shipped == len(set(winners))
    yield is_complete, f"one command wrote {len(winners)} tuned problems and a spec of their {shipped} kernels"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("profiler", help="the path of falchion-profiler")
    profiler = parser.parse_args().profiler
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FALCHION_CACHE"] = scratch
        for holds, claim in checks(profiler, Path(scratch)):
            print(f"[{' ok ' if holds else 'MISS'}] {claim}", flush=True)
            missed += not holds
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
