#include "net/nft_watch.h"

#include <netinet/in.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include <linux/filter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/thread.h"
#include "base/util.h"
#include "net/netns.h"

/*
 * An overflow counts as a change. So the queue has room for the largest table of another store,
 * or two daemons could answer each other's repairs for ever. This is a limit, not an allocation.
 */
#define QUEUE_BYTES (64 << 20)
/* Between repairs, in case another program undoes each at once. */
#define PAUSE_US 50000

struct nft_watch {
	int socket;
	const char *table;
	int (*repair)(bool is_retry);
	union {
		struct nlmsghdr first;
		char bytes[32 * KIB];
	} received;
};

/* Tables, chains, rules, sets, elements and objects all name their table in this attribute. */
static bool is_about(struct nlmsghdr *message, const char *table)
{
	struct nlattr *name = nlmsg_find_attr(message, sizeof(struct nfgenmsg), NFTA_TABLE_NAME);
	int type = NFNL_MSG_TYPE(message->nlmsg_type);

	if (table)
		return name && nla_strcmp(name, table) == 0;
	return name && type <= NFT_MSG_DELRULE &&
	       !starts_with(nla_get_string(name), NFT_TABLE_PREFIX);
}

/* Returns once a transaction that touched the table has ended, or notifications were lost. */
static void await_change(struct nft_watch *watch)
{
	for (bool touched = false;;) {
		int size = (int)TEMP_FAILURE_RETRY(
			recv(watch->socket, &watch->received, sizeof(watch->received), 0));
		if (size < 0)
			return;

		for (struct nlmsghdr *message = &watch->received.first; nlmsg_ok(message, size);
		     message = nlmsg_next(message, &size)) {
			if (NFNL_MSG_TYPE(message->nlmsg_type) != NFT_MSG_NEWGEN)
				touched = touched || is_about(message, watch->table);
			else if (touched)
				return;
		}
	}
}

/* One repair covers every change that came before it. */
static void discard_queue(const struct nft_watch *watch)
{
	while (recv(watch->socket, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		continue;
}

static void *run(void *argument)
{
	for (struct nft_watch *watch = argument;;) {
		await_change(watch);
		discard_queue(watch);
		for (bool is_retry = false; watch->repair(is_retry) < 0; is_retry = true) {
			sleep(1);
			discard_queue(watch);
		}
		usleep(PAUSE_US);
	}
	return NULL;
}

/* The messages in a datagram are all of one transaction, so the first tells whose they are. */
static int ignore_port(int fd, uint32_t port)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_pid)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(port), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
	};
	struct sock_fprog program = { ARRAY_SIZE(code), code };
	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

int nft_watch_start(const char *table, uint32_t own_port, int (*repair)(bool is_retry),
		    struct error *err)
{
	struct sockaddr_nl address = { AF_NETLINK, .nl_groups = 1U << (NFNLGRP_NFTABLES - 1) };
	auto_free struct nft_watch *watch = malloc(sizeof(*watch));
	auto_fd int fd = netns_socket(netns_hub(), AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
	if (!watch || fd < 0 || ignore_port(fd, own_port) < 0 ||
	    bind(fd, (void *)&address, sizeof(address)) < 0)
		return error_errno(err, "watching nftables");

	/* Only the host's real root may force the size. */
	int size = QUEUE_BYTES;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) < 0)
		setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));

	watch->socket = fd;
	watch->table = table;
	watch->repair = repair;
	if (thread_start(run, watch, err) < 0)
		return error_result(err);
	watch = NULL;
	take_fd(&fd);
	return 0;
}
