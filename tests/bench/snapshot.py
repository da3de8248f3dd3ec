#!/usr/bin/env python3
"""What a snapshot of a 1 GiB heap of 10 million blocks costs, beside gcore in the same run.

pause    the longest time for which the program does not run, as it sees that itself; only for C
time     the whole command
memory   the largest resident size of memattach or its reader
"""
import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
NATIVE = ["ordered", "shuffled", "doubly", "tree", "table"]
SCRIPTS = {
    "python": ["/usr/bin/python3" if Path("/usr/bin/python3").exists() else sys.executable, HERE / "snapshot_heap.py"],
    "lua5.4": ["lua5.4", HERE / "snapshot_heap.lua"],
    "luajit": ["luajit", HERE / "snapshot_heap.lua"],
    "ruby": ["ruby", HERE / "snapshot_heap.rb"],
}


def longest_pause_ms(target):
    if target.args[:-1] in SCRIPTS.values():
        return math.nan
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
    return longest_pause_ms(target), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def check(trace, shape, blocks):
    """Returns the heap's blocks and bytes."""
    found = json.loads(subprocess.check_output(["memreport", "--format=json", trace]))
    lost = blocks // 10 if shape in NATIVE else 0
    # An interpreter loses a few blocks of its own.
    if found["used"]["blocks"] < blocks or not 0 <= found["unreachable"]["blocks"] - lost <= (0 if lost else 1000):
        raise SystemExit(f"snapshot.py: wrong result: {found['used']} used, {found['unreachable']} unreachable")
    holder = next((holder for holder in found["holders"] if holder["path"][-1] in ("kept", "$kept")), None)
    if not holder or not 0 <= holder["held"]["blocks"] - (blocks - lost) <= (0 if lost else blocks // 100):
        raise SystemExit(f"snapshot.py: wrong holder: {holder or found['holders'][0]}")
    return found["used"]


def show(name, runs, used):
    pauses, times, cpu_times, sizes = zip(*runs)
    print(f"{name:22} {used['blocks']:11,} {used['bytes'] / 2**20:8.0f} {statistics.median(pauses):8.0f} {max(pauses):8.0f} "
          f"{statistics.median(times):8.2f} {statistics.median(cpu_times):8.2f} {max(sizes):10.0f}".replace(" nan", "   -"),
          flush=True)


def compare(folder, shape, options):
    trace = folder / "trace.zst"
    argv = [*SCRIPTS.get(shape, [folder / "heap", shape]), str(options.blocks)]
    if not shutil.which(argv[0]):
        print(f"{shape:22} is not installed")
        return
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as target:
        try:
            target.stdout.readline()
            runs = [measure(target, ["memattach", "snapshot", "-o", trace, "-p", str(target.pid)])
                    for _ in range(options.repeat)]
            used = check(trace, shape, options.blocks)
            show(f"{shape}, live", runs, used)
            if shutil.which("gcore") and not options.no_core:
                show(f"{shape}, gcore alone", [measure(target, ["gcore", "-o", folder / "core", str(target.pid)])], used)
                core = folder / f"core.{target.pid}"
                runs = [measure(target, ["memattach", "snapshot", "-o", trace, core])]
                show(f"{shape}, its core", runs, check(trace, shape, options.blocks))
                core.unlink()
        finally:
            target.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--shape", choices=[*NATIVE, *SCRIPTS], action="append", help="the heap; see snapshot_heap.*")
    parser.add_argument("--blocks", type=int, default=10_000_000)
    parser.add_argument("--no-core", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["gcc", "-O2", f"-I{HERE.parent}/cases", HERE / "snapshot_heap.c", "-o", folder / "heap"], check=True)
        print(f"{'':22} {'blocks':>11} {'heap MiB':>8} {'pause ms':>8} {'longest':>8} {'time s':>8} {'CPU s':>8} "
              f"{'memory MiB':>10}")
        for shape in options.shape or [*NATIVE, *SCRIPTS]:
            compare(folder, shape, options)


if __name__ == "__main__":
    main()
