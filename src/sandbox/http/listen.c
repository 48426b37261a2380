/* The socket on which the service listens. */
#include <fcntl.h>
#include <libgen.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "sandbox/http/server.h"

#define ACTIVATED_SOCKET 3

static int take_activated(struct bytes *bound, struct error *err)
{
	const char *pid = getenv("LISTEN_PID");
	if (!pid || strtol(pid, NULL, 10) != getpid() ||
	    fcntl(ACTIVATED_SOCKET, F_SETFD, FD_CLOEXEC) < 0)
		return error_set(err, EINVAL, "give --listen HOST:PORT or --listen PATH");
	bytes_format(bound, "the socket of systemd");
	return ACTIVATED_SOCKET;
}

/* unix_listen() replaces whatever is there, so only a dead socket may be. Tokens guard it. */
static int listen_on_path(const char *path, struct error *err)
{
	auto_free char *parent = allocated(strdup(path));
	auto_free char *name = allocated(strdup(path));
	auto_fd int dir = open(dirname(parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_fd int live = unix_connect(dir, basename(name), SOCK_STREAM | SOCK_NONBLOCK);
	struct stat status;

	if (live >= 0 || (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode)))
		return error_set(err, EADDRINUSE, "cannot listen on %s: it is in use", path);
	auto_fd int listener = dir < 0 ? -1 : unix_listen(dir, basename(name), SOCK_STREAM);
	if (listener < 0 || chmod(path, 0666) < 0)
		return error_errno(err, "cannot listen on %s", path);
	return take_fd(&listener);
}

static int bind_to(struct addrinfo *found, char port[static NI_MAXSERV])
{
	auto_fd int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, found->ai_addr, &found->ai_addrlen) < 0)
		return -1;
	getnameinfo(found->ai_addr, found->ai_addrlen, NULL, 0, port, NI_MAXSERV, NI_NUMERICSERV);
	return take_fd(&fd);
}

static int listen_on_port(const char *address, struct bytes *bound, struct error *err)
{
	const char *colon = strrchr(address, ':'), *digits = colon + 1;
	size_t length = (size_t)(colon - address);
	size_t brackets = length > 1 && address[0] == '[' && colon[-1] == ']';
	auto_free char *host = allocated(strndup(address + brackets, length - 2 * brackets));
	if (!digits[0] || digits[strspn(digits, "0123456789")] ||
	    strtoul(digits, NULL, 10) > UINT16_MAX)
		return error_set(err, EINVAL, "cannot listen on %s: a port is from 0 to 65535",
				 address);

	struct addrinfo hints = { .ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM }, *found;
	int status = getaddrinfo(host[0] ? host : NULL, digits, &hints, &found);
	if (status != 0)
		return error_set(err, EINVAL, "cannot listen on %s: %s", address,
				 gai_strerror(status));

	char port[NI_MAXSERV] = "";
	int listener = bind_to(found, port);
	if (listener < 0)
		listener = error_errno(err, "cannot listen on %s", address);
	freeaddrinfo(found);
	bytes_format(bound, "%.*s:%s", (int)length, address, port);
	return listener;
}

int listen_on(const char *address, struct bytes *bound, struct error *err)
{
	if (!address)
		return take_activated(bound, err);
	if (!strchr(address, '/') && strchr(address, ':'))
		return listen_on_port(address, bound, err);
	if (!address[strspn(address, "0123456789")])
		return error_set(err, EINVAL, "--listen needs a host too, as in 127.0.0.1:%s",
				 address);
	bytes_format(bound, "%s", address);
	return listen_on_path(address, err);
}
