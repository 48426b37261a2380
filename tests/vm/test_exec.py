"""vmctl exec without a terminal: streams, status, surroundings and clean-up."""

import random
import signal

import pytest
from harness import LONG, MIB

pytestmark = pytest.mark.weight(0.2)


def test_the_agent_is_urgent_and_its_commands_are_not(guest):
    assert guest.sh("cut -d' ' -f19 /proc/1/stat /proc/self/stat").split() == ["-20", "0"]


def test_stdout_and_stderr_stay_separate(guest):
    result = guest.exec("sh", "-c", "echo out; echo err >&2; printf more")
    assert (result.stdout, result.stderr) == (b"out\nmore", b"err\n")


@pytest.mark.parametrize(
    ("script", "status"), [("exit 1", 1), ("exit 255", 255), ("kill -9 $$", 137), ("kill $$", 143)]
)
def test_the_status_is_the_commands_own_or_128_plus_its_signal(guest, script, status):
    assert guest.exec("sh", "-c", script, status=status).err == ""


@pytest.mark.parametrize(
    ("flags", "command", "status", "culprit"),
    [
        ((), "no-such-program", 127, "no-such-program"),
        ((), "/etc/passwd", 126, "/etc/passwd"),
        (("-u", "nobody-here"), "true", 125, "nobody-here"),
        (("-w", "/no/such/folder"), "true", 125, "/no/such/folder"),
    ],
    ids=["not found", "not executable", "no such user", "no such directory"],
)
def test_a_command_that_cannot_start_says_why(guest, flags, command, status, culprit):
    result = guest.store.refuses("exec", *flags, guest, command, saying=[culprit])
    assert result.returncode == status


def test_arguments_arrive_as_typed(guest):
    words = ["", "two words", "$HOME", "*", "a\nb", "'\"\\", "-d", "--json", "k=v", "%s", "é☃"]
    output = guest.store.vmctl("exec", guest, "printf", r"%s\0", *words).stdout
    assert output.decode().split("\0")[:-1] == words


def test_the_environment_has_defaults_and_the_last_value_wins(guest):
    flags = ("-e", "A=first", "-e", "A=x=y z", "-e", "EMPTY=")
    env = dict(line.split("=", 1) for line in guest.exec("env", flags=flags).out.split("\n"))
    assert (env["A"], env["EMPTY"], env["HOME"]) == ("x=y z", "", "/root")
    assert "/usr/local/bin" in env["PATH"].split(":")
    assert "VMFORK_STORE" not in env


def test_the_working_directory_can_be_chosen(guest):
    assert guest.exec("pwd", flags=("-w", "/home/app")).out == "/home/app"


@pytest.mark.parametrize("user", ["app", "1000"])
def test_a_user_gets_its_groups_and_home(guest, user):
    output = guest.sh("id -u; id -g; id -G; echo $HOME", flags=("-u", user))
    uid, gid, groups, home = output.split("\n")
    assert (uid, gid, set(groups.split()), home) == ("1000", "1000", {"50", "1000"}, "/home/app")


@pytest.mark.parametrize(("user", "ids"), [("app:staff", "1000 50"), ("1234:5678", "1234 5678")])
def test_a_group_can_be_chosen(guest, user, ids):
    assert guest.sh("echo $(id -u) $(id -g)", flags=("-u", user)) == ids


@pytest.mark.parametrize("size", [0, 1, 65536, (32 if LONG else 3) * MIB])
def test_stdin_arrives_whole_and_ends(guest, size):
    data = random.Random(size).randbytes(size)
    assert guest.exec("cat", stdin=data).stdout == data


def test_stdin_is_empty_unless_asked_for(guest):
    assert guest.store.vmctl("exec", guest, "wc", "-c", stdin=b"unwanted").out == "0"


def test_a_command_may_leave_its_input_unread(guest):
    assert guest.exec("head", "-c", "3", stdin=b"x" * MIB).stdout == b"xxx"


@pytest.mark.weight(4)
def test_the_end_of_the_output_is_never_lost(guest):
    expected = "".join(f"{number}\n" for number in range(1, 100_001)).encode()
    for _ in range(100 if LONG else 8):
        assert guest.exec("seq", "100000").stdout == expected


def test_a_command_inherits_no_descriptor_and_no_signal_state(guest):
    # 3 is the directory that ls is reading.
    assert guest.exec("ls", "/proc/self/fd").out.split() == ["0", "1", "2", "3"]
    masks = guest.exec("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").out.split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


@pytest.mark.parametrize("name", ["INT", "TERM"])
def test_signals_to_vmctl_reach_the_command(guest, name):
    client = guest.spawn(
        f"trap 'echo caught; exit 7' {name}; echo ready; while :; do sleep 1; done"
    )
    client.expect("ready\n")
    client.process.send_signal(signal.Signals[f"SIG{name}"])
    assert client.finish(status=7) == b"caught\n"


def test_a_killed_client_leaves_no_process(guest):
    client = guest.spawn("sleep 9999 & a=$!; setsid sleep 9999 & echo $$ $a $!; wait")
    pids = client.expect(r"(\d+) (\d+) (\d+)\n").groups()
    client.process.kill()
    guest.wait_until(" && ".join(f"[ ! -e /proc/{int(pid)} ]" for pid in pids))


def test_a_timeout_ends_the_command_and_its_children(guest):
    script = "sleep 9999 & echo $!; wait"
    result = guest.exec("sh", "-c", script, flags=("--timeout", "5s"), status=None)
    assert result.returncode > 0
    assert "time" in result.err
    guest.wait_until(f"[ ! -e /proc/{int(result.out)} ]")


def test_a_detached_command_outlives_its_client(guest):
    guest.sh("mkfifo /run/question /run/answer")
    guest.detach("sh", "-c", "echo unheard; tr a-z A-Z </run/question >/run/answer")
    assert guest.sh("echo alive >/run/question; cat /run/answer") == "ALIVE"


def test_orphans_are_reaped(guest):
    orphan = int(guest.sh("(sleep 0.1 >/dev/null 2>&1 & echo $!)"))
    guest.wait_until(f"[ ! -e /proc/{orphan} ]")


def test_a_stream_outlives_the_daemon(guest):
    client = guest.spawn("cat")
    client.send("before\n")
    client.expect("before\n")
    guest.store.vmctl("daemon", "stop")
    client.send("after\n")
    assert client.finish() == b"after\n"
    assert guest.sh("echo again") == "again"


def test_removing_the_vm_fails_its_open_exec(guest):
    vm = guest.fork()
    client = vm.spawn("echo ready; sleep 9999")
    client.expect("ready\n")
    vm.remove()
    assert client.wait() == 125


def test_the_socket_reports_the_status_of_a_command_that_cannot_start(guest):
    error = guest.store.connect().error("vm.exec", vm=guest.id, command=["no-such-program"])
    assert (error["code"], error["data"]["exit_status"]) == (9, 127)


def test_a_paused_vm_refuses_exec_until_it_resumes(guest):
    guest.do("pause")
    assert guest.store.refuses("exec", guest, "true", saying=["paused"]).returncode == 125
    guest.do("resume")
    assert guest.sh("echo back") == "back"
