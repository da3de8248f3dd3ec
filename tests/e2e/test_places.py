"""Other users, containers, seccomp filters, old libcs and foreign programs."""
import os
import shutil
from pathlib import Path

import harness
from harness import AS_NAMELESS_USER, NAMELESS_UID, children_of, program, report

LEAKER = "cases/heap/plain_leak.c"


def descriptors(pid):
    return [os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()]


class Containers(harness.Test):
    def setUp(self):
        super().setUp()
        harness.need_root()
        self.root = self.folder / "root"

    def make_root(self, binary):
        harness.copy_with_libraries(binary, self.root)

    def start_inside(self, *arguments, read_only=False, user_namespace=False):
        remount = f"mount --bind -o ro {self.root} {self.root} && " if read_only else ""
        entering = f"chroot {'' if user_namespace else f'--userspec={NAMELESS_UID}:{NAMELESS_UID}'} {self.root}"
        outer = [*AS_NAMELESS_USER, "unshare", "--user", "--map-root-user"] if user_namespace else ["unshare"]
        target = self.start(*outer, "--mount", "--pid", "--net", "--fork", "sh", "-c",
                            f"{remount}LD_LIBRARY_PATH=/lib64 exec {entering} /program {' '.join(arguments)}")
        return target, children_of(target.pid)[0]

    def check_container(self, pipe, **kind):
        before = sorted(self.root.rglob("*"))
        target, pid = self.start_inside(**kind)
        memattach = self.attach(pid)
        self.assertRegex(descriptors(pid)[-1], pipe)
        target.work()
        memattach.detach()
        self.assertEqual(len(descriptors(pid)), 3)
        target.finish()
        self.assert_leaked("leak_plain", 123456)
        self.assertTrue(report(self.trace)["sites"][0]["site"]["file"].endswith("plain_leak.c"))
        self.assertEqual(sorted(self.root.rglob("*")), before)

    def test_a_read_only_root_without_proc(self):
        self.make_root(program(LEAKER))
        (self.root / "tmp").mkdir()
        self.check_container(r"^pipe:", read_only=True)

    def test_a_user_namespace_with_a_writable_tmp_gets_a_named_pipe(self):
        self.make_root(program(LEAKER))
        (self.root / "tmp").mkdir()
        self.check_container(r"root/tmp/memattach-\w+\.pipe", user_namespace=True)

    def test_a_link_in_its_root_does_not_lead_out(self):
        self.make_root(program(LEAKER))
        outside = self.folder / "outside"
        outside.mkdir()
        (self.root / "tmp").symlink_to(outside)
        changed = outside.stat().st_mtime_ns
        self.check_container(r"^pipe:")
        self.assertEqual(outside.stat().st_mtime_ns, changed)

    def test_forks_are_followed_inside(self):
        self.make_root(program("programs/family.c"))
        for kind in ({"read_only": True}, {"user_namespace": True}):
            target, pid = self.start_inside("followed", "fork", **kind)
            memattach = self.attach(pid, "-f")
            target.work()
            child = memattach.expect(r"attached to (\d+)")[1]
            memattach.detach()
            target.finish()
            self.assert_leaked("leak_in_child", 777, self.folder / f"trace.{child}.zst")


