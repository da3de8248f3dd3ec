"""What holds a snapshot's blocks: the paths, their reports, and damaged debug data.

The header of each program in programs/holders says:

    build: COMPILER FLAG...    each such line is one variant
    expect: NAME LOW..HIGH     the bytes of the paths that contain the name
    path: STEP;STEP... COUNT   this very path holds that many blocks of 1000 bytes
    most-lines: N              of the folded report
    modes: MODE...             `attach` and `run`, if it is also recorded with --holders
    secret: TEXT               data that must not be in the trace
"""
import contextlib
import os
import random
import re
import subprocess

import harness
import postgres
import services
from harness import cost_under, folded, output_of, program, report, run
from snapshots import SnapshotTest, amount

PROGRAMS = harness.TESTS / "programs/holders"
BY_HOLDER = "--by=holder"


def header(source, key):
    return re.findall(rf"^// {key}: (.*)$", source.read_text(), re.M)


class HolderTest(SnapshotTest):
    def grown(self, name, recipe=None):
        target = self.start(program(f"programs/holders/{name}", recipe or header(PROGRAMS / name, "build")[0]))
        target.work()
        return target

    def paths(self, *options):
        return folded(self.trace, "leaked", BY_HOLDER, *options)


class Paths(HolderTest):
    maxDiff = None

    def check(self, source, recipe):
        target = self.grown(source.name, recipe)
        found = self.snapshot("-p", target.pid)
        target.finish()
        self.assertEqual(sum(self.paths().values()), found["used"]["bytes"])
        self.check_paths(source)

    def check_recording(self, source, recipe, mode):
        binary = program(f"programs/holders/{source.name}", recipe)
        if mode == "attach":
            self.attach_for_its_work(self.start(binary), options=["--holders"])
        else:
            target = self.record(binary, options=["--holders"])
            target.work()
            target.finish()
        self.check_paths(source)

    def check_paths(self, source):
        paths = self.paths()
        self.assertLessEqual(len(paths), int(*header(source, "most-lines")))
        self.assertTrue(header(source, "expect") + header(source, "path"))
        for name, wanted in map(str.split, header(source, "expect")):
            low, high = map(int, wanted.split(".."))
            self.assertTrue(low <= cost_under(paths, name) <= high, f"{name}: not {wanted}\n{paths}")
        wanted = {tuple(path.split(";")): int(count) * 1000
                  for path, count in (line.rsplit(" ", 1) for line in header(source, "path"))}
        if wanted:
            self.assertEqual(self.paths("--focus", "^1000 bytes$"), wanted)
        for secret in header(source, "secret"):
            self.assertNotIn(secret.encode(), subprocess.check_output(["zstd", "-dc", self.trace]))

    def test_a_core_has_the_same_holders(self):
        target = self.grown("roots.c")
        self.snapshot("-p", target.pid)
        live = self.paths("--focus", "^1000 bytes$")
        self.snapshot(self.gcore(target))
        self.assertEqual(self.paths("--focus", "^1000 bytes$"), live)

    def test_why_uses_the_same_names(self):
        chain = output_of("memattach", "snapshot", "-p", self.grown("singleton.cpp").pid, "--why", "4104", cwd=self.folder)
        self.assertIn("whose word at +8 (history) points to", chain)
        self.assertTrue(chain.endswith("It is held by Service::instance()::service.sessions_[*].history\n"), chain)

    def test_why_follows_only_pointers_that_hold(self):
        target = self.grown("references.c")
        blocks = output_of("memattach", "snapshot", "-p", target.pid, "--list", "6408").split()
        chain = output_of("memattach", "snapshot", "-p", target.pid, "--why", blocks[0])
        self.assertRegex(chain, r"in the variable server\+8 \(\S+\), which is server.slots, points to\n  0x\w+ 6408 bytes\n")

    def test_types_that_would_take_hours_are_noted(self):
        source = self.folder / "unions.c"
        members = "".join(f"char m{number};" for number in range(4000))
        variants = "".join(f"struct wide v{number};" for number in range(250))
        source.write_text(f"""#include "target.h"
            struct wide {{ {members} void *slots[200000]; }};
            union {{ {variants} }} all;
            int main(void) {{
                begin();
                for (int i = 0; i < 200000; i++)
                    all.v0.slots[i] = keep(malloc(24));
                return finish();
            }}""")
        output_of("gcc", "-g", f"-I{harness.TESTS}/cases", source, "-o", self.folder / "unions")
        target = self.start(self.folder / "unions")
        target.work()
        self.snapshot("-p", target.pid)
        self.assertIn("too complex to follow", self.words)
        self.assertEqual(cost_under(self.paths(), "all"), 200000 * 24)

    def test_a_type_that_leads_nowhere_is_noted(self):
        binary = program("programs/holders/two_holders.c", "gcc -O2 -g")
        start = int(re.search(r"\.debug_info +\w+ +\w+ (\w+)", output_of("readelf", "-SW", binary))[1], 16)
        place = start + int(re.search(r"(?s)by_name\n.*?<(\w+)> +DW_AT_type", output_of("readelf", "-wi", binary))[1], 16)
        content, damaged = bytearray(binary.read_bytes()), self.folder / "damaged"
        content[place:place + 4] = b"\xff" * 4
        damaged.write_bytes(content)
        damaged.chmod(0o755)
        target = self.start(damaged)
        target.work()
        self.snapshot("-p", target.pid)
        self.assertIn(f"debug data of {damaged} cannot be read in full", self.words)

    def test_damaged_debug_data_leaves_the_symbols(self):
        binary = program("programs/holders/two_holders.c", "gcc -O2 -g")
        section = re.search(r"\.debug_info +\w+ +\w+ (\w+) (\w+)", output_of("readelf", "-SW", binary))
        start, size = (int(number, 16) for number in section.groups())
        for seed in range(6):
            content, numbers = bytearray(binary.read_bytes()), random.Random(seed)
            for _ in range(4 << seed):
                content[start + numbers.randrange(size)] = numbers.randrange(256)
            damaged = self.folder / f"damaged{seed}"
            damaged.write_bytes(content)
            damaged.chmod(0o755)
            target = self.start(damaged)
            target.work()
            found = self.snapshot("-p", target.pid)
            self.assertEqual(sum(self.paths().values()), found["used"]["bytes"])
            self.assertEqual(cost_under(self.paths(), "[unreachable]"), 0)
            target.finish()

    def test_debug_data_that_cannot_be_read_is_noted(self):
        damaged = self.folder / "damaged"
        (self.folder / "link").write_bytes(b"missing\0" + bytes(range(20)))
        output_of("objcopy", f"--add-section=.gnu_debugaltlink={self.folder}/link",
                  program("programs/holders/two_holders.c", "gcc -O2 -g"), damaged)
        target = self.start(damaged)
        target.work()
        self.snapshot("-p", target.pid)
        self.assertIn(f"debug data of {damaged} cannot be read in full", self.words)
        self.assertEqual(self.paths()[("by_date + by_name",)], 10000 * 1032)


