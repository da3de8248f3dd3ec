"""Programs really run on the libraries of the system that `tests/run --on` names, or else on the host's."""
import re
from pathlib import Path

import harness
import systems
from harness import program

SOURCE = "programs/names_glibc.c"


def mapped_libraries(pid):
    """The inode of each library, by its name without the version. A mount changes the file, but not the path."""
    found = re.findall(r" (\d+) +/.*/(ld|lib[\w+]+)[^/]*\.so[.\d]*$", Path(f"/proc/{pid}/maps").read_text(), re.M)
    return {name: int(inode) for inode, name in found}


class Libraries(harness.Test):
    FILES = {"ld": systems.LOADER, "libc": "libc.so.6", "libm": "libm.so.6", "libgcc_s": "libgcc_s.so.1",
             "libstdc++": "libstdc++.so.6"}

    def assert_has_the_systems(self, pid, *names):
        mapped = mapped_libraries(pid)
        for name in names:
            file = self.FILES[name]
            path = systems.CURRENT.find_library(file) if systems.CURRENT else Path(
                harness.output_of("g++", f"-print-file-name={file}").strip())
            self.assertEqual(mapped[name], path.stat().st_ino, f"{pid} has not mapped {path}")

    def check(self, target, *names):
        self.assertIn(f"glibc 2.{harness.GLIBC}\n", target.output)
        self.assert_has_the_systems(target.pid, *names)

    def test_a_c_program(self):
        target = self.start(program(SOURCE))
        self.check(target, "ld", "libc")
        self.attach_for_its_work(target)
        self.assert_leaked("leak_on_this_glibc", 4321)

    def test_a_cxx_program(self):
        self.check(self.start(program(SOURCE, "g++ -O2 -Wl,--no-as-needed,-lstdc++,-lm,-lgcc_s")), *self.FILES)

    def test_a_program_under_run(self):
        memattach = self.record(program(SOURCE))
        self.assertIn(f"glibc 2.{harness.GLIBC}\n", memattach.output)
        memattach.work()
        memattach.finish()
        self.assert_leaked("leak_on_this_glibc", 4321)

    def test_our_commands(self):
        harness.need_host_libraries("memattach")
        memattach = self.attach(self.start(program(SOURCE)).pid)
        for pid in (memattach.pid, harness.reader_of(memattach)):
            self.assert_has_the_systems(pid, "ld", "libc")