class Users(harness.Test):
    def setUp(self):
        super().setUp()
        harness.need_root()

    def test_root_attaches_to_a_user_who_cannot_read_the_library(self):
        private = self.folder / "private"
        private.mkdir(0o700)
        for name in ("memattach", "memattach-reader", "libmemattach-preload.so"):
            shutil.copy(harness.BUILD / name, private)
        target = self.start(*AS_NAMELESS_USER, program(LEAKER))
        self.attach_for_its_work(target)
        self.assert_leaked("leak_plain", 123456)
        target = self.start(*AS_NAMELESS_USER, program(LEAKER))
        memattach = self.spawn(private / "memattach", "-p", target.pid, "-o", self.trace)
        memattach.expect("memattach: attached")
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)

    def test_an_ordinary_user_attaches_and_runs(self):
        memattach = [*AS_NAMELESS_USER, harness.installed_copy(harness.BUILD) / "memattach"]
        os.chown(self.folder, NAMELESS_UID, -1)
        target = self.start(*AS_NAMELESS_USER, shutil.copy(program(LEAKER), self.folder))
        (self.folder / "plain_leak").unlink()
        attached = self.spawn(*memattach, "-p", target.pid, "-o", self.trace)
        attached.expect("memattach: attached")
        target.work()
        attached.detach()
        self.assert_leaked("leak_plain", 123456)
        target = self.start(*memattach, "run", "-o", self.trace, program(LEAKER))
        target.work()
        target.finish()
        self.assert_leaked("leak_plain", 123456)

    def test_run_goes_on_through_a_change_of_user(self):
        target = self.record(*AS_NAMELESS_USER, program(LEAKER))
        target.work()
        target.finish()
        self.assertNotIn("ld.so", target.output)
        self.assert_leaked("leak_plain", 123456)

    def test_a_library_that_was_upgraded_since_keeps_its_symbols(self):
        library = self.folder / "libfirst.so"
        (self.folder / "empty.c").write_text("")
        os.chown(self.folder, NAMELESS_UID, -1)
        for user, has_lines in (([], True), (AS_NAMELESS_USER, False)):
            harness.compile_to(library, harness.TESTS / LEAKER, "gcc -O2 -g -shared -fPIC")
            binary = harness.compile_to(self.folder / "program", self.folder / "empty.c", f"gcc {library}")
            target = self.start(*AS_NAMELESS_USER, binary)
            library.unlink()
            harness.compile_to(library, harness.TESTS / LEAKER, "gcc -O2 -g -shared -fPIC -Dleak_plain=upgraded")
            memattach = self.spawn(*user, harness.installed_copy(harness.BUILD) / "memattach", "-p", target.pid, "-o", self.trace)
            memattach.expect("memattach: attached")
            target.work()
            memattach.detach()
            site = report(self.trace)["sites"][0]["site"]
            self.assertEqual((site["function"], site["line"] > 0), ("leak_plain", has_lines))


