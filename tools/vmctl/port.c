/* vmctl port and vmctl port-forward */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>

#include "attach.h"
#include "base/address.h"
#include "base/util.h"
#include "command.h"

static int number_of(const json_t *port, const char *field)
{
	return (int)json_integer_value(json_object_get(port, field));
}

static bool is_asked_for(const json_t *port, const struct port *asked, const char *text)
{
	return !text || (number_of(port, "guest") == asked->guest &&
			 (!strchr(text, '/') ||
			  !strcmp(json_text(port, "protocol"), protocol_name(asked->protocol))));
}

static int port(char **operands)
{
	const char *text = operands[1];
	struct port asked = { 0 };
	struct error err;
	if (text && (strchr(text, ':') || port_parse(text, &asked, &err) < 0))
		return fail("\"%s\" is not a port of the guest: write it like 80 or 53/udp", text);

	auto_outcome struct outcome outcome = { 0 };
	if (client_call_vm("vm.inspect", operands[0], NULL, &outcome) < 0)
		return FAILED;
	auto_json json_t *vm = outcome_json(&outcome);
	auto_json json_t *shown = allocated(json_array());
	size_t i;
	json_t *each;
	json_array_foreach (json_object_get(vm, "ports"), i, each)
		if (is_asked_for(each, &asked, text))
			json_array_append(shown, each);
	if (text && json_array_size(shown) == 0)
		return fail("%s does not publish port %s: `vmctl port-forward` reaches any port",
			    operands[0], text);

	if (globals.json)
		print_json(shown);
	for (i = 0; !globals.json && (each = json_array_get(shown, i)); i++) {
		if (!text)
			printf("%d/%s -> ", number_of(each, "guest"), json_text(each, "protocol"));
		printf("%s:%d\n", json_text(each, "ip"), number_of(each, "host"));
	}
	return 0;
}

/* In a process of its own, whose standard streams are the connection. */
static int forward_one(const char *id, uint16_t guest_port, int client, pid_t parent)
{
	client_close();
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
	    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    dup2(client, STDIN_FILENO) < 0 || dup2(client, STDOUT_FILENO) < 0)
		return fail("taking a connection: %s", strerror(errno));

	auto_outcome struct outcome outcome = { 0 };
	json_t *params = allocated(json_pack("{si}", "port", guest_port));
	if (client_call_vm("vm.connect", id, params, &outcome) < 0)
		return FAILED;
	return attach_until_end(&outcome, &(struct streams){ .input = true });
}

static int listen_at(struct port *port)
{
	struct sockaddr_in address = { AF_INET, htons(port->host), { htonl(port->address) } };
	socklen_t size = sizeof(address);

	auto_fd int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, (void *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (void *)&address, &size) < 0)
		return fail("cannot listen on %s:%u: %s", address_text(port->address).text,
			    port->host, strerror(errno));
	port->host = ntohs(address.sin_port);
	return take_fd(&fd);
}

static int port_forward(char **operands)
{
	struct port port;
	struct error err;
	if (port_parse(operands[1], &port, &err) < 0 || port.protocol != IPPROTO_TCP)
		return fail("cannot forward \"%s\": write [IP:]HOST:GUEST, as in 8080:80, for TCP",
			    operands[1]);

	auto_outcome struct outcome outcome = { 0 };
	if (client_call_vm("vm.inspect", operands[0], NULL, &outcome) < 0)
		return FAILED;
	auto_fd int listener = listen_at(&port);
	if (listener < 0)
		return FAILED;
	printf("%s:%u\n", address_text(port.address).text, port.host);
	(void)fflush(stdout);

	(void)signal(SIGCHLD, SIG_IGN);
	for (pid_t self = getpid();;) {
		auto_fd int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (client < 0 && errno != ECONNABORTED && errno != EINTR)
			return fail("accepting a connection: %s", strerror(errno));

		pid_t pid = client < 0 ? 1 : fork();
		if (pid < 0)
			report("dropping a connection: %s", strerror(errno));
		if (pid == 0) {
			close(listener);
			_exit(forward_one(vmfork_result_string(outcome.result, "id"), port.guest,
					  client, self));
		}
	}
}

const struct command command_port = {
	.name = "port",
	.operands = "VM [GUEST[/udp]]",
	.summary = "Show where on the host a VM's ports are published",
	.min_operands = 1,
	.max_operands = 2,
	.run = port,
};

const struct command command_port_forward = {
	.name = "port-forward",
	.operands = "VM [IP:]HOST:GUEST",
	.summary = "Forward a TCP port to the guest's loopback, until interrupted",
	.min_operands = 2,
	.max_operands = 2,
	.run = port_forward,
};
