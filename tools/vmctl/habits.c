#include "habits.h"

#include "base/util.h"
#include "output.h"

/* Alternatives have a bar between them. An option's row with no `command` is for any. */
static const struct habit {
	const char *words, *advice, *command;
} options[] = {
	{ "--mount", "write -v HOST:GUEST[:ro], -v NAME:GUEST or --tmpfs GUEST" },
	{ "--volumes-from", "give both VMs the same -v NAME:GUEST" },
	{ "--privileged|--cap-add|--cap-drop|--security-opt|--userns|--cgroupns|--pid|--ipc|--uts|"
	  "--runtime|--isolation",
	  "a VM has a kernel of its own, in which root may do anything; leave it out" },
	{ "--device|--gpus", "a VM gets no device of the host's; --disk adds a copy of a disk" },
	{ "--link|--network-alias|--ip|--ip6|--mac-address",
	  "VMs reach one another by name in a stack: see `vmctl help compose`" },
	{ "--expose", "-p GUEST publishes a port" },
	{ "--shm-size", "write --tmpfs /dev/shm:size=SIZE" },
	{ "--platform", "a VM has the host's architecture; leave it out" },
	{ "--memory-swap|--memory-reservation|--pids-limit|--oom-kill-disable|--oom-score-adj",
	  "--memory is a VM's RAM, and --host-memory limits what it takes of the host's" },
	{ "--cpu-shares|--cpu-period|--cpuset-cpus", "--cpus and --cpu-quota limit a VM" },
	{ "--device-read-bps|--device-write-bps|--device-read-iops|--device-write-iops",
	  "--io-bps and --io-iops limit a VM" },
	{ "--log-driver|--log-opt", "`vmctl logs` reads the one log that a VM has" },
	{ "--group-add", "write --user USER:GROUP" },
	{ "--cidfile", "`vmctl run -d` prints the id" },
	{ "--attach|-a|--sig-proxy", "without -d its output is shown, and -i passes input on", "vmctl run" },
	{ "--attach|-a|--interactive|-i", "follow it with `vmctl logs -f`", "vmctl start" },
	{ "--cpus|--memory|-m", "a VM keeps its size; --cpu-quota and --host-memory limit it", "vmctl update" },
	{ "--signal|-s", "`vmctl run --stop-signal` chooses it, and `vmctl kill -s` sends any", "vmctl stop" },
	{ "--volumes|-v", "a volume with no name always goes with its VM", "vmctl rm" },
	{ "--archive|-a", "--chown says who is to own the files", "vmctl cp" },
	{ "--follow-link|-L", "name the link's target", "vmctl cp" },
	{ "--size|-s", "`vmctl stats` shows sizes", "vmctl ps" },
	{ "--change|-c|--message|-m|--author|-a", "the image gets the VM's own settings", "vmctl commit" },
	{ "--format", "--json prints JSON" },
}, commands[] = {
	{ "container", "leave that word out; `container ls` is `vmctl ps`" },
	{ "image", "`vmctl images`, `pull`, `build`, `rmi` and `prune` manage images" },
	{ "create", "`vmctl run -d` makes a VM, and `vmctl stop` keeps it" },
	{ "network", "a stack has its own networks, and --network and --allow say what else is reached" },
	{ "checkpoint", "`vmctl snapshot` and `vmctl hibernate` save a VM" },
	{ "load", "write `vmctl pull docker-archive:FILE`" },
	{ "save|tag|history|search", "skopeo does that, and `vmctl pull -t NAME` names an image" },
	{ "login|logout", "pulls use the logins of skopeo, podman and docker" },
	{ "info|system info", "`vmctl doctor` describes the host" },
	{ "system prune", "write `vmctl prune`" },
	{ "volume prune", "write `vmctl prune --volumes`" },
	{ "volume create", "`vmctl run -v NAME:GUEST` makes a volume" },
	{ "volume inspect|volume list", "`vmctl volume ls --json` describes them" },
	{ "compose watch", "bind mounts are live already" },
	{ "compose create", "`vmctl compose up -d` makes the VMs" },
	{ "compose rm", "`vmctl compose down` removes the VMs" },
	{ "compose scale", "set `scale` in the file, and run `vmctl compose up -d`" },
	{ "compose kill|compose pause|compose unpause|compose top|compose wait|compose stats",
	  "give that command of vmctl's the VMs of `vmctl compose ps -q`" },
};

static const char *find(const struct habit *habits, size_t count, const char *command,
			const char *word)
{
	auto_free char *barred = format_text("|%s|", word);
	for (const struct habit *habit = habits; habit < habits + count; habit++) {
		auto_free char *words = format_text("|%s|", habit->words);
		if (strstr(words, barred) && (!habit->command || !strcmp(habit->command, command)))
			return habit->advice;
	}
	return NULL;
}

const char *advice_for_option(const char *command, const char *option)
{
	return find(options, ARRAY_SIZE(options), command, option);
}

const char *advice_for_command(const char *name)
{
	return find(commands, ARRAY_SIZE(commands), "", name);
}
