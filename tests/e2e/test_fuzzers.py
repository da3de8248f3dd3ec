"""A short seeded run of each fuzz target. HACKING.md says how to run them for longer."""
import harness


class Fuzzers(harness.Test):
    def check(self, target):
        harness.need("clang", *["gdb"] * (target == "scripts"))
        # Each run of these is a whole snapshot, or a long trace.
        is_slow = target in ("core", "heap", "holders", "index", "jemalloc", "scripts")
        limits = ["-runs=10000", *["-max_total_time=5"] * is_slow]
        done = harness.run(harness.TESTS / "fuzz/run", harness.BUILD, target, "-seed=1", *limits, timeout=600)
        self.assertEqual(done.returncode, 0, done.stderr[-4000:])
        self.assertRegex(done.stderr, r"Done \d+ runs")


for source in harness.TESTS.glob("fuzz/*.c"):
    setattr(Fuzzers, f"test_{source.stem}", lambda self, target=source.stem: self.check(target))
