#!/usr/bin/env python3
"""How long memreport takes on a busy server's long trace, in how much memory, and what an hour of trace takes.

The server is made up; busy_server_trace.c gives its shape. The idle program is `sleep`, really recorded.
A day's trace takes 7 GB and some minutes to write; with --keep, it is written only once.
"""
import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path


def windows(hours):
    """None starts or ends where a summary does."""
    def at(share):
        return f"{share * hours * 3600:.1f}"
    return [[], ["--from", at(0.013)], ["--to", at(0.73)], ["--from", at(0.31), "--to", at(0.83)],
            ["--from", at(0.52), "--to", at(0.56)], ["--from", at(0.9), "--to", at(0.9 + 0.13 / hours)],
            ["--from", "hour1", "--to", "hour2"], ["--older-than", at(0.07)],
            ["--from", at(0.11), "--to", at(0.93), "--older-than", at(0.21)],
            ["--from", at(0.013), "--thread", "1003"], ["--cost", "peak"]]


def measure(argv, trace, is_cold):
    if is_cold:
        with open(trace) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = time.perf_counter()
    with subprocess.Popen([*argv, trace], stdout=subprocess.DEVNULL) as memreport:
        _, status, usage = os.wait4(memreport.pid, 0)
    if status:
        raise SystemExit(f"long_trace.py: {argv} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def summary(memreport, trace, *options):
    return json.loads(subprocess.check_output([memreport, "--format=json", "--top=100", *options, trace]))


def check(memreport, trace, truth):
    totals = summary(memreport, trace)["totals"]
    leak = summary(memreport, trace, "--focus=^leak$")["sites"][0]
    if any(totals[key] != truth[key] for key in totals.keys() & truth.keys()) or \
            (leak["leaked_bytes"], leak["trend"]) != (truth["leak"], "growing"):
        raise SystemExit(f"long_trace.py: wrong result: {totals} and {leak}, for {truth}")


def busy_server(options, folder, hours):
    trace, facts, memreport = folder / f"{hours:g}.zst", folder / f"{hours:g}.json", options.build / "memreport"
    if not facts.exists():
        facts.write_bytes(subprocess.check_output([options.build / "busy_server_trace", str(hours), trace]))
    truth = json.loads(facts.read_text())
    check(memreport, trace, truth)
    print(f"{hours:g} h: {truth['allocations'] + truth['frees']:,} events, "
          f"{truth['active_buckets'] / hours / 14400:,.0f} active buckets a chunk, "
          f"{trace.stat().st_size / hours / 2**20:.0f} MiB an hour\n{'median s':>9} {'most s':>7} {'MiB':>5}")
    for window in windows(hours):
        times, sizes = zip(*(measure([memreport, *window], trace, options.cold) for _ in range(options.repeat)))
        print(f"{statistics.median(times):9.2f} {max(times):7.2f} {max(sizes):5.0f}  {' '.join(window)}", flush=True)
        if options.compare and "--thread" not in window and \
                summary(memreport, trace, *window) != summary(memreport, trace, "--exact", *window):
            raise SystemExit("long_trace.py: --exact gives another report")


def idle_program(options, folder):
    trace = folder / "idle.zst"
    subprocess.run([options.build / "memattach", "run", "-o", trace, "sleep", str(options.idle)], check=True,
                   stderr=subprocess.DEVNULL)
    print(f"idle for {options.idle} s: {trace.stat().st_size / options.idle * 3600 / 1024:.0f} KiB an hour")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--build", type=Path, default=Path("build"), help="after make check-programs")
    parser.add_argument("--hours", type=float, nargs="*", default=[2.4, 24], help="each above 2")
    parser.add_argument("--idle", type=int, default=600, metavar="SECONDS", help="0 leaves it out")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the traces there, and use them again")
    parser.add_argument("--cold", action="store_true", help="drop the trace from the page cache before each run")
    parser.add_argument("--compare", action="store_true", help="check each report against --exact, which is slow")
    options = parser.parse_args()
    options.build = options.build.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for hours in options.hours:
            busy_server(options, folder, hours)
        if options.idle:
            idle_program(options, folder)


if __name__ == "__main__":
    main()
