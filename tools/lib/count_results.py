"""Reads the JUnit report that is named: prints how many tests passed, then a line per failure."""

import sys
from xml.etree import ElementTree

passed = 0
failures = []
for case in ElementTree.parse(sys.argv[1]).iter("testcase"):
    problems = [child for child in case if child.tag in ("failure", "error")]
    if problems:
        lines = (problems[0].text or "").splitlines()
        places = [line.partition(": in ")[0] for line in lines if ": in " in line]
        message = " ".join(problems[0].get("message", "").split())
        failures.append(f"{case.get('name')} ({' '.join(places[:3])}): {message[:400]}")
    elif case.find("skipped") is None:
        passed += 1
print(passed, *failures, sep="\n")
