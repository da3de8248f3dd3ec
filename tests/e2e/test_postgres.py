"""PostgreSQL's memory contexts, in each installation that MEMATTACH_POSTGRES lists."""
import functools
import os
import re
import resource
import signal
from pathlib import Path

import harness
import postgres
from harness import cost_under, folded, output_of, report, wait_until

PREPARES = 2000
LONG_STATEMENT = f"select '{'x' * 10000}'::text"
PREPARE_MANY = f"select format('prepare p%s as %s', g, $${LONG_STATEMENT}$$) from generate_series(1, {PREPARES}) g \\gexec"
SORT = "select count(*) from (select md5(g::text) from generate_series(1, 100000) g order by 1 offset 0) sorted;"

cluster_of = functools.cache(postgres.Cluster)


def by_context(trace, cost="leaked", *options):
    totals = {}
    for stack, amount in folded(trace, cost, "--source=postgres", *options).items():
        totals[stack[0]] = totals.get(stack[0], 0) + amount
    return totals


def read_only_data(pid):
    """The server's relocated constants, which hold the tables of methods."""
    program = os.readlink(f"/proc/{pid}/exe")
    mappings = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if line.endswith(program)]
    start, end = (int(part, 16) for part in [fields for fields in mappings if fields[1] == "r--p"][-1][0].split("-"))
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return start, os.pread(memory.fileno(), end - start, start)


