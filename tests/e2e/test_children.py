"""Children are left alone, unless -f follows them; and -p takes several processes."""
import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import harness
from harness import AS_NAMELESS_USER, children_of, cost_under, folded, helpers_of, output_of, program, report, wait_until

KINDS = ("fork", "raw", "vfork", "spawn", "system")
NEW_MOUNT, NEW_USER, NEW_PID, NEW_NET = 0x20000, 0x10000000, 0x20000000, 0x40000000
FUTEX_OWNER_DIED = 0x40000000


def merged(folder, *options):
    return json.loads(output_of("memreport", "--format=json", *options, *sorted(folder.glob("trace.*.zst"))))


class Children(harness.Test):
    def family(self):
        return program("programs/family.c")

    def leaks_by_trace(self, function):
        return sorted(filter(None, (cost_under(folded(path), function) for path in self.folder.glob("trace.*.zst"))))

    def assert_told_of_children(self, count, output):
        for text in (output, output_of("memreport", self.trace)):
            self.assertRegex(text, rf"\b{count} child process(es)? ran unrecorded; record with -f")
        summary = report(self.trace)
        self.assertEqual((summary["unrecorded_children"], summary["complete"]), (count, True))

    def check_left_alone(self, output):
        self.assert_leaked("leak_in_parent", 1000 * len(KINDS))
        self.assert_leaked("leak_in_child", 0)
        self.assert_told_of_children(len(KINDS), output)

    def test_children_get_nothing_of_ours_under_run(self):
        target = self.record(self.family(), "alone", *KINDS)
        target.work()
        target.finish()
        self.check_left_alone(target.output)

    def test_children_get_nothing_of_ours_under_attach(self):
        self.check_left_alone(self.attach_for_its_work(self.start(self.family(), "alone", *KINDS)).output)

    def test_workers_from_before_the_attach_are_counted_unless_they_are_named(self):
        target = self.start("sh", "-c", "for i in 1 2 3; do sleep 600 & done; echo ready; read x")
        wait_until(lambda: [harness.status_field(pid, "Name") for pid in children_of(target.pid)] == ["sleep"] * 3, "they sleep")
        memattach = self.attach(f"{target.pid},{children_of(target.pid)[0]}")
        self.trace = self.folder / f"trace.{target.pid}.zst"
        wait_until(lambda: report(self.trace)["unrecorded_children"], "the open trace tells of them")
        memattach.detach()
        self.assert_told_of_children(2, memattach.output)

    def test_children_are_counted_once_and_through_an_exec(self):
        (self.folder / "Makefile").write_text("all:\n\ttrue\n")
        done = harness.run("memattach", "run", "-o", self.trace, "bash", "-c", "(exit); exec make -s", cwd=self.folder)
        self.assert_told_of_children(2, done.stderr)

    def test_threads_and_forks_that_fail_are_no_children(self):
        harness.need_root()
        script = ("import os, resource, threading\nthreading.Thread().start()\n"
                  "resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))\n"
                  f"os.setuid({harness.NAMELESS_UID})\ntry: os.fork()\nexcept BlockingIOError: print('failed')")
        # From 3.12 on, Python warns of "the child" if the thread has not ended yet.
        done = harness.run("memattach", "run", "-o", self.trace, sys.executable, "-Wignore", "-c", script)
        self.assertEqual(done.stdout, "failed\n")
        # Before 2.34, glibc does not show that a fork has failed.
        if hasattr(harness.LIBC, "_Fork"):
            self.assertNotIn("child", done.stderr + output_of("memreport", self.trace).partition("leaked")[0])

    def check_followed(self, output):
        self.assertEqual(self.leaks_by_trace("leak_in_parent"), [4000])
        self.assertEqual(self.leaks_by_trace("leak_in_child"), [777] * 4, output)
        for path in self.folder.glob("trace.*.zst"):
            self.assertEqual((report(path)["pid"], report(path)["complete"]), (int(path.suffixes[0][1:]), True))

    def test_follow_under_run(self):
        target = self.record(self.family(), "followed", "fork", "vfork", "spawn", "system", options=["-f"])
        target.work()
        target.finish()
        self.check_followed(target.output)

    def test_follow_under_attach(self):
        target = self.start(self.family(), "followed", "fork", "vfork", "spawn", "system")
        self.check_followed(self.attach_for_its_work(target, options=["-f"]).output)

    def test_follow_takes_the_descendants_that_exist_already(self):
        leaker, static = (program("cases/heap/plain_leak.c", f"gcc -O2 -g {flag}") for flag in ("", "-static"))
        os.mkfifo(self.folder / "idle")
        target = self.spawn("sh", "-c", f"exec 3<&0; {static} <>idle & sh -c '{leaker}; exit' <&3; exit")
        for _ in range(2):
            target.expect("ready\n")
        memattach = self.attach(target.pid, "-f")
        self.assertRegex(memattach.output, rf"^memattach: cannot attach .* statically.*\nmemattach: attached to {target.pid} ")
        target.work()
        memattach.detach()
        self.assertEqual(len(list(self.folder.glob("trace.*.zst"))), 3)
        self.assertEqual(self.leaks_by_trace("leak_plain"), [123456])
        self.assert_missed(1, memattach.output)
        first_rss = [report(trace)["account"]["statements"][0]["rss"] for trace in self.folder.glob("trace.*.zst")]
        self.assertAlmostEqual(merged(self.folder)["account"]["statements"][0]["rss"] / sum(first_rss), 1, delta=0.25)

    def assert_missed(self, count, output):
        summary = merged(self.folder)
        self.assertEqual((summary["unrecorded_children"], summary["complete"]), (count, False), output)
        for text in (output, output_of("memreport", *self.folder.glob("trace.*.zst"))):
            self.assertRegex(text, rf"incomplete: {count} child process(es)? could not be recorded")

    def test_a_static_child_is_counted(self):
        (self.folder / "Makefile").write_text(f"all:\n\t{program('programs/new_namespaces.c', 'gcc -static')}\n\ttrue\n")
        done = harness.run("memattach", "run", "-f", "-o", self.trace, "make", "-s", cwd=self.folder)
        self.assertRegex(done.stderr, "cannot follow .*statically")
        self.assert_missed(1, done.stderr)

    def record_unseen(self, way, *options, attaches=False):
        for path in self.folder.iterdir():
            path.unlink()
        if attaches:
            return self.attach_for_its_work(self.start(program("programs/unseen_children.c"), way), options=options).output
        target = self.record(program("programs/unseen_children.c"), way, options=options)
        target.work()
        if way == "stays":
            wait_until(lambda: merged(self.folder)["unrecorded_children"], "the open trace tells of it")
        target.finish()
        return target.output

    def test_the_child_of_an_instruction_is_followed_from_its_first_hook(self):
        for way in ("allocates", "execs"):
            for attaches in (False, True):
                with self.subTest(way, attaches=attaches):
                    self.record_unseen(way, "-f", attaches=attaches)
                    self.assertEqual((self.leaks_by_trace("leak_in_child"), merged(self.folder)["complete"]), ([777], True))

    def test_the_child_of_an_instruction_is_counted_once(self):
        for way in ("allocates", "execs", "hidden"):
            with self.subTest(way):
                self.assert_told_of_children(1, self.record_unseen(way))

    def test_a_child_that_passes_no_hook_is_noticed(self):
        for way in ("hidden", "stays"):
            for attaches in (False, True):
                with self.subTest(way, attaches=attaches):
                    self.assert_missed(1, self.record_unseen(way, "-f", attaches=attaches))

    def test_children_of_go_that_no_look_can_find_leave_the_trace_incomplete(self):
        harness.need_host_libraries("Go's library")
        library = harness.go_program("programs/go_library.go", "-buildmode=c-shared")
        script = f"import ctypes, os; assert ctypes.CDLL('{library}').RunChild() & 1; os.system('true')"
        output = harness.run("memattach", "run", "-f", "-o", self.trace, sys.executable, "-c", script).stderr
        for text in (output, output_of("memreport", *self.folder.glob("trace.*.zst"))):
            self.assertIn("incomplete: a library in Go may have started children", text)
        self.assertFalse(merged(self.folder)["complete"])

    def test_failed_spawns_and_a_snapshots_copy_are_no_missed_children(self):
        self.record_unseen("idle", "-f")
        self.assertTrue(merged(self.folder)["complete"])
        target = self.start(program("cases/heap/plain_leak.c"))
        memattach = self.attach(target.pid, "-f")
        output_of("memattach", "snapshot", "-o", self.folder / "snapshot.zst", "-p", target.pid)
        memattach.detach()
        self.assertTrue(merged(self.folder)["complete"])

    def test_follow_misses_no_child_of_a_parent_that_keeps_forking(self):
        os.mkfifo(self.folder / "idle")
        target = self.start("bash", "-c", "exec 3<>idle; echo ready; for i in {1..30}; do (read <&3) & read -t 0.02; done;"
                            " echo forked; read")
        memattach = self.attach(target.pid, "-f")
        target.expect("forked\n")
        while len(recorded := re.findall(r"attached to (\d+)", memattach.output)) <= 30:
            memattach.expect("\n")
            self.assertNotIn("cannot", memattach.output)
        self.assertEqual(sorted(map(int, recorded)), sorted([target.pid, *children_of(target.pid)]))

    def test_follow_leaves_a_vfork_child_alone(self):
        target = self.start(program("cases/safety/waits_in_vfork.c"))
        child = wait_until(lambda: children_of(target.pid), "it has called vfork")[0]
        memattach = self.attach(target.pid, "-f")
        target.work()
        memattach.detach()
        self.assertNotIn(f" {child} ", memattach.output)

    def test_follow_outlasts_a_parent_that_leaves_a_daemon(self):
        target = self.record("sh", "-c", f"exec 3<&0; {program('cases/heap/plain_leak.c')} <&3 & exit 3", options=["-f"])
        target.work()
        target.finish(3)
        self.assertEqual(self.leaks_by_trace("leak_plain"), [123456])

    def test_a_child_that_could_not_wait_is_named(self):
        target = self.record(self.family(), "followed", "fork", options=["-f"])
        target.child.send_signal(signal.SIGSTOP)
        target.work()
        target.child.send_signal(signal.SIGCONT)
        target.expect(r"cannot record \d+: we did not answer it in time")
        target.finish(harness.REFUSED)
        self.assert_missed(1, target.output)

    @property
    def burst(self):
        """The sanitizers make each reader take many times the processor time and the memory."""
        return 100 if harness.is_sanitized() else 500

    def check_burst(self, output):
        summary = merged(self.folder, "--focus", "leak_in_child")
        self.assertNotIn("cannot", output)
        self.assertEqual((summary["totals"]["leaked_blocks"], len(summary["traces"]), summary["complete"]),
                         (self.burst, self.burst + 1, True))

    def test_a_burst_of_children_under_run(self):
        target = self.record(program("programs/fork_burst.c"), self.burst, options=["-f"])
        target.send("\n\n")
        self.check_burst(self.read_until_end(target))

    def test_a_burst_of_children_under_attach(self):
        target = self.start(program("programs/fork_burst.c"), self.burst)
        memattach = self.attach(target.pid, "-f")
        target.send("\n\n")
        self.check_burst(self.read_until_end(memattach))
        self.assertEqual(target.status(), 0)

    def read_until_end(self, memattach, status=0):
        """So many closing lines do not fit into a pipe."""
        while memattach.find("\n"):
            pass
        self.assertEqual(memattach.status(), status, memattach.output[-2000:])
        return memattach.output

    def test_children_beyond_our_descriptors_are_counted(self):
        target = self.start("bash", "-c", "echo ready; read; for i in {1..30}; do (echo up; read <&3) & done 3<&0; read")
        memattach = self.spawn("prlimit", "--nofile=128", "memattach", "-f", "-p", target.pid, "-o", self.trace)
        memattach.expect("attached")
        target.send()
        for _ in range(30):
            target.expect("up\n")
        memattach.child.send_signal(signal.SIGINT)
        output = self.read_until_end(memattach, harness.REFUSED)
        self.assertIn("too few descriptors", output)
        self.assertNotIn("cannot take the hooks out", output)
        self.assert_missed(31 - len(list(self.folder.glob("trace.*.zst"))), output)

    def test_readers_leave_the_program_processes_to_start(self):
        limit = self.in_seeming_cgroup({"pids.max": 110, "pids.current": 100})
        script = "for i in 1 2 3; do (echo up; read <&3) & done 3<&0; echo ready; wait"
        target = self.spawn(*limit, "memattach", "run", "-f", "-o", self.trace, "bash", "-c", script)
        for _ in range(3):
            target.expect("up\n")
        target.send("\n\n\n")
        output = self.read_until_end(target, harness.REFUSED)
        self.assertIn("too few processes", output)
        self.assert_missed(2, output)

    def test_a_detach_in_the_middle_of_a_burst_harms_no_child(self):
        target = self.start(program("programs/fork_burst.c"), 100)
        memattach = self.attach(target.pid, "-f")
        target.send()
        memattach.expect("attached")
        memattach.child.send_signal(signal.SIGINT)
        self.read_until_end(memattach)
        target.expect("done\n")
        target.finish()
        self.assertTrue(merged(self.folder)["complete"])

    def test_a_reused_pid_overwrites_no_trace(self):
        harness.need_root()
        for _ in range(3):
            output_of("unshare", "--pid", "--fork", "--mount-proc", "memattach", "run", "-f", "-o", self.trace,
                      program("programs/reuses_pid.c"))
        for older in ("", ".old", ".old.1"):
            traces = [self.folder / f"trace.5000{number}.zst{older}" for number in ("", ".2", ".3", ".4")]
            self.assertEqual([cost_under(folded(path), "leak_in_child") for path in traces], [1000, 2000, 3000, 4000])
            self.assertEqual({report(path)["complete"] for path in traces}, {True})

    def test_children_that_are_killed_at_once_are_no_failure(self):
        script = "for i in $(seq 30); do sleep 100 & kill -9 $!; wait; done 2>/dev/null"
        harness.output_of("memattach", "run", "-f", "-o", self.trace, "bash", "-c", script)
        self.assertTrue(all(report(path)["complete"] for path in self.folder.glob("trace.*.zst")))

    def test_detach_unhooks_followed_children_and_a_child_can_be_attached_to(self):
        target = self.start("bash", "-c", "echo ready; read; (echo child $BASHPID; read; x=$(echo a); echo done; read)")
        memattach = self.attach(target.pid, "-f")
        target.send()
        child = target.expect(r"child (\d+)\n")[1]
        memattach.expect(f"attached to {child}")
        memattach.detach()
        with open(f"/proc/{child}/maps") as maps:
            self.assertNotIn("memfd:memattach", maps.read())
        self.attach_for_its_work(target, pid=child)
        self.assertGreater(report(self.trace)["totals"]["allocations"], 0)

    def test_a_child_with_its_parents_idle_hooks_can_be_attached_to(self):
        target = self.record("bash", "-c", "(echo child $BASHPID ready; read; x=$(echo a); echo done; read); exit")
        self.trace = self.folder / "child.zst"
        self.attach_for_its_work(target, pid=re.search(r"child (\d+)", target.output)[1])
        self.assertGreater(report(self.trace)["totals"]["allocations"], 0)

    def test_several_pids_in_every_spelling(self):
        targets = [self.start(program("cases/heap/plain_leak.c")) for _ in range(4)]
        a, b, c, d = (target.pid for target in targets)
        memattach = self.attach(f"{a},{b}", "-p", f"{a} {c}", d)
        for target in targets:
            target.work()
        targets[0].finish()
        memattach.detach()
        for target in targets:
            self.assert_leaked("leak_plain", 123456, self.folder / f"trace.{target.pid}.zst")

    def test_one_refusal_among_several_does_not_stop_the_others(self):
        good, static = (self.start(program("cases/heap/plain_leak.c", recipe)) for recipe in ("gcc", "gcc -static"))
        memattach = self.attach(f"{static.pid},{good.pid}")
        good.work()
        good.finish()
        self.assertEqual(memattach.status(), harness.REFUSED)
        self.assertEqual(self.leaks_by_trace("leak_plain"), [123456])


