"""memattach snapshot on core files."""
import os
import shutil
import struct
from pathlib import Path

import harness
from harness import program, report
from snapshots import CXX, HIDDEN, KNOWN, PAGE, TYPED, SnapshotTest, amount


class Cores(SnapshotTest):
    def check_like_live(self, dump):
        target = self.known("threads")
        core = dump(target)
        found = self.snapshot(core)
        self.assert_known_reachability(found, 4)
        self.assert_agrees_with_mallinfo(found, target, 4)
        self.assertEqual((found["pid"], found["arenas"][0]["resident_bytes"]), (target.pid, None))
        core.unlink()
        self.assertEqual(self.snapshot(dump(self.start(program(TYPED, CXX))))["types"][1]["type"], HIDDEN)

    def test_from_gcore(self):
        self.check_like_live(self.gcore)

    def test_from_the_kernel(self):
        self.check_like_live(self.kernel_core)

    def test_it_says_that_the_data_of_epoll_is_missing(self):
        target = self.start("python3", "-c", "import select; print('ready', flush=True); select.epoll().poll()")
        harness.wait_until(lambda: harness.status_field(target.pid, "State") == "S", "it waits")
        self.snapshot(self.kernel_core(target))
        self.assertIn("the program uses epoll, whose data is in no core", self.words)

    def check_cuts(self, core):
        whole, partial = self.snapshot(core), 0
        size = core.stat().st_size
        for kept in (size - 2 * PAGE, size - 40 * PAGE, size // 2, 3 * PAGE, 100):
            self.trace.unlink(missing_ok=True)
            os.truncate(core, kept)
            self.assert_refused(["memattach", "snapshot", "-o", self.trace, core], "cut short.*ulimit -c")
            if self.trace.exists():
                found = report(self.trace)
                self.assertEqual((found["complete"], found["unreachable"]["blocks"]), (False, 0))
                partial += found["used"] == whole["used"]
        self.assertGreater(partial, 0)

    def test_a_cut_core_from_gcore(self):
        self.check_cuts(self.gcore(self.known()))

    def test_a_cut_core_from_the_kernel(self):
        self.check_cuts(self.kernel_core(self.known()))

    def test_types_need_the_very_files(self):
        binary = Path(shutil.copy(program(TYPED, CXX), self.folder))
        target = self.start(binary)
        core = self.gcore(target)
        (library,) = (Path(path) for path in harness.mapped_files(target.pid) if "/libstdc++" in path)
        target.close()
        sysroot = self.folder / "root"
        (sysroot / self.folder.relative_to("/")).mkdir(parents=True)
        binary.rename(sysroot / binary.relative_to("/"))
        shutil.copy(program(KNOWN), binary)
        found = self.snapshot(core)
        self.assertRegex(self.words, "typed_heap is missing or has changed.*--sysroot")
        self.assertEqual((found["unreachable"], HIDDEN in str(found)), (amount(30, 88), False))
        (sysroot / library.parent.relative_to("/")).mkdir(parents=True)
        shutil.copy(library, sysroot / library.relative_to("/"))
        self.assertIn(HIDDEN, str(self.snapshot(core, "--sysroot", sysroot)))

    def test_mapped_data_is_no_missing_file(self):
        (self.folder / "data").write_bytes(bytes(PAGE))
        target = self.start("python3", "-c", """if True:
            import mmap
            with open("/proc/self/coredump_filter", "w") as kinds, open("data") as file:
                kinds.write("0x11")
                kept = mmap.mmap(-1, 4096), mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
            print("ready", flush=True)
            input()""")
        self.snapshot(self.gcore(target))
        self.assertNotIn("is missing", self.words)

    def test_what_is_no_core(self):
        header = bytearray(program(KNOWN).read_bytes()[:PAGE])
        struct.pack_into("<HH", header, 16, 4, 183)
        (self.folder / "arm").write_bytes(header)
        (self.folder / "empty").touch()
        os.mkfifo(self.folder / "pipe")
        for name, message in ((program(KNOWN), "a program or library, not a core"), ("arm", "not the core of a 64-bit x86-64"),
                              ("empty", "not a core file; if it is compressed"), ("pipe", "not a regular file"),
                              ("missing", "No such file"), ("4312", "write -p before")):
            self.assert_refused(["memattach", "snapshot", name], message)
        self.assert_refused(["memattach", "snapshot", "-o", "arm", "./arm"], "is the core itself")
        self.assertEqual(sorted(path.name for path in self.folder.iterdir()), ["arm", "empty", "pipe"])
