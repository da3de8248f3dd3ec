"""Children are left alone, unless -f follows them; and -p takes several processes."""
import os
import re
import shutil
import signal
from pathlib import Path

import harness
from harness import children_of, cost_under, folded, helpers_of, program, report, wait_until

KINDS = ("fork", "raw", "vfork", "spawn", "system")


class Children(harness.Test):
    def family(self):
        return program("programs/family.c")

    def leaks_by_trace(self, function):
        return sorted(filter(None, (cost_under(folded(path), function) for path in self.folder.glob("trace.*.zst"))))

    def test_children_get_nothing_of_ours_under_run(self):
        target = self.record(self.family(), "alone", *KINDS)
        target.work()
        target.finish()
        self.assert_leaked("leak_in_parent", 1000 * len(KINDS))
        self.assert_leaked("leak_in_child", 0)

    def test_children_get_nothing_of_ours_under_attach(self):
        self.attach_for_its_work(self.start(self.family(), "alone", *KINDS))
        self.assert_leaked("leak_in_parent", 1000 * len(KINDS))
        self.assert_leaked("leak_in_child", 0)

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

    def test_a_burst_of_children_is_followed(self):
        target = self.record(program("programs/fork_burst.c"), 24, options=["-f"])
        target.work()
        target.finish()
        self.assertEqual(self.leaks_by_trace("leak_in_child"), [777] * 24)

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
        wait_until(lambda: self.times_open("libc.so") == self.times_open("/other") == 1, "each is open once")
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
