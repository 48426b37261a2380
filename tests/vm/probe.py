"""The probe guest, whose commands guest/probe/README.md lists."""

from clients import Connection
from harness import EMULATED, Vm, program, wait_for


def probe_options(memory="64M"):
    return ("--no-agent", "--kernel", program("vmfork-probe"), "-m", memory)


def start_probe(store, *arguments, memory="64M"):
    """Returns once the guest answers."""
    probe = store.run(*probe_options(memory), *arguments, kind=Probe)
    probe.tell("ping")
    return probe


def start_load(probe, mebibytes=32, exact=False):
    """The load is smaller on an emulated host, which takes a second to fault in 30 MiB."""
    divisor = 8 if EMULATED else 1
    probe.tell(f"fill {mebibytes if exact else mebibytes // divisor} 1")
    probe.tell(f"load {64 // divisor} 2")


def assert_load_is_intact(probe):
    """Also waits for more writes, which need the timer, so that the next clone has dirty pages."""
    written = probe.number("written")
    wait_for(lambda: probe.number("written") > written + 50, "the load to go on")
    probe.tell("verify")


class Probe(Vm):
    def ask(self, command):
        """On a new console each time, since a rollback or a restart ends the old one."""
        with Connection(self.store.socket) as connection:
            console = connection.open("vm.console", vm=self.id)
            console.send(f"{command}\n")
            # Whatever precedes an answer is the guest's greeting, or the end of it.
            return console.expect(r"(ok|\d+|error: [^\r\n]*)\r?\n")[1].decode()

    def tell(self, command):
        answer = self.ask(command)
        assert answer == "ok", f"{self} answered {command!r} with {answer!r}"

    def number(self, command):
        return int(self.ask(command))

    def count(self):
        return self.number("count")
