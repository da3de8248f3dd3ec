"""What the suites for Ruby and Python share."""
import os
import random
import re
import sys
import time
from pathlib import Path

import harness
from harness import folded, report


def for_each_interpreter(variable, default):
    """Runs a class's tests on each program in the variable's list."""
    def multiply(base):
        first, *others = (os.environ.get(variable) or default).split(":")
        base.interpreter = first
        for number, path in enumerate(others, 2):
            name = f"{base.__name__}{number}"
            variant = type(name, (base,), {"interpreter": path, "__module__": base.__module__})
            setattr(sys.modules[base.__module__], name, variant)
        return base
    return multiply


def in_order(stack, *patterns):
    """Whether frames match the patterns one after the other, with any others between."""
    frames = iter(stack)
    return all(any(re.match(pattern, frame) for frame in frames) for pattern in patterns)


class ScriptTest(harness.Test):
    """A script marks lines with comments such as `# @keep`, and waits as programs of tests/cases do."""
    interpreter = programs = None

    def setUp(self):
        harness.need(self.interpreter)
        super().setUp()
        self.known_stacks = {}

    def command(self, script, *arguments):
        self.script = self.programs / script
        return [self.interpreter, self.script, *arguments]

    def line(self, mark):
        lines = self.script.read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# @{mark}"))
        return number

    def frame(self, function, mark):
        return f"{function} ({self.script}:{self.line(mark)})"

    def attach_to(self, script, *arguments, options=(), **spawning):
        return self.attach_for_its_work(self.start(*self.command(script, *arguments), **spawning), options=options)

    def run_through(self, script, *arguments, options=(), **spawning):
        target = self.record(*self.command(script, *arguments), options=options, **spawning)
        target.work()
        target.finish()
        return target

    def stacks(self, cost, *options):
        """Reads each trace once for these options."""
        key = (self.trace.read_bytes(), cost, options)
        if key not in self.known_stacks:
            self.known_stacks[key] = folded(self.trace, cost, *options)
        return self.known_stacks[key]

    def stack_of(self, size, *options):
        """The one stack that holds a block of this size, with its header."""
        stacks = self.stacks("leaked", *options)
        found = [stack for stack, cost in stacks.items() if size <= cost < size + 200]
        self.assertEqual(len(found), 1, {stack: cost for stack, cost in stacks.items() if cost > size / 2})
        return found[0]

    def script_frames(self, stack):
        return [frame for frame in stack if f"({self.script}:" in frame]

    def cost_at(self, mark, *options):
        place = f"({self.script}:{self.line(mark)})"
        return sum(cost for stack, cost in self.stacks("leaked", *options).items()
                   if any(frame.endswith(place) for frame in stack))

    def assert_left_alone(self, reason, kept):
        summary = report(self.trace)
        self.assertRegex("\n".join(summary["notes"]), rf"\A.*{reason}.* left alone.*\Z")
        self.assertGreaterEqual(summary["totals"]["leaked_bytes"], kept)
        self.assertEqual([frame for stack in folded(self.trace) for frame in stack if re.search(r":\d+\)", frame)], [])

    def check_embedded(self, library, options, function, size):
        """The program loads the library only after the recording has begun."""
        if not Path(library).exists():
            self.skipTest(f"{library} is not installed")
        embedder = harness.program(self.programs / "embedder.c")
        self.attach_for_its_work(self.start(embedder, library))
        stacks = folded(self.trace, "allocated", *options)
        self.assertAlmostEqual(harness.cost_under(stacks, function), size, delta=1000)
        self.assert_leaked("after_the_end", 100000)
        self.assertEqual(report(self.trace)["notes"], [])

    def check_marks_and_pauses(self, page, preamble, ending, *options):
        """Runs the manual's example, whose three functions keep 1, 2 and 4 MB."""
        text = (harness.TOP / "man" / page).read_text().partition(".Ss Marks and pauses")[2]
        script = self.folder / "marks"
        script.write_text(preamble + re.search(r"^\.Bd .*?\n(.*?)^\.Ed", text, re.M | re.S)[1] + ending)
        harness.output_of("memattach", "run", "-o", self.trace, self.interpreter, script,
                          env=os.environ | {"LD_LIBRARY_PATH": str(harness.BUILD)})
        for window, wanted in (([], [1, 2, 0]), (["--from=warm"], [0, 2, 0])):
            stacks = folded(self.trace, "leaked", *window, *options)
            found = [harness.cost_under(stacks, name) // 10**6 for name in ("warm_up_caches", "serve", "load_dictionary")]
            self.assertEqual(found, wanted)

    def check_attaches_change_nothing(self, argv, **spawning):
        """The program prints a digest after each round, and ends when it is sent a line."""
        def digests(process):
            process.finish()
            return set(process.output.splitlines()[1:])

        expected = digests(self.start(*argv, **spawning))
        self.assertRegex("".join(expected), r"\Around \w+\Z")
        target, dice, with_frames = self.start(*argv, **spawning), random.Random(8), 0
        choices = [[], [], [], ["--free-stacks"], ["--sample=2K"], ["--free-stacks"], ["--follow-forks"]]
        for turn in range(100):
            time.sleep(dice.random() / 200)
            # The traces that are read must have their usual name, which --follow-forks would change.
            memattach = self.attach(target.pid, *choices[turn % len(choices) if turn % 20 else 0])
            if turn % 20:
                time.sleep(dice.random() / 100)
            else:
                while target.read_more(0):
                    pass
                target.searched = len(target.output)
                target.expect("round.*\nround")
            memattach.detach()
            if turn % 20 == 0:
                with_frames += any(self.script_frames(stack) for stack in folded(self.trace, "allocations"))
                # Whether a JIT's code holds enough for a note depends on the moment of the detach.
                notes = report(self.trace)["notes"]
                self.assertEqual([note for note in notes if not re.search("ran unrecorded|in generated code", note)], [])
        self.assertEqual(digests(target), expected)
        self.assertEqual(with_frames, 5)