class EarlyChildren(harness.Test):
    """A forked child goes on before its reader has started."""

    def start_child(self, allocations):
        """memattach finds its reader beside itself. This one starts only once the file `go` exists."""
        prefix = shutil.copytree(harness.installed_copy(harness.BUILD).parent, self.folder / "prefix", symlinks=True)
        (reader,) = prefix.rglob("memattach-reader")
        real, self.go = reader.rename(reader.with_name("real-reader")), self.folder / "go"
        reader.write_text(f'#!/bin/sh\nwhile [ $1 = record -a ! -e {self.go} -a -d {self.folder} ]; do sleep 0.02; done\n'
                          f'exec {real} "$@"\n')
        reader.chmod(0o755)
        self.go.touch()
        self.target = self.start(program("programs/early_child.c"), allocations)
        self.memattach = self.spawn(prefix / "bin/memattach", "-f", "-p", self.target.pid, "-o", self.trace)
        self.memattach.expect("attached")
        self.go.unlink()
        self.target.send()
        self.child = int(self.target.expect(r"child (\d+)\n")[1])
        self.trace = self.folder / f"trace.{self.child}.zst"

    def finish(self):
        self.go.touch()
        self.target.finish()
        self.assertEqual(self.memattach.status(), 0)
        self.assertRegex(self.memattach.output, f"recording of {self.child} .* ended because the program exited")
        self.assert_leaked("leak_in_child", 777)
        self.assertTrue(report(self.trace)["complete"])

    def test_it_may_end_before_its_reader_starts(self):
        self.start_child(10)
        self.target.work()
        self.assertFalse(self.trace.exists())
        self.finish()
        self.assertEqual(cost_under(folded(self.trace, "allocated", "--source=mmap"), "use_reserve"), 4096)

    def test_with_a_full_ring_it_waits_and_loses_nothing(self):
        self.start_child(200000)
        self.target.send()
        wait_until(lambda: int(harness.status_field(self.child, "voluntary_ctxt_switches")) > 1000, "it has waited long")
        self.go.touch()
        self.target.expect("done\n")
        self.finish()
        self.assertGreater(report(self.trace)["totals"]["allocations"], 200000)

    def test_it_is_let_go_when_memattach_is_killed(self):
        self.start_child(200000)
        self.memattach.child.kill()
        self.memattach.child.wait()
        with open(f"/proc/{self.child}/mem", "rb", buffering=0) as memory:
            maps = Path(f"/proc/{self.child}/maps").read_text()
            memory.seek(int(re.search(r"^(\w+)-\S+ rw-s 00000000 .*memfd:memattach", maps, re.M)[1], 16))
            self.assertTrue(int.from_bytes(memory.read(16)[12:], "little") & FUTEX_OWNER_DIED)
        self.target.work()
        self.target.finish()
        self.go.touch()


