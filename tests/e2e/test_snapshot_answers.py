"""What a snapshot tells: types, addresses, chains of pointers, reports and the gate."""
import os
import re
import struct
import subprocess

import harness
from harness import output_of, program, report, run
from snapshots import CXX, HIDDEN, PLACES, TYPED, SnapshotTest, amount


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
        self.assertEqual((chain[14], len(chain)), ("  ... 76 more blocks, the last of which points to", 28))
        self.assertEqual(chain[-1], "It is held by scene.Shape[*].ui::Widget<int>")
        self.assertEqual(len(self.ask(target, "--why", hex(int(shapes[-3], 16) + 5))), 6)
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
