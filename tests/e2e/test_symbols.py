"""Symbols in each form that distributions ship; offline symbolization, by build-id; and the names of generated code."""
import os
import re
import shutil
import socket
import urllib.request
from pathlib import Path

import harness
from harness import folded, output_of, program, report, wait_until

SOURCE = "programs/inlined.c"
WHOLE = ["inner", "middle", "outer", "main"]


class Forms(harness.Test):
    def setUp(self):
        super().setUp()
        self.binary = self.folder / "bin/server"
        self.binary.parent.mkdir()
        shutil.copy(program(SOURCE, "gcc -O2 -g"), self.binary)

    def record_it(self):
        target = self.record(self.binary)
        target.work()
        target.finish()

    def result(self, *options):
        found = report(self.trace, *options)
        return [frame["function"] for frame in found["sites"][0]["stack"][:4]], found["notes"]

    def assert_whole(self):
        self.record_it()
        self.assertEqual(self.result(), (WHOLE, []))

    def assert_named(self, reason):
        self.record_it()
        (note,) = self.result()[1]
        self.assertRegex(note, f"debug data of {self.binary} cannot be read: .*{reason}")
        self.assertIn("cannot be read", " ".join(output_of("memreport", self.trace).split()))

    def share_by_dwz(self, *options):
        """Returns the supplementary file."""
        harness.need("dwz")
        shared = self.folder / "dwz/common.debug"
        shared.parent.mkdir(exist_ok=True)
        for path in (self.binary, self.folder / "twin"):
            shutil.copy(program(SOURCE, "gcc -O2 -g"), path)
        output_of("dwz", *options, "-m", shared, self.binary, self.folder / "twin")
        return shared

    def split_off(self, debug):
        debug.parent.mkdir(parents=True, exist_ok=True)
        output_of("objcopy", "--only-keep-debug", self.binary, debug)
        output_of("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", self.binary)

    def overwrite(self, section, offset, content):
        start = re.search(rf" {re.escape(section)} +\w+ +\w+ (\w+)", harness.run("readelf", "-SW", self.binary).stdout)[1]
        with self.binary.open("r+b") as file:
            file.seek(int(start, 16) + offset)
            file.write(content)

    def test_dwz_files_by_each_kind_of_link(self):
        for options in ([], ["-r"], ["--dwarf-5"], ["--dwarf-5", "-r"]):
            with self.subTest(options):
                self.share_by_dwz(*options)
                self.assert_whole()

    def test_a_relative_link_starts_where_the_debug_file_really_is(self):
        self.share_by_dwz("-M", "../../dwz/common.debug")
        self.split_off(self.folder / "debug/deep/server.debug")
        (self.folder / "bin/server.debug").symlink_to("../debug/deep/server.debug")
        self.assert_whole()

    def test_a_missing_dwz_file_is_named_until_it_is_found_offline(self):
        for options in ([], ["--dwarf-5"]):
            shared = self.share_by_dwz(*options)
            shared.rename(self.folder / "dwz/moved")
            self.assert_named(f"supplementary file {shared} is missing")
            self.assertRegex("".join(self.result("--debug-dir", self.binary.parent)[1]), "^[^:]*: [^:]* is missing$")
            self.assertEqual(self.result("--debug-dir", self.folder / "bin", "--debug-dir", shared.parent), (WHOLE, []))

    def test_zstd_sections_also_in_a_dwz_file(self):
        for path in (self.share_by_dwz(), self.binary):
            output_of("objcopy", "--compress-debug-sections=zstd", path)
            self.assertIn("ZSTD", output_of("readelf", "-t", path))
        self.assert_whole()

    def add_mini_debug_info(self):
        harness.need("xz")
        mini = self.folder / "mini"
        output_of("objcopy", "--only-keep-debug", self.binary, mini)
        output_of("objcopy", "--strip-debug", "--strip-symbol=main", mini)
        output_of("xz", mini)
        output_of("strip", "--strip-all", self.binary)
        output_of("objcopy", "--add-section", f".gnu_debugdata={mini}.xz", self.binary)

    def test_mini_debug_info_adds_to_the_exports(self):
        shutil.copy(program(SOURCE, "gcc -O2 -g -Wl,--export-dynamic-symbol=main"), self.binary)
        self.add_mini_debug_info()
        self.record_it()
        self.assertEqual((self.result()[0][:2], self.result()[1]), (["outer", "main"], []))
        self.overwrite(".gnu_debugdata", 100, b"damage")
        self.assert_named("MiniDebugInfo is damaged")

    def test_a_linked_in_allocator_is_found_in_mini_debug_info(self):
        shutil.copy(program("cases/safety/allocator_own_names.c", "gcc -O2 -g"), self.binary)
        self.add_mini_debug_info()
        self.record_it()
        self.assert_leaked("leak_by_own_names", 7006)

    def test_damaged_sections_are_named(self):
        for packing, section, offset, reason in (
                ("zstd", ".debug_info", 24, r"\.debug_info in .* is damaged"), ("zlib", ".debug_line", 24, "is damaged"),
                ("zlib", ".debug_info", 0, "compressed in an unknown way"), ("none", ".debug_info", 4, "DWARF is damaged"),
                ("none", ".debug_line", 4, "DWARF is damaged")):
            with self.subTest(packing=packing, section=section):
                output_of("objcopy", f"--compress-debug-sections={packing}", program(SOURCE, "gcc -O2 -g"), self.binary)
                self.overwrite(section, offset, b"\x77" * 4)
                self.assert_named(reason)
                self.assertIn("outer", self.result()[0])

    def test_a_debug_file_that_does_not_fit_is_named_and_a_lack_of_one_is_not(self):
        debug = self.folder / "bin/server.debug"
        self.split_off(debug)
        debug.write_bytes(debug.read_bytes()[:2000])
        self.assert_named(f"{debug} is damaged or cut short")
        shutil.copy(program(SOURCE, "gcc -O2 -g -Dinner=other"), debug)
        self.assert_named(f"{debug} is from another build")
        debug.unlink()
        self.record_it()
        self.assertEqual(self.result()[1], [])

    def test_more_modules_than_descriptors(self):
        library = program("programs/limits/modules.c", "gcc -O2 -g -shared -fPIC -DMODULE")
        copies = [shutil.copy(library, self.folder / f"{number}.so") for number in range(1100)]
        target = self.start("prlimit", "--nofile=1024:1024", "memattach", "run", "-o", self.trace, "--",
                            program("programs/limits/modules.c"), *copies)
        target.work()
        target.finish()
        self.assert_leaked("leak_in_module", 100 * 16)


