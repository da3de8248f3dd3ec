"""The tarball builds, installs and passes its tests, and the quickstart finds its leak."""
import os

import harness
from harness import output_of


class Distribution(harness.Test):
    def test_distcheck_and_that_no_file_is_left_out(self):
        output_of("make", "-C", harness.BUILD, f"-j{os.cpu_count()}", "distcheck", "SUITES=units library report", timeout=900)
        (tarball,) = harness.BUILD.glob("memattach-*.tar.gz")
        packed = {name.partition("/")[2] for name in output_of("tar", "tf", tarball).splitlines()}
        tracked = output_of("git", "-C", harness.TOP, "ls-files").splitlines()
        self.assertEqual([name for name in tracked if name not in packed and not name.startswith((".git", ".ci"))], [])

    def test_quickstart(self):
        # It finds the build under test, which saves compiling everything once more.
        for name in ("quickstart", "configure"):
            (self.folder / name).symlink_to(harness.TOP / name)
        (self.folder / "build").symlink_to(harness.BUILD)
        self.assertRegex(output_of(self.folder / "quickstart", timeout=600), r"at open_session +\S*leaky.c:\d+")
