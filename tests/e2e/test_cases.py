"""The programs in tests/cases, whose leaks are known to the byte, each under run and under -p.

A program prints "ready", waits for a line, works, prints "done", waits again, and exits 0 if its
own checks held. Its header says:

    build: COMPILER FLAG...        each such line is one variant
    lib: PATH COMPILER FLAG...     a library to build beside it, from the same source
    record: OPTION...              for memattach
    report: OPTION...              for memreport
    expect: FUNCTION LOW[..HIGH]   the cost of the stacks that contain the function
    exit: signal N                 it ends by that signal on purpose
    refused: MODE... [if FLAG]     memattach must refuse, and leave it unharmed
"""
import functools
import re
import shlex
import tempfile
from pathlib import Path

import harness


def header(source, key):
    return re.findall(rf"^// {key}: (.*)$", source.read_text(), re.M)


@functools.cache
def build(source, recipe):
    folder = Path(tempfile.mkdtemp(dir=harness.SCRATCH))
    for path, library_recipe in (line.split(" ", 1) for line in header(source, "lib")):
        harness.compile_to(folder / path, source, library_recipe)
    return harness.compile_to(folder / "program", source, recipe)


class Cases(harness.Test):
    def check_refusal(self, program, mode):
        if mode == "run":
            self.assert_refused(["memattach", "run", "-o", self.trace, program], "cannot record .*: it .*; ")
        else:
            target = self.start(program)
            self.assert_refused(["memattach", "-p", target.pid, "-o", self.trace], "cannot attach to .*: it.*; ")
            target.work()
            target.finish()
        self.assertFalse(self.trace.exists())

    def check(self, source, recipe, mode):
        program = build(source, recipe)
        modes, _, flag = "".join(header(source, "refused")).partition(" if ")
        if mode == "attach" and "seccomp" in source.name:
            harness.need_root()  # to read the filter
        if mode in modes and flag in recipe:
            return self.check_refusal(program, mode)
        recording, reporting = (shlex.split(" ".join(header(source, key))) for key in ("record", "report"))
        target = self.record(program, options=recording) if mode == "run" else self.start(program)
        memattach = mode == "attach" and self.attach(target.pid, *recording)
        target.work()
        if memattach:
            memattach.detach()
        target.finish(-sum(int(line.split()[1]) for line in header(source, "exit")))

        stacks, summary = harness.folded(self.trace, "leaked", *reporting), harness.report(self.trace)
        self.assertEqual((summary["complete"], summary["lost_events"]), (True, 0))
        self.assertTrue(header(source, "expect"))
        for function, wanted in map(str.split, header(source, "expect")):
            low, _, high = wanted.partition("..")
            found = harness.cost_under(stacks, function)
            self.assertTrue(int(low) <= found <= int(high or low), f"{function}: {found}, not {wanted}\n{stacks}")


class Headers(harness.Test):
    def test_every_case_says_how_it_is_built_and_what_is_expected(self):
        sources = [path for path in harness.TESTS.glob("cases/*/*") if path.suffix != ".h"]
        self.assertTrue(sources)
        self.assertEqual([path.name for path in sources if not header(path, "build")], [])
        self.assertEqual([path.name for path in sources if not header(path, "expect") + header(path, "refused")], [])


for path in sorted(harness.TESTS.glob("cases/*/*")):
    for number, line in enumerate(header(path, "build")):
        for how in ("run", "attach"):
            setattr(Cases, f"test_{path.parent.name}_{path.stem}_{number}_{how}",
                    lambda self, arguments=(path, line, how): self.check(*arguments))
