#!/usr/bin/env python3
"""Time each workload bare, under heaptrack and under memattach, interleaved in one run.

Takes the best of --runs for each. A tool's time lasts until its trace is complete on disk.
Every ratio is heaptrack's figure over memattach's, so higher is better; "slowdown" is
memattach's time over the bare time. The last line holds the geometric means, as JSON.
"""
import argparse
import glob
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENT = dict(os.environ, PYTHONMALLOC="malloc", PYTHONHASHSEED="0", DEBUGINFOD_URLS="")
CXX_HEADERS = ["stl_algo.h", "basic_string.h", "random.tcc", "regex.h"]
NOISE_FLOOR = 0.02  # Added time below this share of the bare time cannot be measured.


def workloads(folder):
    storm = folder / "storm"
    subprocess.run(["gcc", "-O2", "-g", "-pthread", HERE / "storm.c", "-o", storm], check=True)
    headers = [sorted(glob.glob(f"/usr/include/c++/*/bits/{name}"))[-1] for name in CXX_HEADERS]
    return {
        "storm": [storm, "3000000"],
        "storm-2": [storm, "1500000", "2"],
        "python": [system_program("python3"), HERE / "parse.py"],
        "lua": [system_program("lua5.4"), HERE / "trees.lua"],
        "sqlite": [system_program("sqlite3"), ":memory:", "-init", HERE / "rows.sql", ".quit"],
        "clang-format": [system_program("clang-format"), *headers],
    }


def system_program(name):
    """The distribution's build, not a version manager's wrapper script."""
    return shutil.which(name, path=f"{os.defpath}:/usr/sbin") or sys.exit(f"install {name}")


def timed(argv, timeout=None):
    start = time.perf_counter()
    done = subprocess.run(argv, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True,
                          text=True, errors="replace", timeout=timeout)
    if done.returncode != 0:
        sys.exit(f"{argv[0]} exited with {done.returncode}: {done.stderr[-300:]}")
    return time.perf_counter() - start, done.stdout + done.stderr


def best_of(runs, commands):
    rounds = [[timed(argv)[0] for argv in commands] for _ in range(runs)]
    return [min(times) for times in zip(*rounds)]


def against_heaptrack(argv, ours, trace, runs):
    theirs = trace.with_name("heaptrack.zst")
    bare, peer, own = best_of(runs, [argv, ["heaptrack", "-o", theirs.with_suffix(""), *argv], ours])
    peer_report, own_report = best_of(runs, [["heaptrack_print", theirs], ["memreport", trace]])

    # A ratio counts only when both tools saw the same allocations.
    peer_count = int(re.search(r"calls to allocation functions: (\d+)", timed(["heaptrack_print", theirs])[1])[1])
    summary = subprocess.run(["memreport", "--format=json", trace], capture_output=True, check=True).stdout
    own_count = json.loads(summary)["totals"]["allocations"]
    if abs(own_count - peer_count) > peer_count / 100:
        sys.exit(f"compare.py: heaptrack counted {peer_count} allocations, memattach {own_count}")

    return {"bare_s": bare, "heaptrack_s": peer, "memattach_s": own}, {
        "slowdown": own / bare,
        "added_time_ratio": (peer - bare) / max(own - bare, bare * NOISE_FLOOR),
        "trace_size_ratio": theirs.stat().st_size / trace.stat().st_size,
        "report_time_ratio": peer_report / own_report,
    }


def against_bare(argv, ours, _trace, runs):
    bare, own = best_of(runs, [argv, ours])
    return {"bare_s": bare, "memattach_s": own}, {"slowdown": own / bare}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--track", help="time this --track list against bare")
    parser.add_argument("--sample", action="store_true", help="time sampled recording against bare")
    args = parser.parse_args()
    options = ["--sample"] * args.sample + [f"--track={args.track}"] * bool(args.track)
    measure, rows = against_bare if options else against_heaptrack, []
    options.append("--runtime=none")  # heaptrack records native stacks only.
    with tempfile.TemporaryDirectory() as name:
        available, trace = workloads(Path(name)), Path(name, "memattach.zst")
        for workload in args.names or available:
            argv = available[workload]
            ours = ["memattach", "run", "-o", trace, *options, "--", *argv]
            seconds, ratios = measure(argv, ours, trace, args.runs)
            print(f"{workload:13}", *(f"{key} {value:.2f} " for key, value in (seconds | ratios).items()), flush=True)
            rows.append(ratios)
    print(json.dumps({key: round(statistics.geometric_mean(row[key] for row in rows), 2) for key in rows[0]}))


if __name__ == "__main__":
    main()
