#include "net/nft.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <nftables/libnftables.h>
#include <semaphore.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "base/util.h"

#define FIRST_FREE_FD 3

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct nft_ctx *nft_open(int space, uint32_t *port, struct error *err)
{
	/* The library exits if it cannot open this socket. */
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
	if (fd < 0) {
		error_format_errno(err, "reaching nftables");
		return NULL;
	}
	close(fd);

	pthread_mutex_lock(&lock);
	struct nft_ctx *context = nft_ctx_new(NFT_CTX_DEFAULT);
	nft_ctx_buffer_output(context);
	nft_ctx_buffer_error(context);
	pthread_mutex_unlock(&lock);

	/* The library hides its socket, but that has the lowest free number, as the trial's had. */
	struct sockaddr_nl address = { AF_NETLINK };
	auto_fd int wanted =
		netns_socket(space, AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_NETFILTER);
	if (wanted < 0 || dup3(wanted, fd, O_CLOEXEC) < 0 ||
	    bind(fd, (void *)&address, sizeof(address)) < 0 ||
	    getsockname(fd, (void *)&address, &(socklen_t){ sizeof(address) }) < 0) {
		error_format_errno(err, "replacing the socket of libnftables");
		nft_close(context);
		return NULL;
	}
	*port = address.nl_pid;
	/* A transaction is one message. For root, the library lifts the limit on its size. */
	if (netns_is_rootless())
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ INT_MAX }, sizeof(int));
	return context;
}

void nft_close(struct nft_ctx *context)
{
	hold(&lock);
	if (context)
		nft_ctx_free(context);
}

static int run(struct nft_ctx *context, const char *commands, char **output, struct error *err)
{
	pthread_mutex_lock(&lock);
	bool failed = nft_run_cmd_from_buffer(context, commands) != 0;

	/* Reading a buffer also empties it. */
	const char *printed = nft_ctx_get_output_buffer(context);
	const char *complaint = nft_ctx_get_error_buffer(context);
	if (failed && strstr(complaint, strerrordesc_np(EMSGSIZE)))
		error_format(err, EINVAL,
			     "without root, so many rules need a higher net.core.wmem_max");
	else if (failed)
		error_format(err, strstr(complaint, strerrordesc_np(EPERM)) ? EPERM : ENOTSUP,
			     "nftables: %.*s", (int)strcspn(complaint, "\n"), complaint);
	else if (output)
		*output = strdup(printed);
	pthread_mutex_unlock(&lock);
	return failed ? error_result(err) : 0;
}

int nft_run(struct nft_ctx *context, const char *commands, struct error *err)
{
	return run(context, commands, NULL, err);
}

struct job {
	int space;
	const char *commands;
	char **output;
	struct error *err;
	int result;
	sem_t done;
};

/*
 * With a table of descriptors of its own. The socket's last close waits for an RCU grace period, so
 * a duplicate puts that off until the thread exits.
 */
static int run_alone(const struct job *job)
{
	if (close_range(FIRST_FREE_FD, ~0U, CLOSE_RANGE_UNSHARE) < 0)
		return error_errno(job->err, "reaching nftables");
	/* The path leads to the table that the other threads share. */
	int space = job->space;
	if (space != NETNS_HOST &&
	    (space = open(fd_path(space, NULL).text, O_RDONLY | O_CLOEXEC)) < 0)
		return error_errno(job->err, "reaching nftables");
	uint32_t port;
	struct nft_ctx *context = nft_open(space, &port, job->err);
	if (!context)
		return error_result(job->err);

	int result = run(context, job->commands, job->output, job->err);
	int socket = MAX(space + 1, FIRST_FREE_FD);
	dup2(socket, socket + 1);
	nft_close(context);
	return result;
}

static void *work(void *argument)
{
	struct job *job = argument;
	job->result = run_alone(job);
	sem_post(&job->done);
	return NULL;
}

int nft_run_in(int space, const char *commands, char **output, struct error *err)
{
	struct job job = { space, commands, output, err };

	sem_init(&job.done, 0, 0);
	if (thread_start(work, &job, err) < 0)
		return error_result(err);
	TEMP_FAILURE_RETRY(sem_wait(&job.done));
	return job.result;
}

int nft_script_open(struct nft_script *script, struct error *err)
{
	script->text = NULL;
	script->file = open_memstream(&script->text, &script->size);
	return script->file ? 0 : error_errno(err, "writing nftables commands");
}

char *nft_script_close(struct nft_script *script, struct error *err)
{
	bool failed = ferror(script->file);
	if (fclose(script->file) == 0 && !failed && script->text)
		return script->text;
	free(script->text);
	error_format(err, ENOMEM, "writing nftables commands: out of memory");
	return NULL;
}
