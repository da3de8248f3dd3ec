#!/usr/bin/env python3
"""The memory that a recording takes, in the program and in the reader. Exits 1 if a bound is passed.

program  The resident size of a program that was attached to, less that of its bare twin after the same work:
         while recording, and after the detach. The bound is 16 MiB, 256 KiB for each thread, and 32 bytes for
         each stack node; only the nodes that a workload is sure to have are counted.
reader   The reader's peak resident size (VmHWM), all of it, over the number of live blocks. The heap grows in
         steps of 1%, so the worst step of each doubling is the one just after a table has grown.
"""
import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from attached import attached, fail, totals
from compare import ENVIRONMENT, HERE, system_program

KIB, MIB = 1 << 10, 1 << 20
MOST_BYTES_PER_BLOCK = 48

LUA = """
local function descend(depth)
    if depth > 0 then return (descend(depth - 1)) end
    for i = 1, 20000 do kept = {i} end
end
print("ready") io.flush() io.read() descend(900) print("done") io.flush() io.read()"""

PYTHON = """
import sys, threading
step = threading.Barrier(int(sys.argv[1]))
def descend(depth):
    return descend(depth - 1) if depth else sum(len(str(number)) for number in range(1000))
def work():
    step.wait(), descend(900), step.wait()
for _ in range(step.parties - 1):
    threading.Thread(target=lambda: (work(), step.wait()), daemon=True).start()
input("ready\\n"), work(), input("done\\n")"""


def build(source, output, *flags):
    subprocess.run(["gcc", "-O2", "-g", "-pthread", f"-I{HERE.parent}/cases", *flags, HERE / source, "-o", output], check=True)
    return output


def program_cases(folder):
    """Each is a name, a command, its threads, its stack nodes, and memattach's options."""
    plain = build("footprint.c", folder / "plain")
    framed = build("footprint.c", folder / "framed", "-fno-omit-frame-pointer")

    def native(name, threads=1, stacks=1, depth=0, kept=0, program=plain, options=()):
        return name, [program, *map(str, (threads, stacks, depth, kept))], threads, stacks + depth, options

    return [
        *(native(f"threads: {threads:,}", threads) for threads in (1, 100, 1000)),
        *(native(f"stacks: {stacks:,}", stacks=stacks) for stacks in (100_000, 1_000_000)),
        *(native(f"threads: {threads:,}, {depth:,} deep", threads, depth=depth)
          for threads, depth in ((100, 400), (1000, 400), (100, 4000), (1000, 4000))),
        *(native(f"the same with frame pointers, {depth:,}", 1000, depth=depth, program=framed) for depth in (400, 4000)),
        native("--sample, threads: 1,000", 1000, options=["--sample"]),
        native("--sample=64, blocks: 1,000,000", kept=1_000_000, options=["--sample=64"]),
        *((f"{lua}, 900 deep", [system_program(lua), "-e", LUA], 1, 900, ()) for lua in ("luajit", "lua5.4")),
        *((f"Python, threads: {threads}, 900 deep", [system_program("python3"), "-c", PYTHON, str(threads)], threads, 900, ())
          for threads in (10, 100)),
    ]


@contextlib.contextmanager
def started(argv):
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, env=ENVIRONMENT) as target:
        try:
            expect(target, "ready")
            yield target
        finally:
            target.kill()


def expect(target, word):
    if (line := target.stdout.readline()) != f"{word}\n":
        fail(f"{target.args[0]} said {line!r}, not {word}")


def work(target, request=""):
    print(request, file=target.stdin)
    expect(target, "done")


def size_in(pid, file, field):
    return int(re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(), re.M)[1]) * KIB


def resident(target):
    """Counted page by page; VmRSS comes from counters that lag."""
    return size_in(target.pid, "smaps_rollup", "Rss")


def added_to_program(argv, trace, options):
    with started(argv) as twin:
        work(twin)
        bare = resident(twin)
    with started(argv) as target:
        with attached(target.pid, trace, options):
            work(target)
            recording = resident(target)
        return recording - bare, resident(target) - bare


def measure_program(folder, _args):
    print(f"{'added to the program, MiB':38} {'recording':>9} {'bound':>7} {'detached':>9}")
    trace, holds = folder / "program.zst", True
    for name, argv, threads, nodes, options in program_cases(folder):
        recording, detached = added_to_program(argv, trace, options)
        if not totals(trace, *["--source=lua"] * ("lua" in name))["allocations"]:
            fail(f"nothing was recorded of {name}")
        bound = 16 * MIB + 256 * KIB * threads + 32 * nodes
        holds &= recording <= bound
        print(f"{name:38} {recording / MIB:9.1f} {bound / MIB:7.1f} {detached / MIB:9.1f}{'  OVER' * (recording > bound)}",
              flush=True)
    return holds


def wait_until_counted(trace, blocks):
    deadline = time.monotonic() + 60
    while totals(trace)["allocations"] < blocks:
        if time.monotonic() > deadline:
            fail(f"the trace never showed {blocks} blocks")
        time.sleep(0.05)


def reader_peaks(folder, fewest, most):
    """The reader's peak at each step. Between the two ends, it may be a pipe's worth of blocks behind."""
    trace, peaks, blocks = folder / "reader.zst", {}, fewest
    with started([build("live_blocks.c", folder / "live_blocks")]) as target, attached(target.pid, trace) as reader:
        while most not in peaks:
            work(target, blocks)
            if blocks in (fewest, most):
                wait_until_counted(trace, blocks)
            peaks[blocks] = size_in(reader, "status", "VmHWM")
            blocks = min(most, blocks + blocks // 100 + 1)
    return peaks


def measure_reader(folder, args):
    fewest, most = sorted(args.blocks)
    peaks = reader_peaks(folder, fewest, most)
    doublings = {}
    for blocks in peaks:
        doublings.setdefault((blocks // fewest).bit_length(), []).append(blocks)
    worst = {max(steps, key=lambda blocks: peaks[blocks] / blocks) for steps in doublings.values()}
    print(f"{'live blocks':>12} {'reader MiB':>11} {'bytes each':>11}")
    for blocks in sorted(worst | {fewest, most}):
        each = peaks[blocks] / blocks
        print(f"{blocks:12,} {peaks[blocks] / MIB:11.1f} {each:11.1f}{'  worst of a doubling' * (blocks in worst)}"
              f"{'  OVER' * (each > MOST_BYTES_PER_BLOCK)}")
    return all(peak <= MOST_BYTES_PER_BLOCK * blocks for blocks, peak in peaks.items())


def main():
    parts = {"program": measure_program, "reader": measure_reader}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--blocks", type=int, nargs=2, default=[5_000_000, 50_000_000], metavar=("FEWEST", "MOST"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        verdicts = [measure(Path(name), args) for part, measure in parts.items() if args.only in (None, part)]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
