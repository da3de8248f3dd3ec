"""The usual linter for each language, on the tests too."""
import contextlib
import io
import os
import re
import runpy
import unittest
from concurrent.futures import ThreadPoolExecutor

import harness
from harness import TOP, output_of, run


def files(*patterns):
    found = output_of("git", "-C", TOP, "ls-files", "--cached", "--others", "--exclude-standard", *patterns).split()
    assert found
    return found


class Lint(harness.Test):
    def check(self, *argv):
        harness.need(argv[0])
        done = run(*argv, cwd=TOP)
        self.assertFalse(done.returncode or done.stdout, done.stdout + done.stderr)

    def test_clang_format(self):
        self.check("clang-format", "--dry-run", "--Werror", *files("*.c", "*.h", "*.cpp"))

    def test_clang_tidy(self):
        harness.need("clang-tidy")
        includes = ["-I.", "-Itests/cases", "-Ishare/include", "-isystem/usr/include/apr-1.0"]
        includes += [f"-I{part}/arch/x86_64" for part in ("share", "attach", "preload")]
        common = ["-D_GNU_SOURCE", "-include", harness.BUILD / "config.h", '-DBINDIR="/b"', '-DHELPERDIR="/h"',
                  '-DSOURCEDIR="."', *includes]
        # The analyzer's own budget of 225,000 states for each function would take several times as long.
        common += ["-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={os.environ.get('MEMATTACH_ANALYZER_STATES', 25000)}"]

        def findings(name):
            first_build = re.search("^// build: .*", (TOP / name).read_text(), re.M)
            defines = re.findall(r"-D\S+", first_build[0] if first_build else "")
            language = ["-std=gnu11"] if name.endswith(".c") else ["-std=c++17", "-fsized-deallocation"]
            done = run("clang-tidy", "--quiet", name, "--", *language, *common, *defines, cwd=TOP, timeout=600)
            return done.stdout + done.stderr if done.returncode else ""

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            problems = "".join(pool.map(findings, files("*.c", "*.cpp")))
        self.assertFalse(problems, problems)

    def test_the_runner_counts_a_failure_in_a_subtest(self):
        class Failing(unittest.TestCase):
            def runTest(self):
                with self.subTest():
                    self.fail()

        tally = runpy.run_path(str(TOP / "tests/run"))["Tally"](skips_fail=False)
        with contextlib.redirect_stdout(io.StringIO()):
            Failing().run(tally)
        self.assertEqual(tally.counts, {"ok": 0, "FAIL": 1, "skip": 0})

    def test_shellcheck(self):
        self.check("shellcheck", "quickstart", ".ci/run", "tests/fuzz/run", "tests/coverage", *files("share/data/completion"),
                   *files("tests/guest"))

    def test_eslint(self):
        # Debian's eslint finds its modules by itself only under Debian's own node.
        harness.need("eslint")
        eslint = ["env", "NODE_PATH=/usr/share/nodejs:/usr/lib/nodejs", "eslint", "--format=unix", "--no-eslintrc",
                  "--config=tests/eslintrc.json"]
        modules = files("reader/report/html/page/*.js")
        self.check(*eslint, "--parser-options=sourceType:module", *modules)
        self.check(*eslint, *set(files("*.js")) - set(modules))

    def test_tsc(self):
        self.check("tsc", "--allowJs", "--checkJs", "--noEmit", "--strict", "--target", "es2019", "--typeRoots", "share/none",
                   *files("reader/*.js"))

    def test_flake8(self):
        self.check("flake8", "--max-line-length=130", "tests/on", "tests/run", "tests/services/run", "tests/soak/run",
                   *files("*.py"))

    def test_mandoc(self):
        self.check("mandoc", "-Tlint", "-Wwarning", *files("man"))

    def test_the_manual_has_every_option(self):
        for command in ("memattach", "memreport"):
            page = (TOP / "man" / f"{command}.1").read_text()
            for option in re.findall(r"^ +(?:-., )?--([a-z-]+)", output_of(command, "--help"), re.M):
                self.assertIn(f"Fl -{option}", page)
