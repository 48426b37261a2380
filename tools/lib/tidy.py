"""Runs clang-tidy on each file that it has not passed before with the same inputs.

Usage, from the top of the checkout: tidy.py BUILD PASSED-DIRECTORY JOBS FILE...

BUILD may be a cross build.
"""

import functools
import hashlib
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

build, passed, jobs, files = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]
# tests/images/build compiles tests/guest, with these.
DEFAULT_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE="]


def read_flags() -> dict[Path, list[str]]:
    """Each source's flags. One that is compiled several ways is checked once, as it is shipped."""
    flags: dict[Path, list[str]] = {}
    commands = json.loads((build / "compile_commands.json").read_text())
    for command in sorted(commands, key=lambda each: "-fsanitize" in each["command"]):
        words = shlex.split(command["command"])
        options = [word for word in words[: words.index("-MD")] if "prefix-map" not in word]
        first = next(index for index, word in enumerate(options) if word.startswith("-"))
        triple = options[first - 1].removesuffix("gcc").rstrip("-")
        target = [f"--target={triple}"] if "-linux-" in triple else []
        flags.setdefault((build / command["file"]).resolve(), options[first:] + target)
    return flags


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=build, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def check(file: str) -> bool:
    source = Path(file).resolve()
    options = flags.get(source, DEFAULT_FLAGS)
    listing = run("clang-19", "-M", "-w", *options, source)
    if listing.returncode:
        print(listing.stdout, end="")
        return False

    inputs = shlex.split(listing.stdout.replace("\\\n", ""))[1:]
    key = [linter, file, *options, *(digest(build / path) for path in inputs)]
    stamp = passed / hashlib.sha256("\n".join(key).encode()).hexdigest()
    if stamp.exists():
        return True

    lenient = "-Wno-unknown-warning-option", "-Qunused-arguments"
    result = run("clang-tidy-19", "--quiet", source, "--", *options, *lenient)
    if result.returncode:
        lines = result.stdout.splitlines(keepends=True)
        print("".join(line for line in lines if not line.endswith(" generated.\n")), end="")
        return False
    stamp.touch()
    return True


flags = read_flags()
version = run("clang-tidy-19", "--version").stdout
linter = version + digest(Path(".clang-tidy")) + digest(Path(__file__))
passed.mkdir(parents=True, exist_ok=True)
with ThreadPoolExecutor(jobs) as pool:
    sys.exit(not all(list(pool.map(check, files))))
