"""Each cmocka program in tests/unit counts as one test."""
import harness


class Units(harness.Test):
    def check(self, name):
        if not (harness.BUILD / name).exists():
            self.skipTest("not built: install libcmocka-dev, and run make check-programs")
        self.assertIn("[       OK ]", harness.output_of(harness.BUILD / name))


for source in harness.TESTS.glob("unit/test_*.c"):
    setattr(Units, source.stem, lambda self, name=source.stem: self.check(name))
