#!/usr/bin/env python3
"""What many processes cost one memattach.

memory   the proportional set size of memattach and all its helpers, while attached to small idle programs
burst    how many children are recorded of those that a program forks at once, and how long that takes
"""
import json
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
PROCESSES, BURSTS = 50, (300, 500, 1000)


def build(source, folder):
    binary = folder / Path(source).stem
    subprocess.run(["gcc", "-O2", "-g", f"-I{TESTS}/cases", TESTS / source, "-o", binary], check=True)
    return binary


def family_kib(pid):
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    return int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]) + sum(map(family_kib, children))


def is_named(trace):
    """Whether the leak has its names, libc's among them, so that the symbols are loaded."""
    stacks = subprocess.run(["memreport", "--format=folded", trace], capture_output=True, text=True).stdout
    return "__libc_start_main" in stacks and "leak_plain" in stacks


def memory(folder):
    binary = build("cases/heap/plain_leak.c", folder)
    targets = [subprocess.Popen([binary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(PROCESSES)]
    for target in targets:
        target.stdout.readline()
    argv = ["memattach", "-o", folder / "idle.zst", "-p", ",".join(str(target.pid) for target in targets)]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as memattach:
        for _ in targets:
            if "attached to" not in (line := memattach.stderr.readline()):
                memattach.kill()
                raise SystemExit(line)
        for target in targets:
            target.stdin.write(b"\n")
        while not all(is_named(folder / f"idle.{target.pid}.zst") for target in targets):
            time.sleep(0.1)
        print(f"memory  {PROCESSES} processes: {family_kib(memattach.pid) / 1024:.0f} MiB")
        memattach.send_signal(signal.SIGINT)
        memattach.communicate()
    for target in targets:
        target.communicate(b"\n")


def burst(folder, count):
    argv = ["memattach", "run", "-f", "-o", folder / f"burst{count}.zst", build("programs/fork_burst.c", folder), str(count)]
    start = time.perf_counter()
    subprocess.run(argv, input=b"\n\n", capture_output=True)
    seconds = time.perf_counter() - start
    report = subprocess.check_output(["memreport", "--format=json", "--focus=leak_in_child", *folder.glob(f"burst{count}.*.zst")])
    print(f"burst   {json.loads(report)['totals']['allocations']} of {count} children in {seconds:.1f} s")


def main():
    with tempfile.TemporaryDirectory() as name:
        memory(Path(name))
        for count in BURSTS:
            burst(Path(name), count)


if __name__ == "__main__":
    main()
