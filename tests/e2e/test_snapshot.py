"""memattach snapshot, on live programs and on cores."""
import contextlib
import os
import random
import re
import resource
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import harness
from harness import children_of, folded, has_ended, output_of, program, report, run, status_field, wait_until

KNOWN, TYPED, PLACES = "programs/known_heap.c", "programs/typed_heap.cpp", "cases/reachability/held_in_odd_places.c"
CXX = "g++ -O2 -s"
PAGE = 4096
HIDDEN = "(anonymous namespace)::Hidden"


def amount(blocks, size):
    return {"blocks": blocks, "bytes": blocks * size}


class SnapshotTest(harness.Test):
    def snapshot(self, *source, status=0, **options):
        done = run("memattach", "snapshot", "-o", self.trace, *source, **options)
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        self.words = done.stderr
        return report(self.trace)

    def known(self, *quirks, recipe="gcc -O2 -s -pthread", **options):
        return self.start(program(KNOWN, recipe), *quirks, **options)

    def assert_unharmed(self, target):
        self.assertEqual(children_of(target.pid), [])
        self.assertEqual(status_field(target.pid, "TracerPid"), "0")
        target.work()
        target.finish()

    def assert_known_fates(self, found, builders=1):
        sizes = {row["size"]: row for row in found["sizes"]}
        self.assertTrue(found["complete"], self.words)
        self.assertEqual(sizes[136]["anchored"], amount(300 * builders, 136))
        self.assertEqual(sizes[1000]["anchored"], sizes[1000]["used"])
        self.assertEqual(sizes[2008]["stack_only"], amount(7, 2008))
        self.assertEqual(sizes[3000]["unreferenced"], amount(500 * builders, 3000))
        self.assertEqual(sizes[344]["unreferenced"], amount(10 * builders, 344))
        for size, count in ((328, 200), (360, 30)):
            self.assertEqual(sizes[size]["unreachable"], amount(count * builders, size))
            self.assertEqual(sizes[size]["unreferenced"], amount(0, size))
        self.assertEqual(sizes[501 * PAGE - 16]["unreferenced"]["blocks"], 1)
        self.assertEqual(found["unreachable"]["blocks"], 740 * builders + 1)
        self.assertEqual(found["totals"]["leaked_bytes"], found["used"]["bytes"])
        self.assertEqual(sum(folded(self.trace, "unreachable").values()), found["unreachable"]["bytes"])

    def assert_agrees_with_mallinfo(self, found, target, arena_count):
        told = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", target.output)}
        *arenas, mapped = found["arenas"]

        def total(key):
            return sum(arena[key] for arena in arenas)

        self.assertEqual(len(arenas), arena_count)
        self.assertEqual((mapped["used_blocks"], mapped["system_bytes"]), (told["hblks"], told["hblkhd"]))
        self.assertEqual((total("system_bytes"), total("free_bytes")), (told["arena"], told["fordblks"]))
        self.assertEqual(found["free"]["bytes"], total("free_bytes") + total("cached_bytes"))
        self.assertGreater(told["fsmblks"], 0)
        # mallinfo counts each block's header as used, and threads' caches, and a thread's arena itself.
        rest = told["uordblks"] - total("used_bytes") - 8 * total("used_blocks") - total("cached_bytes")
        self.assertTrue(2200 * (arena_count - 1) <= rest <= 2300 * (arena_count - 1), rest)

    def check_with_mallinfo(self, **building):
        for quirks, builders in (((), 1), (("threads", "big"), 4), (("imitation",), 1), (("imitation", "tuned"), 1)):
            target = self.known(*quirks, **building)
            found = self.snapshot("-p", target.pid)
            self.assert_known_fates(found, builders)
            self.assert_agrees_with_mallinfo(found, target, builders)
            self.assert_unharmed(target)


