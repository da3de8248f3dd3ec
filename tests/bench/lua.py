#!/usr/bin/env python3
"""Time allocation-heavy Lua scripts bare and under memattach, with whole script stacks.

Runs are interleaved, and the best of --runs counts. memattach's time lasts until its trace is complete.
"""
import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from compare import HERE, best_of, system_program

SCRIPTS = {"trees": "trees.lua", "records": "lua_records.lua"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("interpreters", nargs="*", default=["luajit", "luajit -joff", "lua5.4"])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.zst")
        for interpreter in args.interpreters:
            program, *flags = interpreter.split()
            for name, script in SCRIPTS.items():
                argv = [system_program(program), *flags, HERE / script]
                bare, ours = best_of(args.runs, [argv, ["memattach", "run", "-o", trace, "--", *argv]])
                report = subprocess.run(["memreport", "--format=json", "--source=lua", trace], capture_output=True, check=True)
                count = json.loads(report.stdout)["totals"]["allocations"]
                print(f"{interpreter:13} {name:8} allocations {count:9}  bare_s {bare:.2f}  memattach_s {ours:.2f}  "
                      f"added_ns {(ours - bare) / count * 1e9:.0f}  slowdown {ours / bare:.2f}", flush=True)


if __name__ == "__main__":
    main()
