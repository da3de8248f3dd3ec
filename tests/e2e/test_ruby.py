"""Ruby's frames in the stacks of malloc. MEMATTACH_RUBY may list other builds, with colons between."""
import os
import re

import harness
import scripts
from harness import folded, output_of, report
from scripts import in_order


@scripts.for_each_interpreter("MEMATTACH_RUBY", "/usr/bin/ruby")
class Ruby(scripts.ScriptTest):
    programs = harness.TESTS / "programs/ruby"

    def ask(self, expression):
        return output_of(self.interpreter, "-e", f"print {expression}")

    def check_shapes(self):
        leaf = [self.frame("keep", "keep"), self.frame("*", "keep")]
        self.assertEqual(self.script_frames(self.stack_of(1100000))[-6:], [
            self.frame("block in <main>", "through"), self.frame("through_a_block", "each"), self.frame("each", "each"),
            self.frame("block in through_a_block", "block"), *leaf])
        label = "in_eval" if self.ask("RUBY_VERSION") < "3.4" else "<compiled>"
        self.assertEqual(list(self.stack_of(1200000)[-4:]), [self.frame("eval", "eval"), f"{label} (template.erb:40)", *leaf])
        self.assertEqual(self.script_frames(self.stack_of(1300000)), [self.frame("dive", "dive")] * 1022 + leaf)
        for size, mark in ((1500000, "fiber"), (1600000, "thread")):
            self.assertEqual(self.script_frames(self.stack_of(size)), [self.frame("block (2 levels) in <main>", mark), *leaf])
        self.assertIn(self.frame("load", "marshal"), self.stack_of(1800000))
        self.assertTrue(in_order(self.stack_of(1700000), r"\[no GVL\]$", "ffi_call"))

        snippets = {}
        for stack, cost in self.stacks("leaked").items():
            if len(stack) > 3 and list(stack[-2:]) == leaf and (found := re.search(r"\(snippet(\d+).rb:(\d+)", stack[-3])):
                snippets[int(found[1]), int(found[2])] = cost
        self.assertEqual(snippets, {(n, n + 1): 1001 + n for n in range(300)})

    def check_call_order(self):
        def frames(*marked):
            return (re.escape(self.frame(*pair)) for pair in marked)

        outer, inner = frames(("call", "qsort"), ("call", "compare"))
        self.assertTrue(in_order(self.stack_of(1400000), outer, "qsort", inner), self.stack_of(1400000))
        stack = self.stack_of(1100000, "--interpreter-frames")
        outer, inner = frames(("through_a_block", "each"), ("block in through_a_block", "block"))
        # Debian 13's library is stripped of that name.
        vm_exec = r"rb_vm_exec|^libruby-3\.[3-9]\S+\+0x"
        self.assertTrue(in_order(stack, "ruby_run_node", outer, vm_exec, inner, "rb_str_times"), stack)
        self.assertNotIn("rb_str_times", self.stack_of(1100000))
        (stack,) = (stack for stack, cost in self.stacks("leaked").items() if cost > 10**6 and stack[-1].startswith("push "))
        self.assertNotRegex(stack[-2], r":\d+\)")

    def test_stacks_after_an_attach(self):
        self.attach_to("shapes.rb")
        self.check_shapes()
        self.check_call_order()

    def test_stacks_from_the_start(self):
        self.run_through("shapes.rb")
        self.check_shapes()
        self.check_call_order()
        summary = report(self.trace)
        self.assertEqual((summary["notes"], summary["lost_events"]), ([], 0))

    def test_a_line_has_its_counts_and_lifetimes_in_gc_runs(self):
        self.attach_to("lifetimes.rb", options=["--free-stacks"])
        (site,) = (site for site in report(self.trace, "--top=100")["sites"]
                   if site["allocated_bytes"] >= 300000 and site["site"]["line"] == self.line("take"))
        keys = "allocations", "frees", "leaked_bytes", "mean_lifetime_gc_runs", "longest_lifetime_gc_runs"
        self.assertEqual([site[key] for key in keys], [3, 2, 100000, 4, 6])
        self.assertGreater(sum(cost for stack, cost in folded(self.trace, "allocated").items() if "[GC]" in stack), 0)

    def test_a_program_that_keeps_defining_methods_leads_with_that_line(self):
        self.attach_to("methods.rb")
        place = f"{self.script}:{self.line('define')}"
        self.assertGreater(self.cost_at("define"), 0.95 * report(self.trace)["totals"]["leaked_bytes"])
        for options in ([], ["--leak-only"], ["--format=lines"]):
            self.assertEqual(re.search(r"\S+\.rb:\d+", output_of("memreport", *options, self.trace))[0], place)

    def test_ractors_have_their_own_stacks(self):
        self.attach_to("ractors.rb")
        stacks = folded(self.trace, "allocated")
        made = sum(cost for stack, cost in stacks.items() if self.frame("make", "make") in stack)
        collecting = sum(cost for stack, cost in stacks.items() if "[GC]" in stack)
        self.assertGreater(made, collecting)
        self.assertAlmostEqual((made + collecting) / (3 * 2000 * 5001), 1, delta=0.02)

    def test_the_manuals_marks_and_pauses(self):
        self.check_marks_and_pauses("memattach-ruby.7", """
            def warm_up_caches = $caches = 'x' * 1_000_000
            def serve = $requests = 'x' * 2_000_000
            def load_dictionary = $words = 'x' * 4_000_000
            """, "exit!(0)")

    def test_a_ruby_that_is_loaded_later_and_then_ended(self):
        library = self.ask(r"File.read('/proc/self/maps')[%r{/\S*/libruby\S*}] || 'libruby'")
        self.check_embedded(library, [], "* (eval:1)", 3000000)

    def test_other_versions_and_layouts_are_left_alone(self):
        other_layout = ("3", "4") if self.ask("RUBY_VERSION") < "3.3" else ("3", "1")
        for version, reason in ((("3", "0"), "not a release"), (("4", "1"), "not a release"), (other_layout, "not laid out")):
            self.attach_to("disguised.rb", *version)
            self.assert_left_alone(reason, 200 * 10000)
        self.attach_for_its_work(self.start(harness.program(self.programs / "impostor.c", "gcc -O2 -g -rdynamic")))
        self.assert_left_alone("not laid out", 2000 * 100)

    def test_100_attaches_change_nothing(self):
        has_jit = self.ask("defined?(RubyVM::YJIT.enable)")
        self.check_attaches_change_nothing(self.command("stress.rb"), env=os.environ | {"RUBYOPT": "--yjit" if has_jit else ""})
