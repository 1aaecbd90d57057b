"""Runs each contender in a process of its own, and prints a Markdown table of time and peak memory.

A contender is a function that does its imports and other setup, and returns the function to time. Rounds are
interleaved, so that a machine that speeds up or slows down treats all contenders alike.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil

MEMORY_CAP, TIME_CAP = 12e9, 300
ROUNDS, REPEATS, SLOW_SECONDS = 3, 3, 4


def main(jobs):
    """`jobs` maps a job's name to its contenders by name. Arguments pick the jobs whose names hold them."""
    if sys.argv[1:2] == ["--one"]:
        return _measure(jobs[sys.argv[2]][sys.argv[3]])
    print("| Job | Tool | Seconds | Peak MB | Time against the first |\n|---|---|---:|---:|---:|")
    for job, contenders in jobs.items():
        if sys.argv[1:] and not any(word in job for word in sys.argv[1:]):
            continue
        runs = {name: [_spawn(job, name)] for name in contenders}
        for _ in range(ROUNDS - 1):
            for name, found in runs.items():
                if found[0] and found[0][0] < SLOW_SECONDS:
                    found.append(_spawn(job, name))
        best = {name: min(filter(None, found), default=None) for name, found in runs.items()}
        first = next(iter(best.values()))
        for order, (name, found) in enumerate(best.items()):
            ratio = f"{found[0] / first[0]:.2f}" if found and first else ""
            figures = f"{found[0]:.2f} | {found[1]:,.0f} | {ratio}" if found else "failed or over the cap | |"
            print(f"| {'' if order else job} | {name} | {figures} |", flush=True)
    return None


def _spawn(job, name):
    child = psutil.Popen([sys.executable, sys.argv[0], "--one", job, name], stdout=subprocess.PIPE)
    started = time.monotonic()
    while child.poll() is None:
        if child.memory_info().rss > MEMORY_CAP or time.monotonic() - started > TIME_CAP:
            child.kill()
        time.sleep(0.2)
    return json.loads(child.stdout.read().splitlines()[-1]) if child.returncode == 0 else None


def _measure(contender):
    run, seconds, peak = contender(), [], None
    while len(seconds) < REPEATS and sum(seconds) < 2 * SLOW_SECONDS:
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
        peak = peak or _peak_megabytes()  # Of the first run: later ones add what allocators hold back.
    print(json.dumps([min(seconds), peak]))


def _peak_megabytes():
    status = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
