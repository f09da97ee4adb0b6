#!/usr/bin/python3
"""Runs modules of CPython's test suite natively and in a sandbox, with the extension modules as plugins.

usage: cpython.py HALITE [MODULE...]

Every test that passes natively must pass in the sandbox, unless its native run used a process, a socket, a signal or
executable memory.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

# `time` is left out because its native run sets the machine's clock, if it may.
MODULES = """
    abc argparse array ast atexit augassign base64 baseexception binascii binop bisect bool buffer bufio builtin bytes
    bz2 calendar call charmapcodec class cmath cmd codeccallbacks codecencodings_cn codecencodings_hk
    codecencodings_iso2022 codecencodings_jp codecencodings_kr codecencodings_tw codecs codeop collections colorsys
    compare complex configparser contains context contextlib copy copyreg coroutines crypt csv ctypes dataclasses
    datetime dbm dbm_dumb decimal decorators defaultdict deque descr dict dictcomps dictviews difflib dis enum
    enumerate errno exception_group exceptions fileinput fileio float fnmatch format fractions frame fstring funcattrs
    functools gc generators genexps getopt gettext glob grammar graphlib gzip hash hashlib heapq hmac html htmlparser
    index int int_literal ipaddress isinstance iter itertools json keyword linecache list listcomps locale long lzma
    marshal math memoryio memoryview mimetypes minidom multibytecodec named_expressions numeric_tower opcodes operator
    optparse ordered_dict patma pickle plistlib pow pprint print property pyexpat queue quopri raise random range re
    reprlib richcmp sax sched scope secrets set shelve shlex slice sort statistics strftime string strptime strtod
    struct structseq subclassinit super symtable syntax textwrap thread threading_local timeit tuple types typing ucn
    unary unicode unicodedata unpack urlparse userdict userlist userstring uuid weakset with xml_etree xml_etree_c
    yield_from zipimport zlib zoneinfo
""".split()

NEEDS = {
    "processes": "subprocess.Popen os.fork os.forkpty os.exec os.posix_spawn os.spawn os.system".split(),
    "sockets": ["socket.__new__"],
    "signals": "os.kill os.killpg signal.pthread_kill signal.alarm signal.setitimer signal.raise_signal".split(),
}


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


class Recorder(unittest.TestResult):
    """Writes each test's outcome, and what it used, as a line of JSON."""

    def __init__(self, output: TextIO) -> None:
        super().__init__()
        self.output = output
        self.used: set[str] = set()
        self.used_by_fixture: set[str] = set()
        self.fixture: type | None = None
        needs = {event: need for need, events in NEEDS.items() for event in events}
        sys.addaudithook(lambda event, _: self.used.add(needs[event]) if event in needs else None)
        for name in ("alarm", "setitimer", "raise_signal"):
            setattr(signal, name, self.audited(name, getattr(signal, name)))

    @staticmethod
    def audited(name: str, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object) -> object:
            sys.audit("signal." + name)
            return function(*arguments)

        return call

    def startTest(self, test: unittest.TestCase) -> None:
        if type(test) is not self.fixture:
            self.fixture, self.used_by_fixture = type(test), set(self.used)
        self.problems = len(self.errors), len(self.failures), len(self.skipped)

    def stopTest(self, test: unittest.TestCase) -> None:
        errors, failures, skipped = self.problems
        problems = self.errors[errors:] + self.failures[failures:] + self.skipped[skipped:]
        record = {"test": test.id(), "problem": problems[0][1] if problems else None}
        print(json.dumps({**record, "needs": sorted(self.used | self.used_by_fixture)}), file=self.output, flush=True)
        self.used.clear()


def run_tests(module: str, results: str, only: str) -> None:
    # This leaves out the tests that the suite itself takes for too slow or too large.
    vars(importlib.import_module("test.support")).update(use_resources=[], verbose=0)
    tests = flatten(unittest.defaultTestLoader.loadTestsFromName(f"test.test_{module}"))
    wanted = json.loads(Path(only).read_text()) if only else None
    with open(results, "w") as output:
        unittest.TestSuite(it for it in tests if wanted is None or it.id() in wanted).run(Recorder(output))


def outcomes(runner: list[str], module: str, only: set[str] | None = None) -> tuple[list[dict[str, Any]], str]:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "runner.py").write_text(Path(__file__).read_text())
        Path(directory, "only.json").write_text(json.dumps(dict.fromkeys(only or [])))
        os.mkdir(f"{directory}/work")
        variables = {"TMPDIR": directory, "HOME": directory, "PYTHONHASHSEED": "0", "LANG": "C.UTF-8"}
        settings = [f"{name}={value}" for name, value in variables.items()]
        if runner:
            grants = ["--dir", directory, "--dir-ro", "/usr", "--dir-ro", "/etc", "--timeout", "20m"]
            start = runner + grants + [f"--env={setting}" for setting in settings]
        else:
            start = ["env", "-i", *settings]
        chosen = "../only.json" if runner else ""
        command = [sys.executable, "-B", "../runner.py", "--child", module, "../results", chosen]
        ended = subprocess.run(start + command, cwd=f"{directory}/work", stdin=subprocess.DEVNULL, capture_output=True)
        results = Path(directory, "results")
        lines = results.read_text().splitlines() if results.exists() else []
        return [json.loads(line) for line in lines], ended.stderr.decode(errors="replace")


def needs_executable_memory(problem: str) -> bool:
    """libffi cannot make a callback without it, and ctypes then says that memory has run out."""
    return "ctypes" in problem and "MemoryError" in problem


def main(halite: str, *modules: str) -> bool:
    runner = [os.path.abspath(halite), "run", "--plugin", sysconfig.get_config_var("DESTSHARED")]
    whole, passed, excused = 0, 0, 0
    for module in modules or MODULES:
        native = [it for it in outcomes([], module)[0] if not it["problem"]]
        expected = {it["test"] for it in native} - {it["test"] for it in native if it["needs"]}
        sandboxed, messages = outcomes(runner, module, expected)
        problems = dict.fromkeys(expected - {it["test"] for it in sandboxed}, "did not run\n" + messages[-1500:])
        problems |= {it["test"]: it["problem"] for it in sandboxed if it["problem"]}
        failed = {test: problem for test, problem in problems.items() if not needs_executable_memory(problem)}
        count = len(expected) - len(problems)
        others = len({it["test"] for it in native}) - count - len(failed)
        print(f"{module}: {count} pass, {len(failed)} fail, {others} need what a sandbox lacks", flush=True)
        for test in sorted(failed)[:3]:
            print(f"  {test}: " + "\n    ".join(failed[test].splitlines()[-8:]), flush=True)
        whole, passed, excused = whole + (count > 0 and not failed), passed + count, excused + others
    print(f"{whole} of {len(modules or MODULES)} modules pass: {passed} tests, and {excused} left out")
    return whole != len(modules or MODULES)


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        run_tests(*sys.argv[2:])
    else:
        sys.exit(main(*sys.argv[1:]))
