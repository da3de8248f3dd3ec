#!/usr/bin/env python3
"""How much longer a PostgreSQL backend takes with its heap recorded, and with its memory contexts too.

Starts a cluster of its own from each bin folder in MEMATTACH_POSTGRES (default: Debian's 15). The three ways
are interleaved, and the best of --runs counts. memattach comes from PATH, and must be installed where the
server's user can read it.
"""
import argparse
import importlib
import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "e2e"))
harness, postgres = map(importlib.import_module, ("harness", "postgres"))

WAYS = {"bare": None, "heap": ["--runtime=none"], "contexts": []}
QUERIES = {
    "sort": "select count(*) from (select md5(g::text) from generate_series(1, 400000) g order by 1 offset 0) sorted;",
    "prepare": """select format('prepare p%s as select %L::text', g, repeat('x', 10000)) from generate_series(1, 2000) g \\gexec
                   deallocate all;""",
}


def seconds_for(session, sql):
    start = time.perf_counter()
    answer = session.query(sql)
    assert "ERROR" not in answer, answer
    return time.perf_counter() - start


def seconds_per_transaction(session):
    def progress():
        return time.perf_counter(), int(session.query("select count(*) from pgbench_history;"))

    start, before = progress()
    time.sleep(1)
    end, after = progress()
    return (end - start) / (after - before)


def compare(name, cluster, backend, measure, runs):
    best, trace = dict.fromkeys(WAYS, float("inf")), cluster.folder / "trace.zst"
    for way, options in [*WAYS.items()] * runs:
        if options is not None:
            memattach = harness.Process(["memattach", "-p", backend, "-o", trace, *options])
            memattach.expect("memattach: attached")
        best[way] = min(best[way], measure())
        if options is not None:
            memattach.detach()
    summary = harness.report(trace, "--source=postgres")
    assert summary["totals"]["allocations"] and not summary["lost_events"]
    print(f"{cluster.major} {name:8} bare {best['bare'] * 1000:7.2f} ms   heap {best['heap'] / best['bare']:.2f}x   "
          f"contexts {best['contexts'] / best['bare']:.2f}x   ({summary['totals']['allocations']:,} pallocs)", flush=True)


def measure_all(cluster, runs):
    session = postgres.Session(cluster)
    for name, sql in QUERIES.items():
        compare(name, cluster, session.backend, lambda: seconds_for(session, sql), runs)
    harness.output_of(*cluster.client("pgbench", "-i", "-q"))
    load = harness.Process(cluster.client("pgbench", "-n", "-T3600"))
    try:
        (backend,) = session.await_pgbench(1)
        compare("pgbench", cluster, backend, lambda: seconds_per_transaction(session), runs)
    finally:
        load.close()
        session.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    for programs in postgres.installations():
        with postgres.Cluster(programs).running() as cluster:
            measure_all(cluster, runs)


if __name__ == "__main__":
    main()
