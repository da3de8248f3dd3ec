"""memattach.h, which needs no linking, and libmemattach."""
import os
import shutil
import signal
import sys
from pathlib import Path

import harness
from harness import TOP, compile_to, cost_under, folded, output_of, report, wait_until

INCLUDE = f"-I{TOP}/share/include"
STRICT = f"{INCLUDE} -O2 -Wall -Wextra -Wshadow -Wcast-qual -pedantic -Werror"
SMALL = "-flto -ffunction-sections -fdata-sections -Wl,--gc-sections -s"
SOURCE = harness.TESTS / "programs/reports_pools.c"
OK, ALREADY_RUNNING, NOT_RUNNING, CANNOT_WRITE, FAILED = range(5)


class Header(harness.Test):
    def leaked(self, source, *options):
        return sum(folded(self.trace, "leaked", f"--source={source}", *options).values())

    def check(self, program):
        self.attach_for_its_work(self.start(program))
        self.assertEqual([self.leaked(source) for source in ("region", "other", "pool")], [1130, 7, 3])

    def test_it_does_nothing_alone_and_evaluates_arguments_once(self):
        for flags in ("", "-static", "-DMEMATTACH_DISABLE"):
            program = compile_to(self.folder / "program", SOURCE, f"gcc -std=c89 {STRICT} {flags}")
            self.assertEqual(output_of(program), "ready\ndone\n")
        self.assertNotIn("memattach", output_of("readelf", "-n", program))

    def test_marks_bound_a_window_and_stacks_end_at_the_call(self):
        target = self.record(harness.program(SOURCE, f"gcc -g {STRICT}"))
        target.work()
        target.finish()
        self.assertEqual(self.leaked("region", "--from=warm", "--to=cold"), 30)
        self.assertEqual(self.leaked("region", "--to=warm"), 101)
        self.assertEqual({stack[-1] for stack in folded(self.trace, "leaked", "--source=region")}, {"work"})

    def test_a_stripped_shared_library_of_two_files(self):
        (self.folder / "second.c").write_text("#include <memattach.h>\nvoid other(void) { memattach_pause(); }\n")
        (self.folder / "main.c").write_text("int work(void); int main(void) { return work(); }\n")
        for compiler in ("gcc -Wl,--gc-sections -s", f"gcc {SMALL}", f"clang {SMALL} -fuse-ld=lld"):
            library = compile_to(self.folder / "libwork.so", SOURCE,
                                 f"{compiler} {STRICT} -shared -fPIC -DAS_LIBRARY {self.folder}/second.c")
            self.assertEqual(output_of("readelf", "-nW", library).count("  memattach "), 1)
            self.assertNotIn("memattach", output_of("nm", "-D", library))
            self.assertNotIn("STATIC_TLS", output_of("readelf", "-d", library))
            self.check(compile_to(self.folder / "program", self.folder / "main.c", f"gcc {library}"))

    def test_a_second_attach_learns_the_names_again(self):
        target = self.start(harness.program(SOURCE, f"gcc -g {STRICT}"))
        first = self.attach(target.pid)
        first.detach()
        self.attach_for_its_work(target)
        self.assertEqual(self.leaked("region"), 1130)


TOOLCHAINS = {
    "gcc_c89_no_pie": f"gcc -std=c89 {STRICT} -fno-pie -no-pie -s",
    "gcc_gold": f"gcc {STRICT} {SMALL} -fuse-ld=gold",
    "clang_lld": f"clang {STRICT} {SMALL} -fuse-ld=lld",
    "cxx": f"g++ {STRICT} {SMALL}",
}
for name, recipe in TOOLCHAINS.items():
    setattr(Header, f"test_stripped_{name}", lambda self, recipe=recipe: self.check(harness.program(SOURCE, recipe)))