class Live(SnapshotTest):
    def test_fates_and_figures_with_one_arena_and_several(self):
        self.check_with_mallinfo()

    def test_a_main_heap_that_is_not_contiguous(self):
        for quirk in ("sbrk", "no-brk"):
            self.assert_known_fates(self.snapshot("-p", self.known(quirk).pid))

    def test_pointers_in_odd_places_hold_their_blocks(self):
        target = self.start(program(PLACES))
        target.work()
        for options in ([], ["--pause"]):
            found = self.snapshot("-p", target.pid, *options)
            self.assertEqual(found["unreachable"], amount(1, 4040))
            self.assertIn("256 MiB of shared memory was not frozen", self.words)
        self.assertLess(int(status_field(target.pid, "RssShmem")), 1024)
        self.assertLess(int(status_field(target.pid, "VmPTE")), 1024)
        target.finish()

    def test_threads_caught_inside_malloc_lose_no_block(self):
        target = self.known("threads", "busy")
        for _ in range(25):
            found = self.snapshot("-p", target.pid)
            # A busy thread's stale words may hide a lost block or two, with all that they lead to.
            self.assertEqual({row["size"] for row in found["sizes"] if row["unreachable"]["blocks"]},
                             {328, 344, 360, 3000, 501 * PAGE - 16})
            self.assertTrue(4 * 740 - 50 < found["unreachable"]["blocks"] <= 4 * 740 + 1, found["unreachable"])
        self.assert_unharmed(target)

    def test_a_program_that_is_being_recorded(self):
        recorder = self.start("memattach", "run", "-o", "recording.zst", program(KNOWN), "threads")
        pid = next(pid for pid in children_of(recorder.pid) if status_field(pid, "Name") == "known_heap")
        self.assert_known_fates(self.snapshot("-p", pid), 4)

    def test_resident_memory_shows_what_was_given_back(self):
        script = ("import ctypes, sys; libc = ctypes.CDLL(None); blocks = [bytearray(b'x' * 60000) for _ in range(1000)]\n"
                  "del blocks[:-1]; print('ready', flush=True); input(); libc.malloc_trim(0); print('done', flush=True); input()")
        target = self.start("python3", "-c", script)
        before = self.snapshot("-p", target.pid)["arenas"][0]
        target.work()
        after = self.snapshot("-p", target.pid)["arenas"][0]
        self.assertGreater(min(before["resident_bytes"], before["free_bytes"], after["free_bytes"]), 55 << 20)
        self.assertLess(after["resident_bytes"], 10 << 20)

    def test_a_stopped_program_stays_stopped(self):
        target = self.known("threads")
        os.kill(target.pid, signal.SIGSTOP)
        wait_until(lambda: status_field(target.pid, "State") == "T", "it stops")
        self.assert_known_fates(self.snapshot("-p", target.pid), 4)
        wait_until(lambda: status_field(target.pid, "State") == "T", "it stops again")
        os.kill(target.pid, signal.SIGCONT)
        self.assert_unharmed(target)

    def test_a_blocked_write_is_not_cut_short(self):
        script = ("import os, threading; ends = os.pipe(); sizes = []\n"
                  "writer = threading.Thread(target=lambda: sizes.append(os.write(ends[1], bytes(1 << 20)))); writer.start()\n"
                  "left = (1 << 20) - len(os.read(ends[0], 1)); print('ready', flush=True); input()\n"
                  "while left and not sizes: left -= len(os.read(ends[0], left))\n"
                  "writer.join(); print('wrote', sizes[0])")
        target = self.start("python3", "-c", script)
        self.snapshot("-p", target.pid)
        self.assertIn("1 of its threads could not be stopped", self.words)
        target.send()
        self.assertEqual(target.expect(r"wrote (\d+)\n")[1], str(1 << 20))

    def test_a_program_in_a_pid_namespace(self):
        harness.need_root()
        target = self.start("unshare", "--pid", "--fork", "--kill-child", program(KNOWN))
        pid, = children_of(target.pid)
        self.assert_known_fates(self.snapshot("-p", pid))
        self.assertEqual(children_of(pid), [])
        target.work()

    def test_killing_memattach_leaves_at_most_one_zombie(self):
        target, moments, caught = self.known("threads", "big"), random.Random(1), 0
        for attempt in range(24):
            before = set(children_of(target.pid))
            memattach = self.spawn("memattach", "snapshot", "-p", target.pid, "-o", self.trace)
            # Half of the times around the moment of the copy, and else once it exists.
            while memattach.child.poll() is None and set(children_of(target.pid)) == before and (
                    attempt % 2 or status_field(target.pid, "TracerPid") == "0"):
                pass
            time.sleep(moments.random() / 1000)
            memattach.child.kill()
            memattach.status()
            left = set(children_of(target.pid)) - before
            self.assertLessEqual(len(left), 1)
            wait_until(lambda: all(map(has_ended, left)), "the copy has ended")
            caught += len(left)
        self.assertGreater(caught, 0)
        target.work()
        target.finish()
        self.assertEqual(target.output.count("done"), 1)

    @contextlib.contextmanager
    def held_up(self, target, *options):
        """A snapshot whose reader is stopped in mid-work."""
        for _ in range(20):
            memattach = self.spawn("memattach", "snapshot", "-p", target.pid, "-o", self.trace, *options,
                                   terminal=True, env=os.environ | {"TERM": "xterm"})
            readers = []
            while memattach.child.poll() is None and not readers:
                with contextlib.suppress(OSError):
                    readers = [pid for pid in children_of(memattach.pid) if status_field(pid, "Name") != "memattach"]
            with contextlib.suppress(OSError, IndexError):
                os.kill(readers[0], signal.SIGSTOP)
                if memattach.find(r"\r[a-z ]*   \S+ \w+ read") and not self.trace.exists():
                    yield memattach, readers[0]
                    return
            memattach.status()
            self.trace.unlink(missing_ok=True)
        self.fail("the reader was never caught")

    def test_progress_is_shown_and_ctrl_c_cleans_up(self):
        target = self.known("threads", "big")
        for options in ([], ["--pause"]):
            with self.held_up(target, *options) as (memattach, _):
                memattach.send("\x03")
                self.assertEqual(memattach.status(), harness.REFUSED)
            self.assertIn("cancelled", memattach.output)
            self.assertFalse(self.trace.exists())
        self.assert_unharmed(target)

    def test_the_copy_holds_no_descriptor_and_its_loss_gives_no_figures(self):
        target = self.known("threads", "big")
        with self.held_up(target) as (memattach, reader):
            copy, = children_of(target.pid)
            self.assertEqual(os.listdir(f"/proc/{copy}/fd"), [])
            self.assertEqual(Path(f"/proc/{copy}/oom_score_adj").read_text(), "1000\n")
            os.kill(copy, signal.SIGKILL)
            wait_until(lambda: has_ended(copy), "the copy has ended")
            os.kill(reader, signal.SIGCONT)
            self.assertEqual(memattach.status(), harness.REFUSED)
        self.assertIn("was killed meanwhile", memattach.output)
        self.assertFalse(self.trace.exists())
        self.assert_unharmed(target)

    def assert_offers_pause(self, target, reason, wrapper=()):
        command = [*wrapper, "memattach", "snapshot", "-p", target.pid, "-o", self.trace]
        self.assert_refused(command, f"cannot examine .*{reason}.*With --pause")
        self.assertFalse(self.trace.exists())
        output_of(*command, "--pause")
        self.words = ""
        return report(self.trace)

    def test_tight_memory(self):
        harness.need_root()
        (self.folder / "meminfo").write_text("MemTotal: 9000 kB\nMemAvailable: 1000 kB\n")
        target = self.known()
        wrapper = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/meminfo && exec "$@"', self.folder / "meminfo"]
        self.assert_known_fates(self.assert_offers_pause(target, "too tight.* the machine has 1000 KiB left", wrapper))
        self.assert_unharmed(target)

    def test_a_tight_cgroup(self):
        harness.need_root()
        (self.folder / "groups").mkdir()
        for name, text in (("memory.max", 5 << 20), ("memory.current", 5 << 20), ("memory.stat", "anon 1\ninactive_file 2048")):
            (self.folder / "groups" / name).write_text(f"{text}\n")
        wrapper = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', self.folder / "groups"]
        self.assert_offers_pause(self.known(), "its cgroup has 2.00 KiB left", wrapper)

    def test_a_limit_on_processes(self):
        harness.need_root()
        target = self.start(*harness.AS_NAMELESS_USER, "prlimit", "--nproc=1", program(KNOWN))
        self.assert_known_fates(self.assert_offers_pause(target, "the kernel refuses it a copy"))
        self.assert_unharmed(target)

    def test_a_seccomp_filter_against_clone(self):
        harness.need_root()
        target = self.known("no-clone")
        self.assert_known_fates(self.assert_offers_pause(target, "may kill it for clone"))
        self.assert_unharmed(target)

    def test_a_static_program(self):
        target = self.known(recipe="gcc -O2 -s -pthread -static")
        self.assert_known_fates(self.assert_offers_pause(target, "shared library"))
        self.assert_unharmed(target)

    def test_a_corrupt_heap_gives_what_is_sound(self):
        for quirk, message in (("overflow", "a chunk's header is overwritten"),
                               ("stale-write-cache", "a thread's list of freed blocks is broken"),
                               ("stale-write-fastbin", "an arena's list of freed blocks is broken")):
            found = self.snapshot("-p", self.known(quirk).pid, "--fail-over=1G", status=harness.REFUSED)
            sizes = {row["size"]: row for row in found["sizes"]}
            self.assertRegex(self.words, f"the heap is corrupt: {message}(.*\n)*.*part of the heap of")
            self.assertIn(message, output_of("memreport", self.trace))
            self.assertEqual((found["complete"], found["unreachable"]["blocks"]), (False, 0))
            self.assertEqual((sizes[1000]["anchored"], sizes[3000]["undecided"]), (amount(1000, 1000), amount(500, 3000)))
            self.assertEqual(run("memreport", "--cost=unreachable", "--fail-over=1G", self.trace).returncode, 2)

    def test_another_allocator(self):
        target = self.start(program("cases/reachability/other_allocators.c", "gcc -O2 -l:libjemalloc.so.2"))
        self.assert_refused(["memattach", "snapshot", "-p", target.pid], "malloc is that of libjemalloc.*--find-leaks")
        self.assertEqual(list(self.folder.iterdir()), [])
        self.assert_unharmed(target)


