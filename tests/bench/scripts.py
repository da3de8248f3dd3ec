#!/usr/bin/env python3
"""Time Ruby and Python scripts bare, recorded with native stacks alone, and recorded with script stacks too.

The three are interleaved in one run, and the best of --runs counts. A recording lasts until its trace
is complete on disk. Ratios are over the bare time, so lower is better.
"""
import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import HERE, best_of, system_program


def workloads(ruby, python):
    return {
        **{f"ruby-{name}": ([ruby, HERE / "scripts.rb", name], "heap") for name in ("strings", "requests", "methods")},
        "python-malloc": (["env", "PYTHONMALLOC=malloc", python, HERE / "parse.py"], "heap"),
        "python-objects": (["env", "PYTHONMALLOC=pymalloc", python, HERE / "parse.py"], "python"),
    }


def allocations_with_script_frames(trace, source):
    """A ratio counts only if nearly all allocations have them."""
    report = ["memreport", f"--source={source}", "--cost=allocations", "--format=json", "--top=1"]
    every, scripted = (json.loads(subprocess.run([*report, *focus, trace], capture_output=True, check=True).stdout)
                       ["totals"]["allocations"] for focus in ([], ["--focus=*.rb", "--focus=*.py"]))
    if scripted < 0.9 * every:
        sys.exit(f"scripts.py: only {scripted} of {every} allocations have script frames")
    return scripted


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="workloads to run; all by default")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ruby", help="the distribution's by default")
    parser.add_argument("--python", help="the distribution's by default")
    args = parser.parse_args()
    available = workloads(args.ruby or system_program("ruby"), args.python or system_program("python3"))
    if set(args.names) - set(available):
        parser.error(f"choose workloads from: {' '.join(available)}")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.zst")
        for name in args.names or available:
            argv, source = available[name]
            record = ["memattach", "run", "-o", trace]
            bare, native, whole = best_of(args.runs, [argv, [*record, "--runtime=none", "--", *argv], [*record, "--", *argv]])
            print(f"{name:15} bare_s {bare:.2f}  native_ratio {native / bare:.2f}  script_ratio {whole / bare:.2f}  "
                  f"allocations {allocations_with_script_frames(trace, source)}  trace_bytes {trace.stat().st_size}", flush=True)


if __name__ == "__main__":
    main()
