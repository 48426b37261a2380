#include "base/cancel.h"

#include <poll.h>

__thread int cancel_fd = -1;

int cancel_check(struct error *err)
{
	if (cancel_fd >= 0 && poll(&(struct pollfd){ cancel_fd }, 1, 0) > 0)
		return error_set(err, ECANCELED, "it was cancelled");
	return 0;
}
