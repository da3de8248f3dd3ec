"""What holds the memory of Lua and LuaJIT. MEMATTACH_TEST_LUA names other interpreters, as in test_lua.py."""
import collections
import os
import re
import subprocess

import harness
import services
from harness import children_of, cost_under, folded, output_of
from snapshots import SnapshotTest
from test_lua import SCRIPTS, for_each, is_luajit, runs_on_the_main_stack

PAYLOADS = range(50000, 50100)
SECRET = b"customer_5512"


class LuaHolderTest(SnapshotTest):
    maxDiff = None

    def started(self, interpreter, script, *arguments):
        module = harness.program("programs/lua/owners.c", "gcc -O2 -shared -fPIC")
        return self.start(interpreter, SCRIPTS / script, *arguments, env=os.environ | {"LUA_CPATH": f"{module.parent}/?"})

    def examine(self, interpreter, script, *arguments):
        target = self.started(interpreter, script, *arguments)
        target.work()
        return self.snapshot("-p", target.pid, *["--pause"] * (not runs_on_the_main_stack(interpreter)))

    def paths(self, *options, cost="leaked"):
        return folded(self.trace, cost, "--by=holder", *options)

    def counts(self, sizes):
        """The number of blocks of these sizes on each path. A state's buffer, or its copy, may have such a size."""
        counts = collections.Counter()
        for size in {group[-1] for group in folded(self.trace) if int(group[-1].split()[0]) in sizes}:
            counts.update(self.paths("--focus", f"^{size}$", cost="allocations"))
        return {";".join(path): count for path, count in counts.items() if path not in (("[Lua state]",), ("[Lua garbage]",))}

    def assert_has_no(self, *secrets):
        content = subprocess.check_output(["zstd", "-dc", self.trace])
        self.assertEqual([secret for secret in secrets if secret in content], [])