class Seccomp(harness.Test):
    def confined(self, profile):
        return [program("programs/confine.c"), profile]

    def test_ordinary_filters_are_read_and_pass(self):
        harness.need_root()
        for profile in ("container", "no-write-exec"):
            self.attach_for_its_work(self.start(*self.confined(profile), program(LEAKER)))
            self.assert_leaked("leak_plain", 123456)

    def test_a_filter_that_would_kill_is_refused_even_with_force(self):
        harness.need_root()
        for profile, options, message in (("no-memfd", ["--force"], "may kill it for memfd_create"),
                                          ("no-socket", ["-f"], "may kill it for socket.*leave out -f")):
            target = self.start(*self.confined(profile), program(LEAKER))
            self.assert_refused(["memattach", "-p", target.pid, *options], message)
            target.work()
            target.finish()

    def test_each_threads_own_filter_is_read(self):
        harness.need_root()
        for timeout_ms in (-1, 3600000):
            target = self.start(program("programs/two_filters.c"), timeout_ms)
            self.assert_refused(["memattach", "-p", target.pid, "-d", "10ms"], "may kill it for writev")
            target.work()
            target.finish()

    def test_as_many_filters_in_another_cgroup_are_not_taken_for_ours(self):
        harness.need_root()
        target = self.start(*self.confined("no-memfd"), program(LEAKER))
        (self.folder / "cgroup").write_text("0::/another.service\n")
        elsewhere = ["unshare", "--mount", "sh", "-c", f'mount --bind cgroup /proc/{target.pid}/cgroup && exec "$@"', "-"]
        self.assert_refused([*elsewhere, *self.confined("container"), "memattach", "-p", target.pid],
                            "seccomp filter that we cannot read.*--force")
        target.work()
        target.finish()

    def test_a_stopped_sleep_goes_on_without_a_call_that_the_filter_kills_for(self):
        sleeper = program("cases/heap/blocked_call.c", "gcc -O2 -g -pthread -DCALL=in_all")
        # Under a filter of its own, memattach cannot read the program's.
        for own in ([], self.confined("container")):
            target = self.start(*own, *self.confined("no-restart"), sleeper)
            harness.wait_until(lambda: harness.status_field(target.pid, "Threads") == "5", "its threads have started")
            harness.output_of(*own, "memattach", "snapshot", "--pause", "-p", target.pid, "-o", self.trace)
            harness.output_of(*own, "memattach", "--force", "-p", target.pid, "-o", self.trace, "-d", "10ms")
            target.work()
            target.finish()

    def test_the_same_filter_on_both_goes_ahead(self):
        target = self.start(*self.confined("container"), program(LEAKER))
        memattach = self.spawn(*self.confined("container"), "memattach", "-p", target.pid, "-o", self.trace)
        memattach.expect("memattach: attached")
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)

    def test_an_unreadable_filter_needs_force(self):
        target = self.start(*self.confined("container") * 2, program(LEAKER))
        command = [*self.confined("container"), "memattach", "-p", target.pid, "-o", self.trace]
        self.assert_refused(command, "seccomp filter that we cannot read.*--force")
        memattach = self.spawn(*command, "--force")
        memattach.expect("memattach: attached")
        target.work()
        memattach.detach()
        self.assert_leaked("leak_plain", 123456)

    def test_run_without_writable_code_or_without_access_to_memory(self):
        for profile in ("no-write-exec", "no-proc-mem"):
            target = self.start(*self.confined(profile), "memattach", "run", "-o", self.trace, "env", program(LEAKER))
            target.work()
            target.finish()
            self.assert_leaked("leak_plain", 123456)


class Machines(harness.Test):
    """memattach is shown other settings, in a mount namespace of its own."""

    def seeing(self, path, text):
        harness.need_root()
        mount = f"mount -t tmpfs none {Path(path).parent.parent} && mkdir {Path(path).parent} && echo {text} >{path}"
        return ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "-"]

    def test_order_holds_by_the_monotonic_clock_too(self):
        other_clock = self.seeing("/sys/devices/system/clocksource/clocksource0/current_clocksource", "hpet")
        target = self.start(*other_clock, "memattach", "run", "-o", self.trace, program("cases/heap/handed_over.c"))
        target.work()
        target.finish()
        self.assert_leaked("leak_between_handovers", 384000)
        self.assert_leaked("clean_handover", 0)

    def test_yama_is_named_as_the_cause(self):
        yama = self.seeing("/proc/sys/kernel/yama/ptrace_scope", "1")
        # Another group is enough for the kernel to refuse.
        target = self.start("setpriv", f"--reuid={NAMELESS_UID}", program(LEAKER))
        memattach = harness.installed_copy(harness.BUILD) / "memattach"
        self.assert_refused([*yama, *AS_NAMELESS_USER, memattach, "-p", target.pid], "ptrace_scope is 1; run as root")


class ForeignPrograms(harness.Test):
    def check_refused(self, binary, message):
        self.assert_refused(["memattach", "run", binary], message)
        target = self.start(binary)
        self.assert_refused(["memattach", "-p", target.pid], message)
        target.work()
        target.finish()

    def test_a_sanitizer_build(self):
        self.check_refused(program("cases/heap/die_exit.c", "gcc -fsanitize=address"), "built with a sanitizer")

    def test_a_go_program(self):
        self.check_refused(harness.go_program("programs/server.go"), "Go program.*pprof")

    def test_a_32_bit_program(self):
        (self.folder / "start.s").write_text(".globl _start\n_start: hlt\n")
        binary = harness.compile_to(self.folder / "small", self.folder / "start.s", "gcc -m32 -nostdlib -static")
        self.assert_refused(["memattach", "run", binary], "32-bit")
