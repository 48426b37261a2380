#include "daemon/host/privileges.h"

#include <sys/capability.h>

#include "base/util.h"

static const cap_value_t kept[] = {
	/* Root's files of any owner, the socket's group, and leases. */
	CAP_CHOWN,
	CAP_DAC_OVERRIDE,
	CAP_DAC_READ_SEARCH,
	CAP_FOWNER,
	CAP_LEASE,
	/* Acting as a client, and the jail. */
	CAP_SETGID,
	CAP_SETUID,
	CAP_SYS_ADMIN,
	CAP_SYS_CHROOT,
	/* Ending a VMM, which is another user's, and reading its page map. */
	CAP_KILL,
	CAP_SYS_PTRACE,
	/* Networks, published ports, and iptables-legacy. */
	CAP_NET_ADMIN,
	CAP_NET_BIND_SERVICE,
	CAP_NET_RAW,
	/* A file system's reserve, and any number of descriptors in flight. */
	CAP_SYS_RESOURCE,
};

static bool is_kept(cap_value_t capability)
{
	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		if (kept[i] == capability)
			return true;
	return false;
}

int privileges_drop(struct error *err)
{
	cap_t held = cap_get_proc();
	if (!held)
		return error_errno(err, "reading its capabilities");

	for (cap_value_t capability = 0; capability < cap_max_bits(); capability++) {
		if (is_kept(capability))
			continue;
		cap_drop_bound(capability); /* Only root may, and only root needs to. */
		for (cap_flag_t set = CAP_EFFECTIVE; set <= CAP_INHERITABLE; set++)
			cap_set_flag(held, set, 1, &capability, CAP_CLEAR);
	}
	int result = cap_set_proc(held) < 0 ? error_errno(err, "dropping capabilities") : 0;
	cap_free(held);
	return result;
}
