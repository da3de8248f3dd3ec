"""Symbols that come afterwards, by build-id; and the names of generated code."""
import os
import shutil
import socket
import urllib.request
from pathlib import Path

import harness
from harness import folded, output_of, program, report, wait_until

SOURCE = "programs/inlined.c"
WHOLE = ["inner", "middle", "outer", "main"]


class Afterwards(harness.Test):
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

    def test_debuginfod_is_asked_afterwards_and_never_while_recording(self):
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
