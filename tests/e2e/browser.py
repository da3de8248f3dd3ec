"""Tests that open a report's page. What is done with each page is in tests/browser/scenarios.js."""
import json
import subprocess
import unittest

import harness
from harness import TESTS, TOP, output_of


class BrowserTest(harness.Test):
    command = "chromium"

    @classmethod
    def setUpClass(cls):
        harness.need(cls.command, "node")
        if not (TOP / "tests/node_modules/playwright-core").is_dir():
            raise unittest.SkipTest("playwright-core is not installed; run npm ci in tests/")
        cls.browser = subprocess.Popen(["node", TESTS / "browser/scenarios.js", cls.command], text=True,
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        cls.addClassCleanup(cls.browser.communicate)

    def setUp(self):
        super().setUp()
        self.page = self.folder / "report.html"

    def browse(self, scenario, *arguments):
        if not self.page.exists():
            output_of("memreport", "-o", self.page, *arguments)
        print(json.dumps([scenario, *map(str, (self.page, *arguments))]), file=self.browser.stdin, flush=True)
        problems = json.loads(self.browser.stdout.readline() or '["the browser has ended"]')
        self.assertFalse(problems, "\n".join(problems))
