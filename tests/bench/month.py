#!/usr/bin/env python3
"""How large a watch's folder is after a simulated month, and how long memreport takes for windows of it.

usage: month.py [KEEP...]

month_of_service.c describes the service. It and memreport must be in the PATH.
"""
import os
import subprocess
import sys
import tempfile
import time

WINDOWS = ([], ["--from", "-5m"], ["--from", "-2h"], ["--from", "-24h"], ["--from", "-168h"],
           ["--from", "-480h", "--to", "-408h"], ["--from", "-700h", "--to", "-699h"])


def time_report(folder, window):
    start = time.monotonic()
    with subprocess.Popen(["memreport", folder, *window], stdout=subprocess.PIPE, text=True) as child:
        text = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("memreport failed")
    print(f"  {' '.join(window) or 'the month':28} {time.monotonic() - start:5.2f} s, "
          f"{usage.ru_utime + usage.ru_stime:5.2f} s of processor time, "
          f"{usage.ru_maxrss / 1024:4.0f} MiB{', names the leak' * ('remember_session' in text)}")


for keep in sys.argv[1:] or ("1G", "4M"):
    with tempfile.TemporaryDirectory() as traces:
        print(f"--keep {keep}", flush=True)
        subprocess.run(["month_of_service", traces, keep], check=True)
        for each in WINDOWS:
            time_report(traces, each)
