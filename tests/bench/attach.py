#!/usr/bin/env python3
"""What an attach costs a program, beside heaptrack's in the same run, and how fresh a trace is.

pause    the longest time for which a busy thread does not run while a tool attaches
threads  the same, beside eight threads that wait in epoll_wait and for a mutex
detach   the same, while memattach detaches
attach   from the command's start until every hook is in place, on an idle program
stall    the longest pause of a busy thread when the reader is stopped
lag      from a lone allocation in an idle program until a report of the trace shows it
"""
import argparse
import contextlib
import ctypes
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = {"memattach": "memattach: attached", "heaptrack": "injection finished"}
MOMENTS = random.Random(1)
PR_SET_CHILD_SUBREAPER = 36


@contextlib.contextmanager
def started(argv, greeting):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          bufsize=1, start_new_session=True, env=dict(os.environ, DEBUGINFOD_URLS="")) as process:
        try:
            if not any(greeting in line for line in process.stdout):
                raise SystemExit(f"attach.py: {argv[0]} did not start")
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def longest_pause_ms(target):
    """None if it has died."""
    with contextlib.suppress(BrokenPipeError):
        os.write(target.stdin.fileno(), b"\n")
    answer = target.stdout.readline()
    return int(answer) / 1000 if answer else None


def attached(tool, target, folder):
    return started([tool, "-o", folder / f"{tool}.zst", "-p", str(target.pid)], TOOLS[tool])


def pause(tool, folder, *arguments):
    with started([folder / "pauses", *arguments], "ready") as target:
        longest_pause_ms(target)
        with attached(tool, target, folder):
            return longest_pause_ms(target)


def threads(tool, folder):
    return pause(tool, folder, "threads")


def detach(tool, folder):
    with started([folder / "pauses"], "ready") as target, attached(tool, target, folder) as profiler:
        time.sleep(0.1)
        longest_pause_ms(target)
        profiler.send_signal(signal.SIGINT)
        profiler.stdout.read()
        return longest_pause_ms(target)


def attach(tool, folder):
    with started([folder / "pauses", "idle"], "ready") as target:
        start = time.perf_counter()
        with attached(tool, target, folder):
            return (time.perf_counter() - start) * 1000


def stall(tool, folder):
    with started([folder / "pauses"], "ready") as target, attached(tool, target, folder) as profiler:
        reader = int(Path(f"/proc/{profiler.pid}/task/{profiler.pid}/children").read_text())
        os.kill(reader, signal.SIGSTOP)
        time.sleep(1.2)
        longest = longest_pause_ms(target)
        os.kill(reader, signal.SIGKILL)
        return longest


def lag(tool, folder):
    with started([folder / "pauses", "idle"], "ready") as target, attached(tool, target, folder):
        time.sleep(MOMENTS.uniform(0, 1.5))
        start = time.perf_counter()
        longest_pause_ms(target)
        while ";main 12345" not in subprocess.run(["memreport", "--format=folded", folder / f"{tool}.zst"],
                                                  capture_output=True, text=True).stdout:
            time.sleep(0.005)
        return (time.perf_counter() - start) * 1000


def measured(measure, tool, folder):
    """On a quiet machine: what the last round left running would take the processor from the program."""
    outcome = measure(tool, folder)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    time.sleep(0.2)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    runs = parser.parse_args().runs
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["gcc", "-O2", "-g", "-pthread", HERE / "pauses.c", "-o", folder / "pauses"], check=True)
        for measure in (pause, threads, detach, attach, stall, lag):
            tools = TOOLS if measure in (pause, attach) else ["memattach"]
            rounds = [[measured(measure, tool, folder) for tool in tools] for _ in range(runs)]
            for tool, outcomes in zip(tools, zip(*rounds)):
                times = [outcome for outcome in outcomes if outcome is not None]
                print(f"{measure.__name__:8}{tool:10} median {statistics.median(times):7.1f} ms   worst {max(times):7.1f} ms",
                      *[f"  the program died {runs - len(times)} times"] * (len(times) < runs), flush=True)


if __name__ == "__main__":
    main()