class Library(harness.Test):
    def program(self):
        return harness.program("programs/profiles_itself.c",
                               f"gcc -O2 -g {INCLUDE} {harness.BUILD}/libmemattach.so -Wl,-rpath,{harness.BUILD}")

    def ask(self, target, command, result=OK, message=""):
        target.send(f"{command}\n")
        answer = target.expect(r"= (\d+) (.*)\n")
        self.assertEqual(int(answer[1]), result, answer[2])
        self.assertRegex(answer[2], message or "^")

    def test_it_records_just_the_stretch_and_again(self):
        target = self.start(self.program())
        for size in (200, 3000):
            for command in ("leak 10", f"start {self.trace}", f"leak {size}", "stop", "leak 40", "children"):
                self.ask(target, command)
            summary = report(self.trace)
            self.assertEqual((summary["complete"], summary["totals"]["allocated_bytes"]), (True, size))
            self.assert_leaked("leak", size)
        target.finish()

    def test_failures_have_a_code_and_a_message(self):
        target = self.start(self.program())
        self.ask(target, "stop", NOT_RUNNING, "no recording is running")
        self.ask(target, "start no/folder/trace.zst", CANNOT_WRITE, "no/folder/trace.zst: No such file")
        self.ask(target, "start")
        self.ask(target, "start second.zst", ALREADY_RUNNING, "already running")
        self.ask(target, "stop-in-child", NOT_RUNNING)
        self.ask(target, "leak 77")
        self.ask(target, "stop")
        self.ask(target, "stop", NOT_RUNNING)
        self.assert_leaked("leak", 77, self.folder / f"memattach.profiles_itself.{target.pid}.zst")

    def test_it_leaves_a_recording_from_outside_alone(self):
        target = self.record(self.program())
        self.ask(target, "start second.zst", ALREADY_RUNNING, "a memattach command")
        self.ask(target, "stop", NOT_RUNNING)
        self.ask(target, "leak 77")
        target.finish()
        self.assert_leaked("leak", 77)

    def test_the_trace_is_complete_when_the_program_has_exited(self):
        target = self.start(self.program())
        self.ask(target, f"start {self.trace}")
        self.ask(target, "leak 77")
        target.finish()
        self.assertTrue(report(self.trace)["complete"])
        self.assert_leaked("leak", 77)

    def test_it_needs_no_privileges(self):
        harness.need_root()
        library = next(harness.installed_copy(harness.BUILD).parent.rglob("libmemattach.so.0"))
        (self.folder / library.name).symlink_to(library)
        shutil.chown(self.folder, harness.NAMELESS_UID)
        program = compile_to(self.folder / "program", harness.TESTS / "programs/profiles_itself.c",
                             f"gcc -O2 -g {INCLUDE} {self.folder / library.name} -Wl,-rpath,{self.folder}")
        target = self.start(*harness.AS_NAMELESS_USER, program)
        for command in (f"start {self.trace}", "leak 77", "stop"):
            self.ask(target, command)
        self.assert_leaked("leak", 77)

    def test_a_killed_memattach_and_a_reused_descriptor(self):
        target = self.start(self.program())
        self.ask(target, f"start {self.trace}")
        ours = f"{harness.BUILD}/memattach\0-p\0{target.pid}\0-o\0{self.trace}\0"
        (pid,) = [int(path.name) for path in Path("/proc").glob("[0-9]*") if harness.command_line(path.name) == ours]
        os.kill(pid, signal.SIGKILL)
        self.ask(target, "stop", FAILED, "killed")
        self.ask(target, f"start {self.trace}")
        self.ask(target, "leak 77")
        self.ask(target, "close")
        self.ask(target, "stop", FAILED, "closed descriptor")
        wait_until(lambda: report(self.trace)["complete"], "the trace is complete")
        self.assert_leaked("leak", 77)
        target.finish()

    def test_through_an_ffi_from_a_moved_installation(self):
        library = next(harness.installed_copy(harness.BUILD).parent.rglob("libmemattach.so.0"))
        output_of(sys.executable, "-c", """if True:
            import ctypes, sys
            api, address = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p
            api.memattach_pause()
            assert api.memattach_start(sys.argv[2].encode()) == 0
            api.memattach_alloc(b"handles", None, address(16), ctypes.c_size_t(1))
            api.memattach_resume()
            api.memattach_alloc(b"handles", None, address(32), ctypes.c_size_t(20))
            api.memattach_mark(b"second")
            for pool, block in ((None, 48), (None, 64), (address(1), 80)):
                api.memattach_alloc(b"handles", pool, address(block), ctypes.c_size_t(5))
            api.memattach_realloc(b"handles", None, address(48), address(96), ctypes.c_size_t(300))
            api.memattach_free(b"handles", address(64))
            api.memattach_reset(b"handles", address(1))
            assert api.memattach_stop() == 0""", library, self.trace)
        self.assertEqual(sum(folded(self.trace, "leaked", "--source=handles").values()), 320)
        self.assertEqual(cost_under(folded(self.trace, "leaked", "--source=handles", "--from=second"), "ffi_call"), 300)

    def test_pkg_config_builds_a_program_against_the_installation(self):
        root = self.folder / "root"
        shutil.copytree(next(path for path in harness.installed_copy(harness.BUILD).parents
                             if path.parent == harness.SCRATCH), root, symlinks=True)
        environment = harness.small_environment(PKG_CONFIG_LIBDIR=next(root.rglob("pkgconfig")), PKG_CONFIG_SYSROOT_DIR=root)
        for package, source in (("memattach", SOURCE), ("libmemattach", harness.TESTS / "programs/profiles_itself.c")):
            flags = output_of("pkg-config", "--cflags", "--libs", package, env=environment).split()
            output_of("gcc", source, f"-I{harness.TESTS}/cases", *flags, "-o", self.folder / package)
            self.assertEqual("libmemattach.so.0" in output_of("readelf", "-d", self.folder / package),
                             package == "libmemattach")
