/* The verbs that call a process's supervisor. They run as root. */
#include <signal.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/io.h"
#include "helper.h"

#define ANSWER_NS (10 * NS_PER_S)

unsigned supervisor_address(struct sockaddr_un *address, uint64_t pid)
{
	*address = (struct sockaddr_un){ AF_UNIX };
	int length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
			      SUPERVISOR_PREFIX "%ju", (uintmax_t)pid);
	return (unsigned)offsetof(struct sockaddr_un, sun_path) + 1 + (unsigned)length;
}

/* Returns the connection, with *answer filled; or -1. */
static int try_call(uint64_t pid, char call, struct frame *answer)
{
	struct sockaddr_un address;
	struct error ignored;
	socklen_t size = supervisor_address(&address, pid);
	auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (connect(fd, (void *)&address, size) < 0 || write(fd, &call, 1) != 1 ||
	    frame_receive(fd, answer, HELPER_MAX_FRAME, now_ns() + ANSWER_NS, &ignored) < 0)
		return -1;
	return take_fd(&fd);
}

static int call_supervisor(const struct frame *request, char call, struct frame *answer)
{
	int fd = try_call(number_of(request, "pid"), call, answer);
	if (fd < 0)
		refuse(ENOENT, "no such process: %s; it may have ended",
		       request_text(request, "pid"));
	return fd;
}

void verb_follow(const struct frame *request)
{
	auto_frame struct frame frame = { 0 };
	struct error ignored;
	int fd = call_supervisor(request, CALL_FOLLOW, &frame);

	do
		give(frame.type, frame.payload, frame.size);
	while (frame.type != HELPER_EXIT &&
	       frame_receive(fd, &frame, HELPER_MAX_FRAME, NO_DEADLINE, &ignored) == 0);
}

void verb_tell(const struct frame *request)
{
	auto_frame struct frame answer = { 0 };
	struct winsize size = { (uint16_t)number_of(request, "rows"),
				(uint16_t)number_of(request, "cols") };
	int supervisor = call_supervisor(request, CALL_INPUT, &answer), input = -1;
	int number = (int)number_of(request, "signal");

	recv_with_fds(supervisor, &(char){ 0 }, 1, &input, &(size_t){ 1 });
	if (request_flag(request, "input") && input < 0)
		refuse(EINVAL, "the process's stdin is not open");
	if (request_flag(request, "input"))
		take_data(input, "the process's stdin");
	if (size.ws_row && ioctl(input, TIOCSWINSZ, &size) < 0)
		refuse(EINVAL, "the process has no terminal");
	if (request_flag(request, "eof") && request_flag(&answer, "tty"))
		refuse(EINVAL, "a terminal's input cannot be closed: send it Ctrl-D");
	if (request_flag(request, "eof"))
		try_call(number_of(request, "pid"), CALL_EOF, &answer);
	if (number)
		kill(-(pid_t)number_of(request, "pid"), number);
}

/* A supervisor's connections have its name too, but not the flag of a listener. */
void verb_processes(const struct frame *request)
{
	(void)request;
	auto_file FILE *sockets = fopen("/proc/net/unix", "re");
	char line[256];

	while (sockets && fgets(line, sizeof(line), sockets)) {
		struct frame answer = { 0 };
		const char *name = strstr(line, " @" SUPERVISOR_PREFIX);
		auto_fd int fd = name && strstr(line, " 00010000 ")
					 ? try_call(strtoull(strrchr(name, '-') + 1, NULL, 10),
						    CALL_DESCRIBE, &answer)
					 : -1;
		if (fd >= 0)
			give_fields(HELPER_PROCESS, &answer);
	}
}