class OldLibc(SnapshotTest):
    """One test for each sysroot in MEMATTACH_SYSROOTS."""

    def check(self, sysroot):
        self.check_with_mallinfo(recipe=(
            f"gcc -O2 -s -pthread --sysroot={sysroot} -B{sysroot}/usr/lib64 -L{sysroot}/lib64 -L{sysroot}/usr/lib64 "
            f"-Wl,--dynamic-linker={sysroot}/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,{sysroot}/lib64"))


for number, folder in enumerate(filter(None, os.environ.get("MEMATTACH_SYSROOTS", "").split(":"))):
    setattr(OldLibc, f"test_sysroot_{number}", lambda self, sysroot=Path(folder).resolve(): self.check(sysroot))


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


class Answers(SnapshotTest):
    def typed(self, recipe=CXX):
        return self.start(program(TYPED, recipe), env=os.environ | {"SECRET": "word-7319"})

    def ask(self, target, *options):
        return output_of("memattach", "snapshot", "-p", target.pid, *options, cwd=self.folder).splitlines()

    def test_types_come_from_vtables(self):
        for recipe in (CXX, f"{CXX} -no-pie -fno-pie", f"{CXX} -Wl,-z,norelro"):
            types = {row["type"]: row for row in self.snapshot("-p", self.typed(recipe).pid)["types"]}
            self.assertEqual(set(types), {"(no type)", "Shape", HIDDEN, "ui::Widget<int>", "ui::Widget<double>",
                                          "std::bad_alloc"})
            self.assertEqual((types["Shape"]["anchored"], types[HIDDEN]["unreferenced"]), (amount(99, 24), amount(30, 88)))

    def test_without_rtti_a_vtable_is_named_by_its_place(self):
        found = self.snapshot("-p", self.typed(f"{CXX} -fno-rtti").pid)
        lost, = (row for row in found["types"] if row["unreachable"]["blocks"])
        self.assertRegex(lost["type"], r"^vtable at typed_heap\+0x[0-9a-f]+$")

    def test_the_trace_holds_no_data_and_no_address(self):
        target = self.typed()
        address = int(self.ask(target, "--list", HIDDEN, "-o", self.trace)[0].split()[0], 16)
        content = subprocess.check_output(["zstd", "-dc", self.trace])
        self.assertEqual(self.trace.stat().st_mode & 0o777, 0o600)
        self.assertIn(b"Hidden", content)
        for secret in (b"word-7319", struct.pack("<Q", address)[2:6], f"{address:x}".encode()):
            self.assertNotIn(secret, content)

    def test_list_and_why(self):
        target = self.typed("g++ -O2")
        lost = self.ask(target, "--list", "unreachable; 88")
        self.assertEqual({line.split(" ", 1)[1] for line in lost}, {f"unreachable;unreferenced;{HIDDEN};88 bytes"})
        self.assertEqual(len(set(lost)), 30)
        with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
            self.assertEqual(os.pread(memory.fileno(), 13, int(lost[0].split()[0], 16) + 16), b"password-7319")
        self.assertRegex("\n".join(self.ask(target, "--why", lost[0].split()[0])), "is lost:\n  nothing points to\n")

        shapes = [line.split()[0] for line in self.ask(target, "--list", "Shape")]
        chain = self.ask(target, "--why", "ui::Widget<int>")
        self.assertRegex(chain[1], r"in the variable scene \(typed_heap\+0x\w+\) points to")
        self.assertEqual(chain[2:14], [f"  {shape} Shape;24 bytes, whose word at +8 points to" for shape in shapes[:-13:-1]])
        self.assertEqual((chain[14], len(chain)), ("  ... 76 more blocks, the last of which points to", 27))
        self.assertEqual(len(self.ask(target, "--why", hex(int(shapes[-3], 16) + 5))), 5)
        self.assertEqual(list(self.folder.iterdir()), [])
        for option, value, message in (("--why", "0x10", "in no block"), ("--why", "0x1g", "not an address"),
                                       ("--list", "unreachable;Shape", "no block is in the group")):
            self.assert_refused(["memattach", "snapshot", "-p", target.pid, option, value], message)
        self.assert_unharmed(target)

    def test_why_names_each_kind_of_root(self):
        target = self.start(program(PLACES))
        target.work()
        chains = "".join(self.ask(target, "--why", line.split()[0])[1] + "\n"
                         for line in self.ask(target, "--list", "used") if "unreachable" not in line)
        for root in ("a register of thread", "the stack of thread", "the thread-local data of thread", "an epoll instance",
                     "an anonymous mapping", "a mapping of /dev/zero", "the variable older"):
            self.assertIn(root, chains)

    def test_it_is_a_gate(self):
        target = self.typed()
        self.snapshot("-p", target.pid, "--fail-over", 30 * 88)
        self.snapshot("-p", target.pid, "--fail-over", 30 * 88 - 1, status=1)
        self.assertIn("unreachable bytes: 2,640, over the limit of 2,639", self.words)
        for limit, status in ((2640, 0), (2639, 1)):
            self.assertEqual(run("memreport", "--cost=unreachable", "--fail-over", limit, self.trace).returncode, status)
        (self.folder / "known").write_text("leak:Hidden\n")
        text = output_of("memreport", "--cost=unreachable", "--fail-over=0", "--suppressions", self.folder / "known", self.trace)
        self.assertRegex(text, r"suppressed +2.58 KiB  in 30 blocks")

    def test_reports(self):
        base = self.folder / "base.zst"
        self.snapshot("-p", self.known().pid)
        self.trace.rename(base)
        self.snapshot("-p", self.known("threads").pid)
        text = output_of("memreport", self.trace)
        for line in (r"  stack only +13.7 KiB  in 7 blocks", r"2,000 +5.72 MiB +- +- +5.72 MiB +5.72 MiB  3000 bytes\n",
                     r"\d+% +\S+ MiB  arena 3\n", r"under 256 B\n"):
            self.assertRegex(text, line)
        self.assertRegex(output_of("memreport", "--diff", base, self.trace), r"\+4.29 MiB +2,000 .* 3000 bytes\n")
        self.assertEqual(report(self.trace, base)["unreachable"]["blocks"], 5 * 740 + 2)
        whole = report(self.trace)
        self.assertEqual(whole["sources"][0]["live_bytes"], whole["used"]["bytes"])
        self.assertEqual(report(self.trace, "--focus", "stack only")["used"], amount(7, 2008))
        for name in ("svg", "massif", "folded"):
            self.assertIn("3000 bytes", output_of("memreport", f"--format={name}", self.trace))
        self.snapshot("-p", self.typed().pid)
        self.assertRegex(output_of("memreport", "--cost=unreachable", self.trace), r"Unreachable by type\n.*\n +30 .*Hidden\n\n")

    def test_the_default_name_and_bad_command_lines(self):
        target = self.known()
        output_of("memattach", "snapshot", "-p", target.pid, cwd=self.folder)
        self.assertEqual([path.name for path in self.folder.iterdir()], [f"memattach.known_heap.{target.pid}.zst"])
        for words, message in (([], "give -p PID or a core"), (["-p", "1,2"], "of one process"), (["a", "b"], "of one process"),
                               (["-p", "x"], "not a process id"), (["-p", 2**31 - 1], "no such process"),
                               (["--fail-over=x", "core"], "not a size"), (["--pause", "core"], "for a running process"),
                               (["--follow-forks"], "no option --follow-forks; see memattach snapshot --help"),
                               (["-p", target.pid, "-o", "none/trace"], "cannot write the trace")):
            self.assert_refused(["memattach", "snapshot", *words], message)

    def test_the_manual_has_every_option(self):
        page = (harness.TOP / "man/memattach-snapshot.1").read_text()
        options = re.findall(r"^ +(?:-., )?--([a-z-]+)", output_of("memattach", "snapshot", "--help"), re.M)
        self.assertIn("why", options)
        for option in options:
            self.assertIn(f"Fl -{option}", page)
