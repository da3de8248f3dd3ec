#!/usr/bin/env python3
"""What memattach watch costs with default settings, while it records 100 mostly idle workers.

usage: watch.py [SECONDS]

Each worker allocates and frees a few blocks every second. The figures cover memattach and all its helpers.
"""
import collections
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
WORKERS, SETTLING_S = 100, 15


def family(pid):
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def job_of(pid):
    words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    return words[1] or Path(words[0]).name


def processor_ns(pid):
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))


def pss_kib(pid):
    return int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])


def by_job(watch, figure):
    sums = collections.Counter()
    for pid in family(watch.pid):
        sums[job_of(pid)] += figure(pid)
    return sums


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def measure(watch, traces, seconds):
    time.sleep(SETTLING_S)
    before, size, start = by_job(watch, processor_ns), size_of(traces), time.monotonic()
    time.sleep(seconds)
    used, elapsed = by_job(watch, processor_ns) - before, time.monotonic() - start
    written, memory = size_of(traces) - size, by_job(watch, pss_kib)
    used["all"], memory["all"] = sum(used.values()), sum(memory.values())
    for job, kib in memory.items():
        print(f"{job:16} {used[job] / elapsed / 1e7:5.2f}% of a core {kib / 1024:6.1f} MiB")
    print(f"a worker writes {written / elapsed / WORKERS:.1f} bytes a second")


def main():
    with tempfile.TemporaryDirectory() as folder:
        binary, traces = Path(folder) / f"idle{uuid.uuid4().hex[:8]}", Path(folder) / "traces"
        subprocess.run(["gcc", "-O2", "-g", TESTS / "bench/idle_workers.c", "-o", binary], check=True)
        with subprocess.Popen([binary, str(WORKERS)], stdin=subprocess.PIPE), subprocess.Popen(
                [shutil.which("memattach"), "watch", "--name", binary.name, "-o", traces, "--listen", "0"],
                stderr=subprocess.PIPE, text=True) as watch:
            try:
                attached = 0
                while attached <= WORKERS:
                    line = watch.stderr.readline()
                    if not line or "cannot" in line:
                        raise SystemExit(line)
                    attached += line.startswith("memattach: attached")
                measure(watch, traces, float(sys.argv[1]) if len(sys.argv) > 1 else 60)
            finally:
                watch.terminate()
                watch.communicate()


if __name__ == "__main__":
    main()
