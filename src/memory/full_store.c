#include "memory/full_store.h"

#include <poll.h>
#include <sys/vfs.h>

#include "base/util.h"

#define RETRY_MS 10
/* A file system refuses a write some way short of its last block. */
#define NEARLY_FULL (64 * MIB)
/* Room may come and go between a failure and the look at the store. */
#define PATIENCE_NS NS_PER_S

static int store_file = -1;

void full_store_init(int fd)
{
	store_file = fd;
}

bool full_store_wait(void)
{
	static _Thread_local uint64_t last_failure, give_up_at;
	int failure = errno;
	struct statfs status;
	bool is_worth_it = fstatfs(store_file, &status) == 0;

	if (is_worth_it) {
		uint64_t now = now_ns();
		if (status.f_bavail * (uint64_t)status.f_bsize < NEARLY_FULL ||
		    now > last_failure + PATIENCE_NS)
			give_up_at = now + PATIENCE_NS;
		last_failure = now;
		is_worth_it = now < give_up_at;
	}
	if (is_worth_it)
		poll(NULL, 0, RETRY_MS);
	errno = failure;
	return is_worth_it;
}