class Contexts:
    programs = Path()

    def setUp(self):
        super().setUp()
        self.cluster = cluster_of(self.programs)

    def serve(self):
        self.enterContext(self.cluster.running())
        return self.connect()

    def connect(self):
        session = postgres.Session(self.cluster)
        self.addCleanup(session.close)
        return session

    def attach(self, *arguments):
        # The server's user must be able to read the library.
        memattach = self.spawn(harness.installed_copy(harness.BUILD) / "memattach", "-o", self.trace, "-p", *arguments)
        memattach.expect(r"memattach: attached.*\n")
        return memattach

    def test_prepared_statements_agree_with_the_servers_own_view(self):
        session = self.serve()

        def view():
            rows = session.query("select name, count(*), sum(used_bytes) from pg_backend_memory_contexts group by 1;")
            return {name: (int(count), int(size)) for name, count, size in (row.split("|") for row in rows.splitlines())}

        session.query(f"prepare first as {LONG_STATEMENT}; deallocate first;")
        self.assertNotIn("CachedPlanSource", view())
        memattach = self.attach(session.backend)
        session.query(PREPARE_MANY)
        memattach.detach()
        leaked, blocks, held = by_context(self.trace), by_context(self.trace, "allocations"), view()
        for name in ("CachedPlanSource", "CachedPlanQuery"):
            contexts, used = held[name]
            self.assertEqual(contexts, PREPARES)
            # A context and its blocks have headers, and so has a chunk; small ones are rounded up.
            self.assertLess(leaked[name], used)
            self.assertGreater(leaked[name] + 512 * contexts + 64 * blocks[name], used)
            self.assertGreater(leaked[name], 0.85 * used)
        before, first_site, *_ = re.split(r"\n +\d+\. ", output_of("memreport", self.trace))
        self.assertRegex(before, r"Groups by leaked bytes\n.*CachedPlanSource")
        self.assertIn("PrepareQuery", first_site)

    def test_a_context_is_charged_to_the_call_that_made_it_and_not_to_an_earlier_one(self):
        session = self.serve()
        memattach = self.attach(session.backend)
        # A plan's context is of the size that the server reuses, as are many that a query makes and deletes.
        session.query("select format('prepare p%s as select 1', g), 'do $$ begin perform 1; end $$' "
                      "from generate_series(1, 300) g \\gexec")
        memattach.detach()
        contexts = {stack: cost for stack, cost in folded(self.trace, "leaked", "--source=heap").items()
                    if "AllocSetContextCreateInternal" in stack[-1]}
        self.assertGreaterEqual(cost_under(contexts, "PrepareQuery"), 300 * 2 * 1024)

    def test_a_large_query_leaves_nothing_behind_and_a_detach_restores_the_tables(self):
        session = self.serve()
        session.query(f"set work_mem = '100MB'; {SORT}")
        before = read_only_data(session.backend)
        memattach = self.attach(session.backend)
        self.assertNotEqual(read_only_data(session.backend), before)
        self.assertEqual(session.query(SORT), "100000")
        session.query(";")
        memattach.detach()
        self.assertEqual(read_only_data(session.backend), before)
        totals = report(self.trace, "--source=postgres")["totals"]
        self.assertGreater(totals["peak_bytes"], 100000 * 32)
        # Generation contexts in 15 and 16, and Bump from 17 on.
        self.assertGreater(by_context(self.trace, "peak")["Caller tuples"], 100000 * 32)
        self.assertLessEqual(set(by_context(self.trace)), {"MessageContext"})
        self.assertLess(totals["leaked_bytes"], 2000)

    def test_sampling_estimates_the_same_contexts(self):
        session = self.serve()
        memattach = self.attach(session.backend, "--sample=32K")
        session.query(f"{SORT} {PREPARE_MANY}")
        memattach.detach()
        leaked = by_context(self.trace)
        # Two copies of the text, and one of the constant. The margins are over 5 standard deviations.
        self.assertAlmostEqual(leaked["CachedPlanSource"] / (PREPARES * 20900), 1, delta=0.15)
        self.assertAlmostEqual(leaked["CachedPlanQuery"] / (PREPARES * 10600), 1, delta=0.2)
        self.assertFalse({"ExecutorState", "Caller tuples"} & set(leaked))

    def test_slab_and_generation_contexts_of_logical_decoding(self):
        session = self.serve()
        session.query("""drop publication if exists everything; drop table if exists changes;
                         create table changes (number int);
                         select from pg_create_logical_replication_slot('slot', 'pgoutput', true);
                         create publication everything for table changes;
                         insert into changes select generate_series(1, 3000);""")
        memattach = self.attach(session.backend)
        changes = session.query("""select count(*) from pg_logical_slot_get_binary_changes('slot', null, null,
                                   'proto_version', '1', 'publication_names', 'everything');""")
        memattach.detach()
        self.assertGreater(int(changes), 3000)
        made, leaked = by_context(self.trace, "allocations"), by_context(self.trace)
        for name in ("Change", "Tuples"):
            self.assertGreaterEqual(made[name], 3000)
            self.assertNotIn(name, leaked)

    def test_an_error_that_jumps_through_a_hook_is_harmless(self):
        session = self.serve()
        memattach = self.attach(session.backend)
        room = int(harness.status_field(session.backend, "VmSize")) * 1024 + (200 << 20)
        output_of(*postgres.AS_SERVER_USER, "prlimit", "--pid", session.backend, f"--as={room}:{resource.RLIM_INFINITY}")
        for _ in range(3):
            self.assertIn("out of memory", session.query("select length(repeat('x', 900000000));"))
            self.assertIn("division by zero", session.query("select 1 / 0;"))
        session.query(f"prepare afterwards as {LONG_STATEMENT};")
        memattach.detach()
        self.assertEqual(report(self.trace)["lost_events"], 0)
        self.assertGreater(by_context(self.trace)["CachedPlanSource"], 20000)
        self.assertGreater(cost_under(folded(self.trace), "PrepareQuery"), 20000)
        self.assertLess(report(self.trace, "--source=postgres")["totals"]["peak_bytes"], 10 << 20)

    def test_run_follows_a_postmaster_into_its_backends(self):
        memattach = harness.installed_copy(harness.BUILD) / "memattach"
        server = self.enterContext(self.cluster.running(memattach, "run", "-f", "-o", "%p.zst", "--")).server
        postmaster = re.search(r"attached to (\d+)", server.output)[1]

        def has_answered_all():
            server.read_more(0)
            return all(re.search(rf"memattach: .* {pid}\b", server.output) for pid in harness.children_of(postmaster))

        # memattach admits children one at a time, and none waits long for its turn.
        wait_until(has_answered_all, "the background processes have joined")
        session = self.connect()
        session.query(f"prepare one as {LONG_STATEMENT};")
        session.send("\\q\n")
        server.expect(rf"memreport {session.backend}\.zst")
        leaked = by_context(self.cluster.folder / f"{session.backend}.zst")
        self.assertGreater(leaked["CachedPlanSource"], 20000)
        self.assertGreater(leaked["CacheMemoryContext"], 100000)

    def test_pgbench_runs_without_an_error_through_repeated_attaches(self):
        session = self.serve()
        output_of(*self.cluster.client("pgbench", "-i", "-q"))
        load = self.spawn(*self.cluster.client("pgbench", "-n", "-c2", "-T600", "-R300"))
        found = session.await_pgbench(2)

        def has_recorded(pid):
            done = harness.run("memreport", "--source=postgres", "--format=folded", "--cost=allocations",
                               self.folder / f"trace.{pid}.zst")
            return "ExecutorState;" in done.stdout

        for _ in range(10):
            memattach = self.attach(*found)
            wait_until(lambda: all(map(has_recorded, found)), "both have been recorded")
            memattach.detach()
        self.assertIsNone(load.child.poll(), load.output)
        load.child.send_signal(signal.SIGINT)
        load.status()
        self.assertNotRegex(load.output, "(?i)error|abort")
        balanced = session.query("select (select sum(abalance) from pgbench_accounts) = sum(delta) from pgbench_history;")
        self.assertEqual(balanced, "t")
        while self.cluster.server.read_more(0):
            pass
        self.assertNotRegex(self.cluster.server.output, "ERROR|PANIC|terminated by")


for folder in postgres.installations():
    name = "Postgres" + "_".join(re.findall(r"\d+", str(folder)))
    globals()[name] = type(name, (Contexts, harness.Test), {"programs": folder, "__module__": __name__})


class OtherVersions(harness.Test):
    def test_an_unknown_version_is_left_alone_and_its_heap_recorded(self):
        target = self.start(harness.program("programs/other_postgres.c", "gcc -O2 -g -rdynamic"))
        memattach = self.attach_for_its_work(target)
        self.assertIn("PostgreSQL 19 is not one of 15 to 18", memattach.output)
        self.assert_leaked("AllocSetContextCreateInternal", 500)