class Reports(HolderTest):
    def test_formats_filters_and_the_gate(self):
        base = self.folder / "base.zst"
        target = self.start(program("programs/holders/singleton.cpp", "g++ -O2 -g"))
        self.snapshot("-p", target.pid)
        os.rename(self.trace, base)
        target.work()
        found = self.snapshot("-p", target.pid)
        path, size = ["Service::instance()::service", "sessions_", "[*]", "history"], 10000 * 4104
        line = r"39.1 MiB  Service::instance\(\)::service \. sessions_ \[\*\] \. history  in 10,000 blocks of char\n"
        self.assertRegex(output_of("memreport", self.trace), rf"\nHeld by\n +{line}(.*\n)+  used ")
        self.assertRegex(output_of("memreport", BY_HOLDER, "--diff", base, self.trace), rf"Held by\n +\+39.1 MiB +{line}")
        self.assertIn("history", output_of("memreport", BY_HOLDER, "--tree", self.trace))
        self.assertEqual(found["holders"][0]["path"], path[:1])
        self.assertIn({"path": path, "type": "char", "held": amount(10000, 4104), "own": amount(10000, 4104)}, found["holders"])
        by_holder = report(self.trace, BY_HOLDER)
        for key in ("holders", "used", "sizes", "types"):
            self.assertEqual(by_holder[key], found[key])
        self.assertIn(f"{';'.join(path)} 0 {size}\n",
                      output_of("memreport", BY_HOLDER, "--format=folded", "--diff", base, self.trace))
        for name in ("svg", "massif", "lines"):
            self.assertIn("history", output_of("memreport", BY_HOLDER, f"--format={name}", self.trace))
        self.assertEqual(self.paths("--focus=history"), {tuple(path): size})
        self.assertEqual(cost_under(self.paths("--ignore=sessions_"), "history"), 0)
        for limit, status in ((size, 0), (size - 1, 1)):
            self.assertEqual(run("memreport", BY_HOLDER, "--focus=history", "--fail-over", limit, self.trace).returncode, status)

    def test_a_stored_trace_keeps_its_holders(self):
        paths = folded(harness.TESTS / "traces/version-2-snapshot-holders.zst", "leaked", BY_HOLDER)
        self.assertEqual((paths[("serve()", "local", "items", "[*]", "text")], paths[("[unreachable]",)]), (20000, 3000))

    def test_what_cannot_be_shown_is_refused(self):
        for old in ("version-1.zst", "version-2-snapshot.zst"):
            self.assert_refused(["memreport", BY_HOLDER, harness.TESTS / "traces" / old],
                                "does not say what holds its blocks", status=2)
        for words, message in ((["--by=owner"], "takes stack or holder"),
                               ([BY_HOLDER, "--follow"], "cannot show holders")):
            self.assert_refused(["memreport", *words, self.trace], message, status=2)


