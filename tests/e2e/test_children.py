"""Children are left alone, unless -f follows them; and -p takes several processes."""
import re
import signal

import harness
from harness import cost_under, folded, program, report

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
