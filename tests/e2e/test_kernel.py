"""Below malloc: mappings, heap growth, page faults, and the account of the RSS."""
import os
import re
import signal
import socket
from pathlib import Path

import harness
from harness import children_of, cost_under, folded, output_of, program, report, status_field, wait_until

MIB = 1 << 20
PAGE = 4096


def growth(account):
    first, last = account["statements"][0], account["statements"][-1]
    return {key: last[key] - first[key] for key in first}


class Kernel(harness.Test):
    def await_first_account(self):
        wait_until(lambda: report(self.trace)["account"]["statements"], "the first account is there")

    def attach_for(self, how, *options, recipe="gcc -O2 -g -pthread"):
        target = self.start(program("programs/resident.c", recipe), how)
        memattach = self.attach(target.pid, *options)
        self.await_first_account()
        target.work()
        memattach.detach()
        target.finish()
        return memattach


class Mappings(Kernel):
    def test_without_heap_malloc_keeps_its_code(self):
        target = self.start(program("programs/resident.c"), "none")
        line = next(line for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines() if harness.LIBC_FILE in line)
        exports = output_of("nm", "-D", line.split()[-1])

        def code(name):
            with open(f"/proc/{target.pid}/mem", "rb") as memory:
                memory.seek(int(line.split("-")[0], 16) + int(re.search(rf"(\w+) . {name}@", exports)[1], 16))
                return memory.read(16)

        before = code("malloc"), code("mmap")
        memattach = self.attach(target.pid, "--track=mmap,brk")
        self.assertEqual((code("malloc") == before[0], code("mmap") == before[1]), (True, False))
        memattach.detach()
        self.assertEqual((code("malloc"), code("mmap")), before)
        self.assertEqual([source["name"] for source in report(self.trace)["sources"]], ["mmap", "brk"])
        self.assert_refused(["memreport", "--source=heap", self.trace], "'heap' was not recorded.*: mmap brk", 2)

    def test_mappings_are_grouped_by_kind(self):
        self.attach_for_its_work(self.start(program("cases/kernel/reservations.c")))
        groups = {group["name"]: group["leaked_bytes"] for group in report(self.trace, "--source=mmap")["groups"]}
        self.assertEqual(groups, {"[reserved]": 1020 * MIB, "[anonymous]": 15 * MIB, "[file]": 2 * PAGE})
        self.assertRegex(output_of("memreport", "--source=mmap", self.trace), r"15.0 MiB  \[anonymous\]")

    def test_blocks_keep_their_stacks_when_malloc_maps_memory(self):
        self.attach_for_its_work(self.start(program("cases/kernel/mappings.c")))
        (stack,) = (stack for stack, cost in folded(self.trace).items() if cost == 40 * MIB)
        self.assertEqual(stack[-1], "leak_large_block")

    def test_a_server_agrees_with_strace(self):
        harness.need("strace", "memcached")
        address, log = self.folder / "socket", self.folder / "calls"
        user = ["-u", "root"] if os.geteuid() == 0 else []
        # With -D the server keeps the pid that memattach started.
        self.spawn("memattach", "run", "--track=mmap,brk", "-o", self.trace, "--", "strace", "-D", "-ff", "-k", "-o", log,
                   "-e", "trace=mmap,munmap,mremap,mprotect,brk", "memcached", "-s", address, "-t", "2", "-m", "512", *user)
        self.assertEqual(store(address, range(1000, 200000, 500)), 398)

        def both_figures():
            text = "".join(path.read_text() for path in self.folder.glob("calls.*"))
            mapped = arenas = 0
            from_libc = r"^(\w+)\(\w+, (\d+),?(.*)\n( > \S+/libc.so.*\n(?: >.*\n)*)"
            for name, size, rest, stack in re.findall(from_libc, text, re.M):
                size = -(-int(size) // PAGE) * PAGE
                mapped += {"mmap": size, "munmap": -size}.get(name, 0)
                mapped += int(rest.partition(",")[0]) - size if name == "mremap" else 0
                arenas += size if name == "mprotect" and "pthread_create" not in stack else 0
            breaks = [int(found, 16) for found in re.findall(r"^brk\(.*= (0x\w+)", text, re.M)]
            return ((mapped, arenas + breaks[-1] - breaks[0]),
                    tuple(report(self.trace, f"--source={name}")["totals"]["leaked_bytes"] for name in ("mmap", "brk")))

        wait_until(lambda: len(set(both_figures())) == 1, f"these agree: {both_figures()}")
        self.assertGreater(min(both_figures()[1]), 100000)


def store(address, sizes):
    """Stores a value of each size in memcached, and counts the successes."""
    with socket.socket(socket.AF_UNIX) as connection:
        wait_until(lambda: connection.connect_ex(str(address)) == 0, "it listens")
        answers = connection.makefile("rb")
        stored = 0
        for number, size in enumerate(sizes):
            connection.sendall(b"set key%d 0 0 %d\r\n%s\r\n" % (number, size, b"v" * size))
            stored += answers.readline() == b"STORED\r\n"
        answers.close()
        return stored


class Faults(Kernel):
    def check_pages(self):
        touched, resident = (folded(self.trace, cost, "--source=faults") for cost in ("allocated", "leaked"))
        self.assertEqual(report(self.trace)["lost_faults"], 0)
        for function, size, kept in (("touch_kept", MIB // 4, True), ("touch_dropped", MIB // 4, False),
                                     ("read_then_write", MIB // 8, True), ("touch_huge", 2 * MIB, True)):
            self.assertAlmostEqual(cost_under(touched, function), size, delta=2 * PAGE, msg=function)
            self.assertAlmostEqual(cost_under(resident, function), size * kept, delta=2 * PAGE, msg=function)
        self.assertIn("main", next(stack for stack in touched if "touch_kept" in stack))

    def test_pages_count_once_by_their_size_while_they_are_resident(self):
        self.attach_for("faults", "--track=faults")
        self.check_pages()

    def test_beside_the_other_sources_and_through_an_exec(self):
        target = self.record("env", program("programs/resident.c"), "faults", options=["--track=heap,mmap,faults", "-d1h"])
        target.work()
        wait_until(lambda: not cost_under(folded(self.trace, "leaked", "--source=faults"), "touch_dropped") > 2 * PAGE
                   and cost_under(folded(self.trace, "leaked", "--source=faults"), "touch_huge"), "the pages are checked")
        target.finish()
        self.check_pages()

    def test_without_root_and_with_nothing_injected(self):
        harness.need_root()
        os.chown(self.folder, harness.NAMELESS_UID, -1)
        memattach = harness.installed_copy(harness.BUILD) / "memattach"
        target = self.start(*harness.AS_NAMELESS_USER, program("programs/resident.c"), "faults")
        argv = [*harness.AS_NAMELESS_USER, memattach, "--track=faults", "-p", target.pid, "-o", self.trace]
        if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
            return self.assert_refused(argv, "perf_event_paranoid is .; run as root, or set that to 2")
        recording = self.spawn(*argv)
        recording.expect("attached")
        self.assertNotIn("libmemattach", Path(f"/proc/{target.pid}/maps").read_text())
        target.work()
        recording.detach()
        self.check_pages()

    def test_a_refusal_names_the_setting(self):
        harness.need_root()
        target = self.start(program("programs/resident.c"), "none")
        denied = program("programs/deny_call.c"), "perf_event_open"
        self.assert_refused([*denied, "memattach", "--track=faults", "-p", target.pid], "perf_event_paranoid")
        self.assert_refused([*denied, "memattach", "run", "--track=faults", "echo", "ran"], "perf_event_paranoid")
        self.assert_refused(["memattach", "--track=faults", "-f", "-p", target.pid], "add mmap or heap")
        self.assert_refused(["memattach", "--track=heap,stack", "-p", target.pid], "heap, mmap, brk and faults")

    def test_lost_samples_are_counted_and_shown(self):
        target = self.start(program("programs/resident.c"), "burst")
        memattach = self.attach(target.pid, "--track=faults")
        (reader,) = children_of(memattach.pid)
        os.kill(reader, signal.SIGSTOP)
        wait_until(lambda: status_field(reader, "State") == "T", "the reader has stopped")
        target.work()
        memattach.detach()
        summary = report(self.trace)
        self.assertGreater(summary["lost_faults"], 0)
        self.assertAlmostEqual(summary["lost_faults"] + summary["totals"]["allocations"], 128 * MIB // PAGE, delta=50)
        self.assertIn("came too fast", memattach.output)
        self.assertIn("came too fast", output_of("memreport", self.trace))

    def test_a_go_program_is_pointed_here_and_gets_its_functions(self):
        binary = harness.go_program("programs/server.go")
        self.assert_refused(["memattach", "run", binary], "Go program.*--track=faults")
        target = self.record(binary, options=["--track=faults"])
        target.work()
        target.finish()
        stacks = folded(self.trace, "allocated")
        self.assertAlmostEqual(cost_under(stacks, "main.fill") / MIB, 1.5, delta=0.6, msg=stacks)
        self.assertIn("runtime.main", next(stack for stack in stacks if "main.fill" in stack))


class Account(Kernel):
    def test_nine_in_ten_freed_is_fragmentation(self):
        self.attach_for("fragments")
        account = report(self.trace)["account"]
        grown = growth(account)
        self.assertTrue(account["fragmentation"])
        self.assertGreater(grown["rss"], 480 * MIB)
        self.assertLess(abs(grown["unexplained"]), grown["rss"] / 100)
        self.assertAlmostEqual(grown["live_blocks"], 54e6, delta=1e5)
        self.assertGreater(grown["allocator"], 0.85 * grown["rss"])
        self.assertRegex(output_of("memreport", self.trace), r"fragmentation, not a leak.\n.*MALLOC_ARENA_MAX.*malloc_trim")

    def test_arenas_older_than_the_attach_are_mallocs(self):
        self.attach_for_its_work(self.start(harness.program("programs/old_arena.c")))
        last = report(self.trace)["account"]["statements"][-1]
        self.assertAlmostEqual(last["allocator"], 100000 * 2016, delta=2 * MIB)
        self.assertAlmostEqual(last["anonymous"], 64 * MIB, delta=2 * MIB)

    def check_every_part(self, *options, **building):
        self.attach_for("everything", *options, **building)
        account = report(self.trace)["account"]
        grown = growth(account)
        self.assertFalse(account["fragmentation"] or account["estimated"])
        for part, size in ("live_blocks", 32), ("anonymous", 64), ("shared", 8), ("stacks", 4), ("unexplained", 0):
            self.assertAlmostEqual(grown[part] / MIB, size, delta=0.5, msg=grown)
        self.assertGreater(account["statements"][-1]["profiler"], 0)
        self.assertIn("Most of the growth is not malloc's", output_of("memreport", self.trace))

    def test_each_part_is_told_apart(self):
        self.check_every_part()

    def test_with_another_allocator(self):
        self.check_every_part(recipe="gcc -O2 -g -pthread -ljemalloc")

    def test_a_vast_address_space_is_sampled_and_says_so(self):
        self.attach_for("vast")
        self.assertTrue(report(self.trace)["account"]["estimated"])
        self.assertIn("from a sample of its pages", output_of("memreport", self.trace))
