#!/usr/bin/env python3
"""What memattach watch costs with default settings.

usage: watch.py idle [SECONDS] | churn [PROCESSES]

idle    the processor time and proportional set size of memattach and all its helpers, with 100 workers that each
        allocate a few blocks a second, and a scrape of /metrics every 15 s; and what a worker writes
churn   memattach's own memory and descriptors, and its log and folder, while a service forks brief workers
"""
import collections
import contextlib
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
WORKERS, SCRAPE_EVERY_S, ROUNDS = 100, 15, 5


def family(pid):
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def job_of(pid):
    words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    return words[1] or Path(words[0]).name


def processor_ns(pid):
    """With that of the threads that have ended, and of the children that it has reaped."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(int(pid), ctypes.byref(clock))
    reaped_ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]))
    return time.clock_gettime_ns(clock.value) + reaped_ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def pss_kib(pid):
    return int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])


def by_job(watch, figure):
    sums = collections.Counter()
    for pid in family(watch.pid):
        sums[job_of(pid)] += figure(pid)
    return sums


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def build(source, folder):
    """No other process has its name."""
    binary = folder / f"svc{uuid.uuid4().hex[:8]}"
    subprocess.run(["gcc", "-O2", "-g", f"-I{TESTS}/cases", TESTS / source, "-o", binary], check=True)
    return binary


@contextlib.contextmanager
def watching(binary, processes, *options):
    log = binary.parent / "log"
    argv = ["memattach", "watch", "--name", binary.name, "-o", binary.parent / "traces", *options]
    with log.open("w") as output, subprocess.Popen(argv, stderr=output) as watch:
        try:
            while log.read_text().count("memattach: attached") < processes:
                if watch.poll() is not None or "cannot" in log.read_text():
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield watch, log
        finally:
            watch.terminate()


def scrape_for(url, seconds):
    for _ in range(max(1, seconds // SCRAPE_EVERY_S)):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
        time.sleep(SCRAPE_EVERY_S)


def idle(folder, seconds=120):
    binary, traces = build("bench/idle_workers.c", folder), folder / "traces"
    with subprocess.Popen([binary, str(WORKERS)], stdin=subprocess.PIPE), \
            watching(binary, WORKERS + 1, "--listen", "0") as (watch, log):
        url = re.search(r"listening on (\S+)", log.read_text())[1] + "metrics"
        scrape_for(url, SCRAPE_EVERY_S)
        before, size, start = by_job(watch, processor_ns), size_of(traces), time.monotonic()
        scrape_for(url, seconds)
        used, elapsed = by_job(watch, processor_ns) - before, time.monotonic() - start
        written, memory = size_of(traces) - size, by_job(watch, pss_kib)
    used["all"], memory["all"] = sum(used.values()), sum(memory.values())
    for job, kib in memory.items():
        print(f"{job:16} {used[job] / elapsed / 1e7:5.2f}% of a core {kib / 1024:6.1f} MiB")
    print(f"a worker writes {written / elapsed / WORKERS:.1f} bytes a second")


def churn(folder, processes=200000):
    binary = build("programs/obedient.c", folder)
    with subprocess.Popen([binary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as service, \
            watching(binary, 1) as (watch, log):
        service.stdout.readline()
        for number in range(1, ROUNDS + 1):
            service.stdin.write(f"brief {processes // ROUNDS}\n".encode())
            service.stdout.readline()
            own_kib = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{watch.pid}/status").read_text())[1]
            print(f"{processes // ROUNDS * number:8} processes: {own_kib} KiB, "
                  f"{len(os.listdir(f'/proc/{watch.pid}/fd'))} descriptors, {len(log.read_text().splitlines())} lines, "
                  f"{len(os.listdir(folder / 'traces'))} files", flush=True)


def main():
    if sys.argv[1:2] not in (["idle"], ["churn"]):
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        (idle if sys.argv[1] == "idle" else churn)(Path(folder), *map(int, sys.argv[2:]))


if __name__ == "__main__":
    main()