class Postgres(HolderTest):
    def check(self, programs):
        cluster = postgres.Cluster(programs)
        with cluster.running(), contextlib.closing(postgres.Session(cluster)) as session:
            session.query("""select format('prepare p%s as select ''token-7f3a%s''::text', g, repeat('x', g * 30))
                    from generate_series(1, 500) g \\gexec
                begin; set work_mem = '100MB';
                declare sorted cursor for select md5(g::text), g from generate_series(1, 50000) g order by 1; fetch sorted;""")
            rows = session.query("""select name, sum(total_bytes), sum(free_bytes) from pg_backend_memory_contexts
                where name in ('CachedPlanSource', 'CachedPlanQuery', 'Caller tuples') group by 1;""").splitlines()
            found = self.snapshot("-p", session.backend)
        self.assertNotIn("corrupt", self.words)
        paths = self.paths()
        self.assertEqual(sum(paths.values()), found["used"]["bytes"])
        self.assertEqual(len(rows), 3, rows)
        for name, total, free in (row.split("|") for row in rows):
            own = {path[1:]: size for path, size in paths.items() if path[0] == f"memory context {name}"}
            # The headers of chunks and blocks count for the server, and malloc's rounding for us.
            self.assertAlmostEqual(sum(own.values()), int(total), delta=0.04 * int(total), msg=name)
            if name != "Caller tuples":
                self.assertAlmostEqual(own[("[unused]",)], int(free), delta=0.04 * int(free), msg=name)
                self.assertLess(own.get(("[no variable]",), 0), 0.05 * int(total), own)
        self.assertNotIn(b"token-7f3a", subprocess.check_output(["zstd", "-dc", self.trace]))

    def test_contexts_agree_with_the_servers_own_view(self):
        for programs in postgres.installations():
            with self.subTest(programs):
                self.check(programs)

    def test_a_path_names_the_context_and_the_variable(self):
        for leak, path, size in (("kept", ("memory context TopMemoryContext", "receipts"), 4096),
                                 ("chunk", ("memory context CacheMemoryContext", "[no variable]"), 10 * 512)):
            with self.subTest(leak), services.Postgres(leak) as service:
                service.start()
                service.sessions[0].query("select sum(price()) from generate_series(1, 2000);")
                self.snapshot("-p", service.sessions[0].backend)
                # The context has other chunks too, and a stale word may point to a few.
                self.assertAlmostEqual(self.paths()[path], 2000 * size, delta=100 * size)


for case in sorted(PROGRAMS.iterdir()):
    assert header(case, "build"), case
    for number, build in enumerate(header(case, "build")):
        setattr(Paths, f"test_{case.stem}_{number}", lambda self, arguments=(case, build): self.check(*arguments))
        for way in " ".join(header(case, "modes")).split():
            setattr(Paths, f"test_{case.stem}_{number}_{way}",
                    lambda self, arguments=(case, build, way): self.check_recording(*arguments))
