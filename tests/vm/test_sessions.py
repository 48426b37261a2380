"""vmctl exec --session and vmctl attach."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import KIB, LONG, MIB, WAYS_TO_CLONE

pytestmark = pytest.mark.weight(0.5)

DETACH_KEY = "\x1d"


@pytest.fixture
def vm(guest):
    """A VM that has no sessions."""
    return guest.fork()


def start(vm, name, *command, flags=("-i",)):
    vm.detach(*command, flags=("--session", name, *flags))


def attach(vm, name, text="", *flags, **options):
    return vm.do("attach", name, *flags, stdin=text.encode(), **options)


@pytest.mark.parametrize("how", WAYS_TO_CLONE)
def test_a_session_goes_on_in_a_clone(vm, how):
    start(vm, "sh", "sh")
    attach(vm, "sh", "x=before\n")
    clone = vm.clone(how)
    assert attach(clone, "sh", "echo $x; x=clone\n").out == "before"
    assert attach(clone, "sh", "echo $x\n").out == "clone"
    if clone is not vm:
        assert attach(vm, "sh", "echo $x\n").out == "before"


def test_a_fork_leaves_the_parents_client_attached(vm):
    client = vm.store.spawn("exec", "--session", "sh", "-i", vm, "sh")
    client.send("x=1; echo ready\n")
    client.expect("ready\n")
    assert attach(vm.fork(), "sh", "x=$((x + 1)); echo $x\n").out == "2"
    client.send("echo $x\n")
    assert client.finish() == b"1\n"
    assert attach(vm, "sh", "exit 3\n", status=3).out == ""


@pytest.mark.parametrize("flags", [("-i",), ("-t",)], ids=["pipe", "terminal"])
def test_piped_input_gets_its_whole_answer(vm, flags):
    start(vm, "sh", "sh", flags=flags)
    answer = attach(vm, "sh", "sleep 1; seq 20000\n").out
    assert re.findall(r"^(\d+)\r?$", answer, re.MULTILINE) == [str(n + 1) for n in range(20000)]
    for number in range(10):
        assert f"<{number}>" in attach(vm, "sh", f"echo '<'{number}'>'\n").out


def test_a_background_job_does_not_keep_the_client(vm):
    start(vm, "sh", "sh")
    assert attach(vm, "sh", "sleep 1000 & echo started\n").out == "started"


def test_large_input_is_consumed_before_detaching_and_eof_is_passed_on_request(vm):
    start(vm, "count", "wc", "-c")
    assert attach(vm, "count", "x" * MIB).out == ""
    assert attach(vm, "count", "xyz", "--eof").out == str(MIB + 3)


def test_a_terminal_takes_input_again_after_eof(vm):
    start(vm, "cats", "sh", "-c", "cat; echo next; tr a-z A-Z", flags=("-t",))
    assert "next" in attach(vm, "cats", "one\n", "--eof").out
    assert "TWO" in attach(vm, "cats", "two\n").out


def test_an_ended_session_gives_its_output_and_status_once(vm):
    start(vm, "job", "sh", "-c", "echo $$ >/run/pid; echo out; echo err >&2; exit 7", flags=())
    vm.wait_until("[ -s /run/pid ] && [ ! -e /proc/$(cat /run/pid) ]")
    vm.store.refuses("exec", "--session", "job", vm, "true", saying=["job", "status 7", "attach"])
    result = attach(vm, "job", status=7)
    assert (result.out, result.err) == ("out", "err")
    vm.store.refuses("attach", vm, "job", saying=["no such session: job", "none"])


def test_a_session_without_input_is_followed_to_its_end(vm):
    start(vm, "job", "sh", "-c", "cat; sleep 2; echo done; exit 4", flags=())
    assert attach(vm, "job", status=4).out == "done"
    start(vm, "slow", "sleep", "1000", flags=("--timeout", "1s"))
    assert "timed out" in attach(vm, "slow", status=124).err


def test_a_detached_session_keeps_the_end_of_its_output(vm):
    start(vm, "loud", "sh", "-c", "seq 400000; touch /run/done; cat")
    vm.wait_until("[ -e /run/done ]")
    result = attach(vm, "loud")
    whole = "".join(f"{n + 1}\n" for n in range(400000)).encode()
    assert whole.endswith(result.stdout)
    assert MIB - 128 * KIB < len(result.stdout) < MIB + 128 * KIB
    assert f"{len(whole) - len(result.stdout)} bytes" in result.err
    again = attach(vm, "loud", "more\n")
    assert (again.out, again.err) == ("more", "")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_killing_the_client_only_detaches(vm, number):
    client = vm.store.spawn("exec", "--session", "cat", "-i", vm, "cat")
    client.send("one\n")
    client.expect("one\n")
    client.process.send_signal(number)
    assert client.wait() in (-number, 128 + number)
    assert attach(vm, "cat", "two\n").out == "two"


def test_a_second_client_takes_over_and_a_signal_ends_the_session(vm):
    start(vm, "cat", "cat")
    first = vm.store.spawn("attach", vm, "cat")
    first.send("one\n")
    first.expect("one\n")
    assert attach(vm, "cat", "two\n").out == "two"
    assert first.wait() == 125
    attach(vm, "cat", "", "--signal", "KILL", status=137)
    start(vm, "cat", "cat")


@pytest.mark.parametrize("flags", [("-i",), ("-t",)], ids=["pipe", "terminal"])
def test_the_key_detaches_and_restores_the_terminal(vm, flags):
    start(vm, "sh", "sh", "-c", "echo ready; exec sh", flags=flags)
    terminal = vm.store.spawn_on_terminal("attach", vm, "sh")
    terminal.expect("ready")
    terminal.send("x=$((6 * 7)); echo $x\n")
    terminal.expect("42")
    terminal.send(DETACH_KEY)
    assert terminal.wait() == 0
    assert terminal.modes() == terminal.initial_modes
    assert "43" in attach(vm, "sh", "echo $((x + 1))\n").out


def test_the_window_follows_the_client(vm):
    script = "trap 'stty size' WINCH; touch /run/set; while :; do sleep 0.1; done"
    start(vm, "size", "sh", "-c", script, flags=("-t",))
    vm.wait_until("[ -e /run/set ]")
    stream = vm.store.connect().open("vm.attach", vm=vm.id, session="size", rows=50, cols=132)
    stream.expect("50 132")
    terminal = vm.store.spawn_on_terminal("attach", vm, "size")
    terminal.expect("24 80")
    terminal.resize(30, 100)
    terminal.expect("30 100")


def test_bad_names_are_refused(vm):
    refuses = vm.store.refuses
    start(vm, "one", "cat")
    start(vm, "two", "cat")
    refuses("exec", "--session", "one", vm, "true", saying=["one", "taken"])
    refuses("exec", "--session", "a b", vm, "true", saying=["a b", "valid name"])
    assert refuses("attach", vm, "three", saying=["three", "one, two"]).returncode == 125
    refuses("attach", "--signal", "NOISE", vm, "one", saying=["NOISE"])
    vm.exec("missing", flags=("--session", "three"), status=127)
    start(vm, "three", "cat")


def test_sessions_are_limited_and_do_not_hold_up_a_shutdown(vm):
    call = vm.store.call
    for number in range(64):
        call("vm.exec", vm=vm.id, session=f"s{number}", command=["cat"], stdin=True, detach=True)
    vm.store.refuses("exec", "--session", "more", vm, "true", saying=["64 sessions"])
    assert vm.sh("echo plain") == "plain"
    assert vm.do("stop").err == ""


def example_from_the_manual(containing):
    manual = (Path(__file__).parents[2] / "docs/guest.md").read_text()
    (found,) = [block for block in manual.split("```")[1::2] if containing in block]
    return found.partition("\n")[2]


@pytest.mark.weight(15)
def test_a_warm_python_forks_into_children_that_compute_on_their_own(store, debian):
    count = 20 if LONG else 5
    parent = store.boot(debian, memory="256M")
    start(parent, "py", "python3", "-i")
    attach(parent, "py", example_from_the_manual("random.seed()") + "data = list(range(100000))\n")
    draw = "print(random.random())\n"
    assert attach(parent.fork(), "py", draw).out == attach(parent, "py", draw).out

    script = example_from_the_manual("10-reseed").encode()
    hook = "/etc/vmfork/on-fork.d/reseed"
    parent.sh(f"mkdir -p $(dirname {hook}); cat >{hook}; chmod +x {hook}", stdin=script)
    children = parent.fork_many(count)

    def compute(number, child):
        attach(child, "py", f"data = [n * {number} for n in data]\n")
        return attach(child, "py", "print(sum(data), random.random())\n").out.split()

    # With all at once, each would take about as long as the deadline on an emulated host.
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(compute, range(count + 1), [parent, *children]))
    assert [int(total) for total, _ in answers] == [
        sum(range(100000)) * n for n in range(count + 1)
    ]
    assert len({float(drawn) for _, drawn in answers}) == count + 1


@pytest.mark.weight(5)
def test_waiting_in_select_or_epoll_counts_as_waiting_for_input(store, debian):
    vm = store.boot(debian, memory="256M")
    for selector in ("Select", "Poll", "Epoll"):
        script = (
            f"import os, selectors, time; s = selectors.{selector}Selector(); s.register(0, 1)\n"
            "while s.select(): text = os.read(0, 99); time.sleep(0.5); os.write(1, text.upper())"
        )
        start(vm, selector, "python3", "-c", script)
        assert attach(vm, selector, "word").out == "WORD"
    start(vm, "readline", "python3", flags=("-t",))
    assert "42" in attach(vm, "readline", "import time; time.sleep(0.5); 6 * 7\n").out
