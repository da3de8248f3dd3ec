#!/usr/bin/env python3
"""What a snapshot of a 1 GiB heap of 10 million linked blocks costs, beside gcore in the same run.

pause    the longest time for which the program does not run, as it sees that itself
time     the whole command
memory   the largest resident size of memattach or its reader
"""
import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def longest_pause_ms(target):
    target.stdin.write("\n")
    return float(target.stdout.readline())


def measure(target, argv):
    longest_pause_ms(target)
    start = time.perf_counter()
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as tool:
        words = tool.stderr.read()
        _, status, usage = os.wait4(tool.pid, 0)
    if status:
        raise SystemExit(f"snapshot.py: {argv[0]} failed:\n{words}")
    seconds = time.perf_counter() - start
    return longest_pause_ms(target), seconds, usage.ru_maxrss / 1024


def check(trace, blocks):
    found = json.loads(subprocess.check_output(["memreport", "--format=json", trace]))
    lost = blocks // 10
    if found["used"]["blocks"] < blocks or found["unreachable"]["blocks"] != lost:
        raise SystemExit(f"snapshot.py: wrong result: {found['used']} used, {found['unreachable']} unreachable")
    first = found["holders"][0]
    if first["path"] != ["list"] or first["held"]["blocks"] != blocks - lost:
        raise SystemExit(f"snapshot.py: wrong holder: {first}")


def show(name, runs):
    pauses, times, sizes = zip(*runs)
    print(f"{name:22} {statistics.median(pauses):8.0f} {max(pauses):8.0f} {statistics.median(times):8.2f} {max(sizes):10.0f}",
          flush=True)


def compare(folder, order, options):
    trace = folder / "trace.zst"
    with subprocess.Popen([folder / "heap", order], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
                          bufsize=1) as target:
        try:
            target.stdout.readline()
            show(f"{order}, live", [measure(target, ["memattach", "snapshot", "-o", trace, "-p", str(target.pid)])
                                    for _ in range(options.repeat)])
            check(trace, options.blocks)
            if shutil.which("gcore") and not options.no_core:
                show(f"{order}, gcore alone", [measure(target, ["gcore", "-o", folder / "core", str(target.pid)])])
                core = folder / f"core.{target.pid}"
                show(f"{order}, its core", [measure(target, ["memattach", "snapshot", "-o", trace, core])])
                check(trace, options.blocks)
                core.unlink()
        finally:
            target.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--order", choices=["ordered", "shuffled"], action="append", help="how the blocks are linked")
    parser.add_argument("--blocks", type=int, default=10_000_000)
    parser.add_argument("--no-core", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["gcc", "-O2", f"-I{HERE.parent}/cases", f"-DBLOCKS={options.blocks}L", HERE / "snapshot_heap.c",
                        "-o", folder / "heap"], check=True)
        print(f"{'':22} {'pause ms':>8} {'longest':>8} {'time s':>8} {'memory MiB':>10}")
        for order in options.order or ["ordered", "shuffled"]:
            compare(folder, order, options)


if __name__ == "__main__":
    main()
