"""The lint of calls, on small modules that are compiled here."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools/lib"))
import check_calls


def problems_of(sources):
    with tempfile.TemporaryDirectory() as scratch:
        objects = {Path(name): Path(scratch, f"{i}.o") for i, name in enumerate(sources)}
        for text, output in zip(sources.values(), objects.values(), strict=True):
            subprocess.run(["cc", "-xc", "-c", "-o", output, "-"], input=text.encode(), check=True)
        calls = check_calls.read_calls(objects)
    return [text for _, text in (*check_calls.wrong_calls(calls), *check_calls.rings(calls))]


def calling(name, callee):
    return f"void {callee}(void); void {name}(void) {{ {callee}(); }}"


class CheckCalls(unittest.TestCase):
    def test_a_ring_through_a_table_is_printed_as_a_chain(self):
        sources = {
            "src/vmm/a.c": calling("a", "b"),
            "src/vmm/b.c": calling("b", "c"),
            "src/vmm/c.c": "void a(void); void (*table[])(void) = { a }; void c(void) {}",
        }
        chain = "src/vmm/a.c\n  -> src/vmm/b.c (b)\n  -> src/vmm/c.c (c)\n  -> src/vmm/a.c (a)"
        self.assertEqual(problems_of(sources), [f"a ring of calls: {chain}"])

    def test_a_name_that_two_programs_define_makes_no_ring(self):
        sources = {
            "src/base/log.c": "void say(void) {}",
            "guest/agent/log.c": calling("say", "save"),
            "src/base/file.c": calling("save", "say"),
        }
        self.assertEqual(problems_of(sources), [])

    def test_a_layer_may_call_only_those_before_it(self):
        sources = {
            "src/daemon/host/a.c": "void a(void) {}",
            "src/daemon/ops/b.c": calling("b", "a"),
            "src/daemon/vm/c.c": calling("c", "b"),
        }
        self.assertEqual(
            problems_of(sources), ["src/daemon/vm/c.c may not call src/daemon/ops/b.c (b)"]
        )

    def test_a_layer_may_include_only_those_before_it(self):
        low, high = Path("src/sandbox/util/a.h"), Path("src/sandbox/http/b.h")
        stray = Path("src/sandbox/c.h")
        problems = check_calls.wrong_includes({low: [high], high: [low], stray: []})
        self.assertEqual([files for files, _ in problems], [[low, high], [stray]])


if __name__ == "__main__":
    unittest.main()
