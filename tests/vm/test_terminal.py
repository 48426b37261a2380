"""vmctl exec -it, as seen from the user's terminal."""

import signal
import termios

import pytest

pytestmark = pytest.mark.weight(0.3)


def started(vm, script):
    terminal = vm.terminal("sh", "-c", f"echo ready; {script}")
    terminal.expect("ready\r\n")
    return terminal


def test_the_command_has_a_controlling_terminal_of_the_same_size(guest):
    terminal = started(guest, "test -t 1 && test -t 2 && tty && stty size </dev/tty")
    terminal.expect(r"/dev/pts/\d+\r\n24 80\r\n")
    assert terminal.wait() == 0


def test_another_user_owns_its_terminal(guest):
    output = guest.sh("stat -c %U $(tty)", flags=("-t", "-u", "app"))
    assert output == "app"


def test_ctrl_c_interrupts_the_command(guest):
    terminal = started(guest, "exec cat")
    terminal.send("line\n")
    terminal.expect("line\r\nline\r\n")
    terminal.send("\x03")
    assert terminal.wait() == 130


def test_ctrl_c_in_a_shell_ends_only_the_foreground_job(guest):
    terminal = guest.terminal("env", "PS1=prompt>", "sh")
    terminal.expect("prompt>")
    terminal.send("tr a-z A-Z\n")
    terminal.expect("A-Z\r\n")
    terminal.send("line\n")
    terminal.expect("LINE")
    terminal.send("\x03")
    terminal.expect("prompt>")
    terminal.send("exit $(($? - 100))\n")
    assert terminal.wait() == 30


def test_ctrl_d_ends_the_input(guest):
    terminal = started(guest, "wc -l")
    terminal.send("one\ntwo\n\x04")
    terminal.expect(r"\n2\r\n")
    assert terminal.wait() == 0


def test_a_resize_reaches_the_command(guest):
    script = "trap 'stty size; exit' WINCH; echo ready; while :; do sleep 0.2; done"
    terminal = guest.terminal("sh", "-c", script)
    terminal.expect("ready")
    terminal.resize(50, 132)
    terminal.expect("50 132")
    assert terminal.wait() == 0


@pytest.mark.parametrize("flags", [(), ("-t",)], ids=["pipes", "terminal"])
def test_a_broken_pipe_ends_its_writer_silently(guest, flags):
    result = guest.exec("sh", "-c", "set -o pipefail; yes | head -1", flags=flags, status=141)
    assert (result.out, result.err) == ("y", "")


def test_the_end_of_a_terminals_output_is_not_lost(guest):
    output = guest.exec("seq", "20000", flags=("-t",)).out
    assert output.split("\r\n") == [str(number) for number in range(1, 20_001)]


@pytest.mark.parametrize("ending", ["exit", "SIGTERM", "SIGHUP", "removal"])
def test_the_terminal_is_restored_on_every_exit(guest, ending):
    vm = guest.fork() if ending == "removal" else guest
    terminal = started(vm, "read line")
    assert not terminal.modes()[3] & (termios.ICANON | termios.ECHO | termios.ISIG)

    if ending == "exit":
        terminal.send("\n")
    elif ending == "removal":
        vm.remove()
    else:
        terminal.process.send_signal(signal.Signals[ending])
    terminal.wait()
    assert terminal.modes() == terminal.initial_modes


def test_the_terminal_is_restored_when_the_command_cannot_start(guest):
    terminal = guest.terminal("no-such-program")
    assert terminal.wait() == 127
    assert terminal.modes() == terminal.initial_modes


@pytest.mark.weight(1)
def test_an_open_terminal_does_not_notice_forks_and_snapshots(guest):
    terminal = started(guest, "stty -echo; echo quiet; exec cat")
    terminal.expect("quiet\r\n")
    for how in ("fork", "restore"):
        guest.clone(how).remove()
        terminal.send(f"{how}\n")
        assert terminal.read(len(how) + 2) == f"{how}\r\n".encode()
    terminal.send("\x04")
    assert terminal.wait() == 0