class Namespaces(harness.Test):
    WAYS = ("clone", "syscall", "clone3", "_Fork", "unshare")

    def setUp(self):
        super().setUp()
        harness.need_root()
        os.chown(self.folder, harness.NAMELESS_UID, -1)

    def record_child(self, way, flags, memattach=("memattach",), attaches=False):
        for path in self.folder.iterdir():
            path.unlink()
        argv = [program("programs/new_namespaces.c"), way, flags]
        if attaches:
            self.attach_for_its_work(self.start(*argv), options=["-f"])
        else:
            target = self.start(*memattach, "run", "-f", "-o", self.trace, *argv)
            target.work()
            target.finish()
        summary = merged(self.folder, "--focus=leak_in_child", "--focus=leak_in_grandchild", "--focus=leak_after_exec")
        return summary["totals"]["allocated_bytes"], summary["unrecorded_children"], summary["complete"]

    def test_each_way_into_all_of_them(self):
        for number, way in enumerate(self.WAYS):
            with self.subTest(way):
                flags = NEW_MOUNT | NEW_USER | NEW_PID | NEW_NET
                self.assertEqual(self.record_child(way, flags, attaches=number % 2), (321, 0, True))

    def test_each_alone(self):
        for flags in (NEW_MOUNT, NEW_USER, NEW_PID, NEW_NET):
            with self.subTest(hex(flags)):
                self.assertEqual(self.record_child("clone", flags), (321, 0, True))

    def test_as_an_ordinary_user(self):
        memattach = [*AS_NAMELESS_USER, harness.installed_copy(harness.BUILD) / "memattach"]
        for way in ("clone", "unshare"):
            with self.subTest(way):
                self.assertEqual(self.record_child(way, NEW_USER | NEW_PID | NEW_NET, memattach), (321, 0, True))

    def test_a_child_in_its_parents_memory_is_followed_from_its_exec(self):
        self.assertEqual(self.record_child("vfork-clone", NEW_NET | NEW_PID), (300, 0, True))

    def test_a_child_that_shares_the_descriptors_is_counted(self):
        self.assertEqual(self.record_child("shared-files", NEW_NET), (0, 1, False))

    def test_setns_is_followed_and_a_network_is_not_kept_alive(self):
        def listens():
            return "@memattach-" in Path(f"/proc/{owner.pid}/net/unix").read_text()

        owner = self.start("unshare", "--net", "sh", "-c", "echo ready; read x")
        script = f"nsenter --net -t {owner.pid} {program('cases/heap/plain_leak.c')}; read x"
        target = self.record("sh", "-c", script, options=["-f"])
        self.assertTrue(listens())
        target.work()
        target.send()
        wait_until(lambda: not listens(), "memattach has left the namespace")
        target.finish()
        self.assertEqual(merged(self.folder, "--focus=leak_plain")["totals"]["leaked_bytes"], 123456)


