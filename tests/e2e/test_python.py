"""CPython's frames, and its object allocator. MEMATTACH_PYTHON may list other builds, with colons between."""
import json
import os
import re

import harness
import scripts
from harness import folded, output_of, report
from scripts import in_order

OBJECTS = "--source=python"
BYTES_HEADER = 33


def with_allocator(name):
    return os.environ | {"PYTHONMALLOC": name}


@scripts.for_each_interpreter("MEMATTACH_PYTHON", "/usr/bin/python3")
class Python(scripts.ScriptTest):
    programs = harness.TESTS / "programs/python"

    def command(self, script, *arguments):
        interpreter, *rest = super().command(script, *arguments)
        return [interpreter, "-B", *rest]

    def sources(self):
        return [source["name"] for source in report(self.trace)["sources"]]

    def check_shapes(self, source):
        def frames(size):
            return self.script_frames(self.stack_of(size, source))

        leaf = self.frame("keep", "keep")
        self.assertEqual(frames(1100000)[1:], [self.frame("work", "list"), self.frame("numbers", "yield"), leaf])
        self.assertEqual(frames(1200000)[2:], [self.frame("handler", "handler"), leaf])
        self.assertEqual(frames(1300000), [self.frame("dive", "dive")] * 1023 + [leaf])
        self.assertEqual(list(self.stack_of(1500000, source)[-3:]),
                         [self.frame("work", "new"), self.frame("Größe.__init__", "init"), leaf])
        self.assertEqual(frames(1600000), [leaf])
        self.assertEqual(self.stack_of(1800000, source)[-2], "<module> (/données/模板/🐍.py:1)")

        outer, inner = re.escape(self.frame("work", "qsort")), re.escape(self.frame("compare", "compare"))
        self.assertTrue(in_order(self.stack_of(1400000, source), outer, "qsort", inner))
        evaluation = "_PyEval_EvalFrameDefault"
        self.assertTrue(in_order(self.stack_of(1400000, source, "--interpreter-frames"), evaluation, outer, evaluation, inner))
        self.assertNotIn(evaluation, self.stack_of(1400000, source))

        snippets = {stack[-2]: cost for stack, cost in self.stacks("leaked", source).items()
                    if stack[-1] == leaf and "snippet" in stack[-2]}
        for number in range(300):
            # The list of kept objects grows on the same line.
            self.assertGreaterEqual(snippets.pop(f"<module> (snippet{number % 7}.py:{number + 1})"), 1000 + BYTES_HEADER + number)
        self.assertEqual(snippets, {})

    def check_both_sources(self):
        self.check_shapes("--source=heap")
        self.check_shapes(OBJECTS)
        # ctypes has let go of the GIL.
        self.assertTrue(in_order(self.stack_of(1700000), re.escape(self.frame("work", "malloc")), "ffi_call"))
        summary = report(self.trace)
        self.assertEqual((summary["notes"], summary["lost_events"]), ([], 0))

    def test_stacks_after_an_attach(self):
        self.attach_to("shapes.py")
        self.check_both_sources()

    def test_stacks_from_the_start(self):
        self.run_through("shapes.py")
        self.check_both_sources()

    def test_stacks_are_those_that_python_gives(self):
        truth = self.folder / "stacks.json"
        output_of("memattach", "run", "-o", self.trace, "--", *self.command("lines.py", truth))
        expected = {}
        for number, stack in enumerate(json.loads(truth.read_text())):
            expected[tuple(stack)] = expected.get(tuple(stack), 0) + 10000 + BYTES_HEADER + number
        found = {}
        for stack, cost in folded(self.trace, "allocated", "--source=heap").items():
            if stack[-1] == self.frame("trace", "keep"):
                frames = tuple(frame for frame in stack[:-1] if re.search(r":\d+\)$", frame))
                found[frames] = found.get(frames, 0) + cost
        self.assertGreater(len(expected), 500)
        self.assertEqual(found, expected)

    def check_objects(self):
        self.assertEqual(self.cost_at("small", OBJECTS), 10000 * (100 + BYTES_HEADER))
        self.assertEqual(self.cost_at("large", OBJECTS), 1000 * (2000 + BYTES_HEADER))
        self.assertTrue(2000000 < self.cost_at("grown", OBJECTS) < 2300000)

    def test_the_object_allocator_is_exact(self):
        for allocator in ("pymalloc", "debug"):
            self.attach_to("objects.py", env=with_allocator(allocator))
            self.check_objects()
        self.run_through("objects.py")
        self.check_objects()
        self.assertLess(self.cost_at("small", "--source=heap"), 200000)
        self.assertEqual(self.cost_at("small"), self.cost_at("small", OBJECTS))
        self.assertEqual(self.cost_at("large"), 1000 * (2000 + BYTES_HEADER))
        self.assertIn(f"{self.script}:{self.line('small')}", output_of("memreport", self.trace))

    def test_an_object_with_a_free_list_is_charged_to_the_line_that_keeps_it(self):
        for record, arguments in (self.attach_to, ["nest"]), (self.run_through, []):
            record("reused.py", *arguments)
            # The free lists are not empty when the recording begins.
            for mark, size in {"dict": 184, "list": 56, "tuple": 56, "float": 24, "int": 28}.items():
                self.assertGreater(self.cost_at(mark), 4000 * size, mark)
            self.assertLess(self.cost_at("dropped"), 2000)

    def test_so_is_one_that_python_recycles_without_a_deallocator(self):
        sizes = {"product": 24, "sum": 28, "table": 120, "cleared": 120, "method": 56, "builtin": 56, "iterator": 48, "range": 48,
                 "slice": 56, "context": 56, "send": 56}
        # The debug hooks check that each entry goes back to the allocator that it came from.
        self.attach_to("recycled.py", env=with_allocator("debug"))
        for record in self.attach_to, self.run_through:
            record("recycled.py")
            self.assertEqual([mark for mark, size in sizes.items() if self.cost_at(mark) < 1900 * size], [])
            self.assertLess(self.cost_at("drop"), 2000)

    def test_the_free_lists_work_again_after_a_detach_or_a_kill(self):
        target = self.start(*self.command("free_lists.py"))
        before = self.tell(target, "")
        for is_killed in False, True, False:
            memattach = self.attach(target.pid)
            self.tell(target, "")
            self.assertEqual(set(self.tell(target, "").split()) & set(before.split()), set())
            if is_killed:
                memattach.child.kill()
                harness.wait_until(lambda: self.tell(target, "") == before, "the free lists are in use")
            else:
                memattach.detach()
            self.assertEqual(self.tell(target, ""), before)

    def test_sampled_objects_add_up(self):
        self.run_through("objects.py", options=["--sample=4K"])
        self.assertAlmostEqual(self.cost_at("small", OBJECTS) / (10000 * (100 + BYTES_HEADER)), 1, delta=0.4)

    def test_objects_from_plain_malloc_are_recorded_once(self):
        for record in (self.attach_to, self.run_through):
            record("objects.py", env=with_allocator("malloc"))
            self.assertEqual(self.cost_at("small"), 10000 * (100 + BYTES_HEADER))
            self.assertNotIn("python", self.sources())
            self.assertEqual(report(self.trace)["notes"], [])
        self.attach_to("objects.py", options=["--runtime=python"], env=with_allocator("malloc"))
        self.assertRegex(report(self.trace)["notes"][0], "takes its objects from malloc")

    def test_runtime_none_leaves_python_alone(self):
        self.attach_to("objects.py", options=["--runtime=none"])
        self.assertEqual(self.cost_at("large"), 0)
        self.assertNotIn("python", self.sources())

    def test_a_free_has_its_stack_on_request(self):
        self.attach_to("objects.py", options=["--free-stacks"], env=with_allocator("malloc"))
        frees = output_of("memreport", "--format=lines", self.trace).partition("DEALLOCATIONS")[2]
        self.assertRegex(frees, rf"objects.py:{self.line('del')}: 1000\d events")

    def tell(self, target, command):
        target.send(f"{command}\n")
        return target.expect(r"([\d ]+) done\n")[1]

    def test_a_detach_puts_the_allocator_back(self):
        target = self.start(*self.command("allocators.py"))
        before = self.tell(target, "show")
        memattach = self.attach(target.pid)
        self.assertNotEqual(self.tell(target, "keep"), before)
        memattach.detach()
        self.assertEqual(self.tell(target, "show"), before)

    def test_tracemalloc_may_start_and_stop_at_any_time(self):
        target = self.start(*self.command("allocators.py"))
        before = self.tell(target, "show")
        # What it does before an attach and during it, and whether the source is then whole.
        for earlier, meanwhile, is_whole in (("show", "start", True), ("show", "show", True), ("stop", "show", True),
                                             ("start", "show", True), ("show", "stop", False), ("show", "show", True)):
            self.tell(target, earlier)
            memattach = self.attach(target.pid)
            self.tell(target, meanwhile)
            self.tell(target, "keep")
            memattach.detach()
            if is_whole:
                self.assertGreaterEqual(self.cost_at("keep", OBJECTS), 1000 * (100 + BYTES_HEADER))
            else:
                self.assertRegex(report(self.trace)["notes"][0], "changed Python's allocator")
        self.assertEqual(self.tell(target, "show"), before)

    def test_it_ends_while_daemon_threads_allocate(self):
        library = harness.program(self.programs / "forever.c", "gcc -O2 -shared -fPIC")
        # Freed memory is overwritten, so that reading a thread's freed state would crash.
        for _ in range(40):
            output_of("memattach", "run", "-o", self.trace, "--", *self.command("daemons.py", library),
                      env=with_allocator("debug"))
        self.assertTrue(any(in_order(stack, "allocate ", "allocate_forever") for stack in folded(self.trace, "allocations")))

    def test_the_manuals_marks_and_pauses(self):
        sizes = {"warm_up_caches": 1, "serve": 2, "load_dictionary": 4}
        functions = "".join(f"def {name}(): kept.append(bytes({size} * 10**6))\n" for name, size in sizes.items())
        self.check_marks_and_pauses("memattach-python.7", f"import os\nkept = []\n{functions}", "os._exit(0)", OBJECTS)

    def library(self):
        return output_of(self.interpreter, "-c", "from sysconfig import get_config_var as get\n"
                         "print(f'{get(\"LIBDIR\")}/libpython{get(\"LDVERSION\")}.so.1.0', end='')")

    def test_a_python_that_is_loaded_later_and_started_twice(self):
        self.check_embedded(self.library(), [OBJECTS], "make (<string>:1)", 2 * 3000000)

    def test_a_python_that_is_loaded_anew_between_two_recordings(self):
        library = self.library()
        if not os.path.exists(library):
            self.skipTest(f"{library} is not installed")
        target = self.start(harness.program(self.programs / "reloader.c"), library)
        for is_last in False, True:
            memattach = self.attach(target.pid)
            target.work()
            memattach.detach()
            kept = harness.cost_under(folded(self.trace, "leaked", OBJECTS), "make (<string>:1)")
            self.assertGreaterEqual(kept, 1000 * (100 + BYTES_HEADER))
            if not is_last:
                target.send()
                target.expect("ready\n")
        target.finish()

    def test_other_versions_and_layouts_are_left_alone(self):
        own = int(output_of(self.interpreter, "-c", "import sys; print(sys.version_info.minor)"))
        # 3.14 and 3.15 are alike in all that is read.
        others = [(f"03{minor:02x}01f0", "not laid out") for minor in range(11, 15) if minor != min(own, 14)]
        for version, reason in (("030b00f0", "not a release"), ("030f00b1", "not a release"), ("031000f0", "not a release"),
                                *others):
            self.attach_to("disguised.py", version)
            self.assert_left_alone(reason, 200 * 10000)
            self.assertNotIn("python", self.sources())

    def test_100_attaches_change_nothing(self):
        self.check_attaches_change_nothing(self.command("stress.py"),
                                           env=os.environ | {"PYTHON_JIT": "1", "PYTHONWARNINGS": "ignore"})