class Offline(harness.Test):
    def record_stripped(self, recipe):
        """Returns the debug file, which lies where the recording could not find it."""
        self.binary, debug = self.folder / "bin/server", self.folder / "elsewhere/deep/server.debug"
        for path in (self.binary, debug):
            path.parent.mkdir(parents=True, exist_ok=True)
        output_of("objcopy", "--only-keep-debug", program(SOURCE, recipe), debug)
        output_of("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program(SOURCE, recipe), self.binary)
        self.attach_for_its_work(self.start(self.binary))
        self.assertRegex(self.names()[0], r"^server\+0x")
        return debug

    def names(self, *options):
        stack = report(self.trace, *options)["sites"][0]["stack"]
        self.assertEqual(stack[0]["line"] > 0, "+0x" not in stack[0]["function"])
        return [frame["function"] for frame in stack[:4]]

    def test_a_debug_folder_for_each_kind_of_debug_information(self):
        for flags in ("-gdwarf-4", "-gdwarf-5", "-g -gz=zlib", "-g -gz=zlib-gnu", "-g -flto", "-g -no-pie"):
            self.record_stripped(f"gcc -O2 {flags}")
            self.assertEqual(self.names("--debug-dir", self.folder / "bin", "--debug-dir", self.folder / "elsewhere"),
                             WHOLE, flags)
        self.assertEqual(report(self.trace, "--focus=middle", "--debug-dir", self.folder)["totals"]["leaked_bytes"], 2468)

    def test_split_dwarf_gives_functions_and_lines(self):
        self.record_stripped("gcc -O2 -g -gsplit-dwarf")
        self.assertEqual(self.names("--debug-dir", self.folder)[:2], ["outer", "main"])

    def test_a_sysroot_by_debuglink_and_by_build_id(self):
        debug, root = self.record_stripped("gcc -O2 -g"), self.folder / "root"
        inside = Path(f"{root}{self.binary}")
        inside.parent.mkdir(parents=True)
        shutil.copy(self.binary, inside)
        shutil.copy(debug, inside.parent)
        self.assertEqual(self.names("--sysroot", root), WHOLE)
        shutil.rmtree(root)
        build_id = output_of("readelf", "-n", self.binary).split("Build ID: ")[1].split()[0]
        (root / "usr/lib/debug/.build-id" / build_id[:2]).mkdir(parents=True)
        shutil.copy(debug, root / "usr/lib/debug/.build-id" / build_id[:2] / f"{build_id[2:]}.debug")
        self.assertEqual(self.names("--sysroot", root), WHOLE)
        self.assertEqual(self.names("--debug-dir", root / "usr/lib/debug"), WHOLE)

        other = program(SOURCE, "gcc -O2 -g -Dinner=other")
        inside.parent.mkdir(parents=True)
        for place in (inside, root / "usr/lib/debug/.build-id" / build_id[:2] / f"{build_id[2:]}.debug"):
            shutil.copy(other, place)
        self.assertRegex(self.names("--sysroot", root, "--debug-dir", root / "usr/lib/debug")[0], r"^server\+0x")

    def test_debuginfod_is_asked_offline_and_never_while_recording(self):
        harness.need("debuginfod", "unshare")
        if not os.environ.get("IN_OWN_NETWORK"):
            # debuginfod cannot be told to listen on loopback alone, so it gets a network that has nothing else.
            harness.need_root()
            harness.need("ip")
            inner = output_of("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-", harness.TESTS / "run",
                              "--build", harness.BUILD, "symbols", "-k", "debuginfod", env={**os.environ, "IN_OWN_NETWORK": "1"})
            return self.assertIn("1 passed, 0 failed\n", inner)
        url, served = "http://127.0.0.1:8002", self.folder / "served"
        served.mkdir()
        shutil.copy(program(SOURCE, "gcc -O2 -g"), served)
        server = self.spawn("debuginfod", "-v", "-d", ":memory:", "-p", 8002, "-F", served)

        def metrics():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", 8002)):
                    return ""
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "/metrics").read().decode()

        wait_until(lambda: 'found_debuginfo_total{source="files"} 1' in metrics(), "it has indexed the file")
        os.environ.update(DEBUGINFOD_URLS=url, DEBUGINFOD_CACHE_PATH=str(self.folder / "cache"), no_proxy="127.0.0.1")
        output_of("objcopy", "--strip-all", program(SOURCE, "gcc -O2 -g"), self.folder / "server")
        self.attach_for_its_work(self.start(self.folder / "server"))
        self.assertNotIn('type="debuginfo"', metrics())
        self.assertEqual(self.names(), WHOLE, server.output)
        self.assertIn('type="debuginfo"', metrics())


class GeneratedCode(harness.Test):
    def test_nodes_functions_are_named_from_its_perf_map(self):
        harness.need("node")
        script = """const kept = [];
            function rememberBuffer() { kept.push(new ArrayBuffer(50000)); }
            console.log('ready');
            process.stdin.once('data', () => { for (let i = 0; i < 100; i++) rememberBuffer(); console.log('done'); });"""
        target = self.start("node", "--perf-basic-prof", "--interpreted-frames-native-stack", "-e", script)
        self.addCleanup(Path(f"/tmp/perf-{target.pid}.map").unlink)
        memattach = self.attach(target.pid)
        target.work()
        memattach.detach()
        self.assertGreaterEqual(harness.cost_under(folded(self.trace), "rememberBuffer"), 5000000)