class SharedSymbols(harness.Test):
    """The processes of one memattach share a symbol worker."""

    def attach_to_all(self, *targets):
        self.targets = targets
        self.memattach = self.attach(",".join(str(target.pid) for target in targets))
        (self.worker,) = helpers_of(self.memattach, "shared-symbols")

    def attach_to_three(self):
        self.attach_to_all(*(self.start(program("cases/heap/plain_leak.c")) for _ in range(3)))
        wait_until(lambda: self.times_open("socket:") == 1 + 3, "each reader has joined")

    def times_open(self, name):
        return harness.run("ls", "-l", f"/proc/{self.worker}/fd").stdout.count(name)

    def times_mapped(self, name):
        """Leaves out a library that the worker itself runs on."""
        lines = [line for line in Path(f"/proc/{self.worker}/maps").read_text().splitlines() if name in line]
        return sum((" 00000000 " in line) - (" r-xp " in line) for line in lines)

    def trace_of(self, target):
        return self.folder / f"trace.{target.pid}.zst"

    def work_and_await_name(self, target, function="leak_plain"):
        target.work()
        wait_until(lambda: cost_under(folded(self.trace_of(target)), function) == 123456, "the leak has its name")

    def assert_all_named(self):
        for target in self.targets:
            self.assert_leaked("leak_plain", 123456, self.trace_of(target))

    def test_a_file_is_held_once_and_only_while_a_process_has_it(self):
        first, second = (self.start(program("cases/heap/plain_leak.c")) for _ in range(2))
        other = self.start(shutil.copy(program("cases/heap/plain_leak.c"), self.folder / "other"))
        self.attach_to_all(first, second, other)
        for target in self.targets:
            self.work_and_await_name(target)
        self.assertEqual([children_of(reader) for reader in helpers_of(self.memattach, "record")], [[]] * 3)
        wait_until(lambda: self.times_mapped(harness.LIBC_FILE) == self.times_mapped("/other") == 1, "each is held once")
        other.finish()
        maps = Path(f"/proc/{self.worker}/maps")
        wait_until(lambda: not self.times_open("/other") and "/other" not in maps.read_text(), "its file is let go")
        self.memattach.detach()
        self.assertFalse(os.path.exists(f"/proc/{self.worker}"))
        self.assert_all_named()

    def test_two_programs_from_one_path_keep_their_own_names(self):
        path, targets = self.folder / "server", {}
        for function in ("leak_older", "leak_newer"):
            path.unlink(missing_ok=True)
            shutil.copy(program("cases/heap/plain_leak.c", f"gcc -O2 -g -Dleak_plain={function} -Wl,--build-id=none"), path)
            targets[function] = self.start(path)
        self.attach_to_all(*targets.values())
        for function, target in targets.items():
            self.work_and_await_name(target, function)
        self.memattach.detach()

    def test_names_survive_its_death_in_the_middle_of_requests(self):
        self.attach_to_three()
        os.kill(self.worker, signal.SIGSTOP)
        for target in self.targets:
            target.work()
            wait_until(lambda: report(self.trace_of(target))["totals"]["leaked_bytes"] >= 123456, "its frames are asked for")
        os.kill(self.worker, signal.SIGKILL)
        self.memattach.detach()
        self.assert_all_named()

    def test_a_stopped_worker_does_not_hold_up_the_end(self):
        self.attach_to_three()
        os.kill(self.worker, signal.SIGSTOP)
        for target in self.targets:
            target.work()
        self.memattach.detach()
        self.assert_all_named()

    def test_it_outlasts_a_killed_memattach_until_the_readers_are_done(self):
        self.attach_to_three()
        for target in self.targets:
            target.work()
        self.memattach.child.kill()
        wait_until(lambda: harness.has_ended(self.worker), "it has ended")
        wait_until(lambda: all(cost_under(folded(self.trace_of(target)), "leak_plain") == 123456 for target in self.targets),
                   "the traces have their names")
