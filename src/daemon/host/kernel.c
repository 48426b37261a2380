#include "daemon/host/kernel.h"

#include <fcntl.h>
#include <mntent.h>
#include <sys/utsname.h>

#include "base/io.h"
#include "base/util.h"

static bool favors_dynmods(void)
{
	char strings[4096];
	struct mntent mount;
	bool found = false;
	FILE *mounts = setmntent("/proc/mounts", "re");

	while (mounts && getmntent_r(mounts, &mount, strings, sizeof(strings)))
		found |= hasmntopt(&mount, "favordynmods") != NULL;
	if (mounts)
		endmntent(mounts);
	return found;
}

struct host_kernel kernel_describe(void)
{
	char nx[16];
	struct utsname name;
	auto_fd int fd = open("/sys/module/kvm/parameters/nx_huge_pages", O_RDONLY | O_CLOEXEC);
	struct host_kernel kernel = {
		.has_nx_worker = pread_text(fd, nx, sizeof(nx)) && !starts_with(nx, "never"),
		.favors_dynmods = favors_dynmods(),
	};

	uname(&name);
	copy_text(kernel.release, name.release);
	return kernel;
}

/*
 * KVM moves a kernel thread into the cgroup of each new VM. Since Linux 6.0 the lock for that takes
 * an RCU grace period. From 6.12.5 the thread is the VMM's own, and needs no moving.
 */
int kernel_check(const struct host_kernel *kernel, struct error *err)
{
	if (strverscmp(kernel->release, "6.0") < 0 || strverscmp(kernel->release, "6.12.5") >= 0 ||
	    !kernel->has_nx_worker || kernel->favors_dynmods)
		return 0;
	return error_set(
		err, ENOTSUP,
		"under Linux %s each new VM waits for the cgroup lock; run `mount -o "
		"remount,favordynmods /sys/fs/cgroup` at every boot, or use Linux 6.12.5. On a "
		"CPU that itlb_multihit does not affect, kvm.nx_huge_pages=never cures it too",
		kernel->release);
}
