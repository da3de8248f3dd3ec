"""memattach snapshot on core files."""
import os
import re
import resource
import shutil
import signal
import struct
from pathlib import Path

import harness
from harness import output_of, program, report
from snapshots import CXX, HIDDEN, KNOWN, PAGE, TYPED, SnapshotTest, amount


class Cores(SnapshotTest):
    def gcore(self, target):
        harness.need("gcore")
        output_of("gcore", "-o", self.folder / "core", target.pid)
        return self.folder / f"core.{target.pid}"

    def kernel_core(self, target):
        if not re.fullmatch(r"core[^/]*\n", Path("/proc/sys/kernel/core_pattern").read_text()):
            self.skipTest("kernel.core_pattern sends cores elsewhere")
        limit = resource.prlimit(target.pid, resource.RLIMIT_CORE)[1]
        if limit != resource.RLIM_INFINITY:
            self.skipTest("the size of cores is limited")
        resource.prlimit(target.pid, resource.RLIMIT_CORE, (limit, limit))
        os.kill(target.pid, signal.SIGABRT)
        target.status()
        return next(self.folder.glob("core*"))

    def check_like_live(self, dump):
        target = self.known("threads")
        core = dump(target)
        found = self.snapshot(core)
        self.assert_known_fates(found, 4)
        self.assert_agrees_with_mallinfo(found, target, 4)
        self.assertEqual((found["pid"], found["arenas"][0]["resident_bytes"]), (target.pid, None))
        core.unlink()
        self.assertEqual(self.snapshot(dump(self.start(program(TYPED, CXX))))["types"][1]["type"], HIDDEN)

    def test_from_gcore(self):
        self.check_like_live(self.gcore)

    def test_from_the_kernel(self):
        self.check_like_live(self.kernel_core)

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
        target.close()
        sysroot = self.folder / "root"
        (sysroot / self.folder.relative_to("/")).mkdir(parents=True)
        binary.rename(sysroot / binary.relative_to("/"))
        shutil.copy(program(KNOWN), binary)
        found = self.snapshot(core)
        self.assertRegex(self.words, "typed_heap is missing or has changed.*--sysroot")
        self.assertEqual((found["unreachable"], HIDDEN in str(found)), (amount(30, 88), False))
        library = Path(output_of("g++", "-print-file-name=libstdc++.so.6").strip()).resolve()
        (sysroot / library.parent.relative_to("/")).mkdir(parents=True)
        shutil.copy(library, sysroot / library.relative_to("/"))
        self.assertIn(HIDDEN, str(self.snapshot(core, "--sysroot", sysroot)))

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
