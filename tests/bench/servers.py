#!/usr/bin/env python3
"""The throughput of Redis and nginx: bare, with --sample and recorded exactly.

One server process serves all three in turn, with memattach attached for the last two. Figures are medians
over --runs rounds; a ratio is taken within each round, and "spread" is the range of the middle half of those.
The client, the server and the reader compete for the processors, so the server's own processor time for each
request is given too, and the reader's.
"""
import argparse
import collections
import contextlib
import csv
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from attached import attached, fail, totals
from compare import system_program, timed

MODES = {"bare": None, "sampled": ["--sample"], "exact": []}
CLIENTS = 32
# All but the rate are for each request.
Run = collections.namedtuple("Run", "rate server_us reader_us allocations")


@contextlib.contextmanager
def serving(argv, family, address):
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as server:
        try:
            while not is_listening(family, address):
                if server.poll() is not None:
                    fail(f"{argv[0]} exited with {server.returncode}")
                time.sleep(0.01)
            yield server.pid
        finally:
            server.terminate()


def is_listening(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


@contextlib.contextmanager
def redis(folder, seconds, command, pipeline):
    """Gives the server's pid, and a function that loads it and returns the requests and their rate."""
    address = str(folder / "redis.sock")

    def load(requests):
        output = timed([system_program("redis-benchmark"), "-s", address, "--csv", "-t", command, "-r", "100000", "-d", "100",
                        "-c", str(CLIENTS), "-P", str(pipeline), "-n", str(requests)])[1]
        return requests, float(next(csv.DictReader(output.splitlines()))["rps"])

    with serving([system_program("redis-server"), "--port", "0", "--unixsocket", address, "--save", "", "--dir", folder],
                 socket.AF_UNIX, address) as pid:
        requests = int(load(300_000)[1] * seconds)  # This also fills in most of the keys.
        yield pid, lambda: load(requests)


@contextlib.contextmanager
def nginx(folder, seconds):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "index.html").write_text("x" * 3000)
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {temporary} server {{ listen {host}:{port}; root {folder}; }} }}""")

    def load():
        output = timed([system_program("wrk"), "-t1", f"-c{CLIENTS}", f"-d{seconds}s", f"http://{host}:{port}/index.html"])[1]
        if re.search("Socket errors|Non-2xx", output):
            fail(f"nginx did not serve every request:\n{output}")
        return int(re.search(r"(\d+) requests in", output)[1]), float(re.search(r"Requests/sec: *(\S+)", output)[1])

    with serving([system_program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"],
                 socket.AF_INET, (host, port)) as pid:
        yield pid, load


WORKLOADS = {
    "redis": lambda folder, seconds: redis(folder, seconds, "set", 1),
    "redis-pipelined": lambda folder, seconds: redis(folder, seconds, "set", 16),
    "nginx": nginx,
}


def processor_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(server, load, trace, options):
    with contextlib.nullcontext() if options is None else attached(server, trace, options) as reader:
        def spent():
            return processor_seconds(server), processor_seconds(reader) if reader else 0

        before = spent()
        requests, rate = load()
        server_us, reader_us = ((end - start) / requests * 1e6 for start, end in zip(before, spent()))
    allocations = totals(trace)["allocations"] if reader else 0
    if reader and not allocations:
        fail("nothing was recorded")
    return Run(rate, server_us, reader_us, allocations / requests)


def measure_round(number, server, load, trace):
    """Each round starts with another mode, so that none always follows the same."""
    first = number % len(MODES)
    order = list(MODES)[first:] + list(MODES)[:first]
    return {mode: measure(server, load, trace, MODES[mode]) for mode in order}


def show(workload, rounds):
    for mode in MODES:
        median = Run(*map(statistics.median, zip(*(runs[mode] for runs in rounds))))
        low, rate_ratio, high = statistics.quantiles([runs[mode].rate / runs["bare"].rate for runs in rounds], method="inclusive")
        time_ratio = statistics.median(runs[mode].server_us / runs["bare"].server_us for runs in rounds)
        recorded = (f" {rate_ratio:7.2f} {low:.2f}-{high:.2f} {time_ratio:11.2f} {median.reader_us:9.2f} "
                    f"{median.allocations:11.1f}")
        print(f"{workload:15} {mode:7} {median.rate:10,.0f} {median.server_us:9.2f}{recorded * (mode != 'bare')}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--runs", type=int, default=11, help="at least 2")
    parser.add_argument("--seconds", type=int, default=1, help="of load in each run")
    args = parser.parse_args()
    print(f"{'':23} requests/s server us  rate x    spread server us x reader us allocations")
    for workload in args.names or WORKLOADS:
        with tempfile.TemporaryDirectory() as name, WORKLOADS[workload](Path(name), args.seconds) as (server, load):
            show(workload, [measure_round(number, server, load, Path(name, "trace.zst")) for number in range(args.runs)])


if __name__ == "__main__":
    main()