class Scripts(LuaHolderTest):
    def check_places(self, found):
        marked = re.findall(r"(?m)\S -- (.*) (\d+)$", (SCRIPTS / "holders.lua").read_text())
        self.assertEqual(self.counts(PAYLOADS), {path: int(count) for path, count in marked})
        self.assertGreater(self.paths()[("[Lua garbage]",)], 20 * 50000)
        self.assertRegex(output_of("memreport", self.trace), r"Held by\n.* _G \. .*\n.*\[Lua garbage\]")
        self.assertEqual(sum(self.paths().values()), found["used"]["bytes"])
        self.assertEqual(sum(arena["used_bytes"] for arena in found["arenas"]), found["used"]["bytes"])
        self.assertNotIn("Lua", "".join(found["notes"]))
        self.assert_has_no(SECRET, b"a_literal_value")

    @for_each()
    def test_each_kind_of_place_is_named(self, interpreter):
        self.check_places(self.examine(interpreter, "holders.lua"))

    @for_each(is_luajit)
    def test_a_core_has_the_same_holders(self, interpreter):
        target = self.started(interpreter, "holders.lua")
        target.work()
        self.check_places(self.snapshot(self.gcore(target)))

    @for_each(is_luajit)
    def test_a_file_is_found_from_the_programs_own_folder(self, interpreter):
        (self.folder / "jobs").mkdir()
        (self.folder / "jobs/nightly.lua").write_text('local rows = ("x"):rep(1e6) print("ready") io.stdout:flush() io.read()')
        target = self.spawn("env", "-C", self.folder / "jobs", interpreter, "nightly.lua")
        target.expect("ready")
        self.snapshot("-p", target.pid, "--pause")
        self.assertGreater(self.paths()["main chunk (nightly.lua)", "rows"], 1000000)

    def check_lookup_table(self):
        paths = self.paths()
        self.assertTrue(20000000 <= cost_under(paths, "label_lookup") <= 24000000, paths)
        self.assertTrue(2000000 <= cost_under(paths, "recent_errors") <= 2300000, paths)
        self.assertLessEqual(len(paths), 3000)
        self.assertGreater(paths["[Lua state]", "[table of interned strings]"], 20000 * 4)
        self.assert_has_no(SECRET)

    @for_each()
    def test_a_lookup_table_in_a_snapshot(self, interpreter):
        self.examine(interpreter, "lookup_table.lua")
        self.check_lookup_table()

    @for_each(runs_on_the_main_stack)
    def test_a_lookup_table_in_a_recording(self, interpreter):
        self.attach_for_its_work(self.started(interpreter, "lookup_table.lua"), options=["--holders"])
        self.check_lookup_table()

    @for_each(runs_on_the_main_stack)
    def test_native_blocks_and_further_states(self, interpreter):
        self.examine(interpreter, "owners.lua")
        owners = ["handles", "pointers", *["cdata"] * is_luajit(interpreter)]
        self.assertEqual(self.counts([7000, 7016]), {f"_G;{owner};[*]": 100 for owner in owners})
        self.assertEqual(self.counts(PAYLOADS), {"_G;second;[*]": 10, "_G;third;[*]": 10})
        self.assertEqual([group for group in folded(self.trace, "unreachable") if "Lua" in str(group)], [])

    @for_each(runs_on_the_main_stack)
    def test_lost_blocks_and_states_are_still_lost(self, interpreter):
        sizes = {row["size"]: row["unreachable"]["blocks"] for row in self.examine(interpreter, "owners.lua", "lose")["sizes"]}
        # A stale word may hide a few.
        self.assertGreater(sizes[9000], 80)
        self.assertGreater(sum(count for size, count in sizes.items() if size // 100 == 200), 10)
        self.assertEqual(sizes[7000], 0)

    @for_each(runs_on_the_main_stack)
    def test_a_recording_calls_nothing_of_a_script_lost(self, interpreter):
        self.attach_for_its_work(self.started(interpreter, "owners.lua", "lose"), options=["--find-leaks"])
        lost = folded(self.trace, "unreachable")
        self.assertEqual([cost_under(lost, owner) for owner in ("new_handle", "new_pointer")], [0, 0])
        self.assertGreater(cost_under(lost, "lose_block"), 80 * 9000)
        self.assertGreaterEqual(cost_under(self.paths(), "pointers"), 700000)

    @for_each(is_luajit)
    def test_its_allocator_agrees_with_luajit(self, interpreter):
        target = self.start(interpreter, "-e", """
            kept = {} for i = 1, 50000 do kept[i] = {("x"):rep(i % 5000 == 0 and 300000 + i or 100) .. i} end
            for i = 1, 50000, 3 do kept[i] = nil end
            collectgarbage() collectgarbage("stop") print(collectgarbage("count") * 1024, "ready") io.stdout:flush() io.read()""")
        (arena,) = (arena for arena in self.snapshot("-p", target.pid, "--pause")["arenas"] if arena["kind"] == "script")
        counted = int(target.output.split()[0])
        # Blocks are rounded up to words, and those with mappings of their own to pages.
        self.assertTrue(counted <= arena["used_bytes"] <= counted + 8 * arena["used_blocks"] + 20 * 4096, (counted, arena))
        self.assertGreater(arena["free_bytes"], 1000000)

    def test_a_corrupt_heap_gives_a_partial_answer(self):
        harness.need("luajit")
        self.examine("luajit", "corrupt.lua")
        self.assertRegex(self.words, "Lua's heap is corrupt, or in mid-change: an array is missing, too short")
        self.assertGreaterEqual(cost_under(self.paths(), "intact"), 1000000)


class Hosts(LuaHolderTest):
    def test_a_state_in_the_hosts_pool_is_noted(self):
        for arguments, subject in ([], "its Lua"), (["another"], "one of its Lua states"):
            target = self.start(harness.program("programs/lua/pooled.c", "gcc -O2 -l:libluajit-5.1.so.2"), *arguments)
            self.snapshot("-p", target.pid)
            self.assertNotIn("its Lua", self.words)
            target.work()
            self.snapshot("-p", target.pid)
            self.assertIn(f"{subject} is of a version that we do not know, or keeps its objects in a pool", self.words)

    def test_nginx(self):
        with services.Nginx("table") as service:
            service.start()
            service.load(600)
            # Which worker takes the requests is up to the kernel.
            held = 0
            for worker in children_of(service.pid):
                self.snapshot("-p", worker, "--pause")
                held += self.paths(cost="allocations").get(("shop", "audit", "[*]"), 0)
        self.assertEqual(held, 600 * 50)

    def test_redis(self):
        harness.need("redis-server", "redis-cli")
        server = self.spawn("redis-server", "--port", "0", "--unixsocket", "socket", "--save", "")
        server.expect("(?i)ready to accept connections")
        output_of("redis-cli", "-s", self.folder / "socket", "function", "load", """#!lua name=shop
            local orders = {}
            redis.register_function("place", function(keys, values) orders[values[1]] = values[1]:rep(4000) end)""")
        for number in range(3):
            output_of("redis-cli", "-s", self.folder / "socket", "fcall", "place", 0, f"{SECRET.decode()}{number}")
        self.snapshot("-p", server.pid)
        self.assertEqual(self.counts([57344]), {"[registry];[*];orders;[*]": 3})
        self.assertNotIn("Lua's heap", self.words)
        self.assert_has_no(SECRET)
