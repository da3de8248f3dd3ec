#!/usr/bin/env python3
"""Time compare.py's workloads under jemalloc's sampling profiler and gperftools' heap profiler, beside memattach.

Each figure is a time over that of the same allocator without any profiling; "sampled" and "exact" are memattach
on that allocator, until its trace is complete. jemalloc and memattach both sample once in 512 KiB; gperftools
records every block. Runs are interleaved and the best counts, but gperftools runs once, and ">" says that it
was stopped at --timeout.
"""
import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compare import timed, workloads

JEMALLOC = ["env", "LD_PRELOAD=libjemalloc.so.2"]
TCMALLOC = ["env", "LD_PRELOAD=libtcmalloc.so.4"]
COLUMNS = ["jemalloc", "prof:true", "sampled", "exact", "tcmalloc", "gperftools", "sampled", "exact"]


def take_profiles(folder, peer, heading):
    profiles = list(folder.glob("peer.*.heap"))
    if not profiles or not all(path.read_text().startswith(heading) and "@ 0x" in path.read_text() for path in profiles):
        sys.exit(f"{peer} wrote no profile with stacks; is it installed, and built with profiling?")
    for path in profiles:
        path.unlink()


def time_jemalloc_profiler(argv, folder):
    seconds, _ = timed([*JEMALLOC, f"MALLOC_CONF=prof:true,prof_final:true,prof_prefix:{folder}/peer", *argv])
    take_profiles(folder, "jemalloc", "heap_v2/524288")
    return seconds


def time_gperftools(argv, folder, timeout):
    """None if it took too long."""
    try:
        seconds, _ = timed([*TCMALLOC, f"HEAPPROFILE={folder}/peer", *argv], timeout)
    except subprocess.TimeoutExpired as stopped:
        if b"Starting tracking the heap" not in (stopped.stderr or b""):
            sys.exit("gperftools did not start to profile")
        for path in folder.glob("peer.*.heap"):
            path.unlink()
        return None
    take_profiles(folder, "gperftools", "heap profile:")
    return seconds


def time_memattach(allocator, argv, folder, *options):
    seconds, words = timed([*allocator, "memattach", "run", "-o", folder / "trace.zst", "--runtime=none", *options, "--", *argv])
    if not re.search(r"^memattach: (estimated from samples: )?[1-9][\d,]* allocations in", words, re.M):
        sys.exit(f"memattach recorded nothing: {words[-300:]}")
    return seconds


def time_round(argv, folder):
    def ours(allocator):
        return time_memattach(allocator, argv, folder, "--sample"), time_memattach(allocator, argv, folder)

    return [timed([*JEMALLOC, *argv])[0], time_jemalloc_profiler(argv, folder), *ours(JEMALLOC),
            timed([*TCMALLOC, *argv])[0], *ours(TCMALLOC)]


def best_within(seconds, argv, folder):
    """The best times of as many rounds as fit, at least one; and their number."""
    start, rounds = time.monotonic(), []
    while not rounds or time.monotonic() - start + sum(rounds[-1]) <= seconds:
        rounds.append(time_round(argv, folder))
    return [min(times) for times in zip(*rounds)], len(rounds)


def show(name, runs, cells):
    print(f"{name:14} {runs:>4}", *(f"{cell:>10}" for cell in cells), flush=True)


def show_ratios(name, runs, bare_times, ratios, was_stopped):
    cells = [f"{ratio:.2f}" for ratio in ratios]
    show(name, runs, [bare_times[0], *cells[:3], bare_times[1], ">" * was_stopped + cells[3], *cells[4:]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--seconds", type=float, default=14, help="for each workload's rounds")
    parser.add_argument("--timeout", type=float, default=10, help="seconds after which gperftools is stopped")
    args = parser.parse_args()
    rows, any_stopped = [], False
    show("", "runs", COLUMNS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        available = workloads(folder)
        for workload in args.names or available:
            best, runs = best_within(args.seconds, available[workload], folder)
            jemalloc, on_jemalloc, tcmalloc, on_tcmalloc = best[0], best[1:4], best[4], best[5:]
            gperftools = time_gperftools(available[workload], folder, args.timeout)
            rows.append([seconds / jemalloc for seconds in on_jemalloc] +
                        [seconds / tcmalloc for seconds in (gperftools or args.timeout, *on_tcmalloc)])
            any_stopped |= not gperftools
            show_ratios(workload, runs, (f"{jemalloc:.2f} s", f"{tcmalloc:.2f} s"), rows[-1], not gperftools)
    show_ratios("geometric mean", "", ("", ""), map(statistics.geometric_mean, zip(*rows)), any_stopped)


if __name__ == "__main__":
    main()
