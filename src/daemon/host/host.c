#include "daemon/host/host.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>

#include "arch/host.h"
#include "daemon/host/operation.h"

#define KVM_DEVICE "/dev/kvm"

struct host host;

int host_open_kvm(struct error *err)
{
	/* KVM's dirty log, and the mappings of a layer, go by the host's pages. */
	if (getpagesize() != RAM_PAGE)
		return error_set(
			err, ENOTSUP,
			"this host's pages are of %d KiB, and vmfork needs 4 KiB; boot a kernel "
			"that has those",
			getpagesize() / 1024);

	auto_fd int kvm = open(KVM_DEVICE, O_RDWR | O_CLOEXEC);
	if (kvm < 0 && errno == EACCES)
		return error_set(err, ENOTSUP,
				 "no permission to use " KVM_DEVICE "; join the group kvm, then "
				 "restart the daemon with `vmctl daemon stop`");
	if (kvm < 0)
		return error_set(err, ENOTSUP,
				 "cannot open " KVM_DEVICE ": %s; " HOW_TO_GET_KVM
				 ", or use the emulated host of tools/lab",
				 strerrordesc_np(errno));
	if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return error_set(err, ENOTSUP,
				 KVM_DEVICE " is not a KVM device; in a container, pass it in from "
					    "the host");
	return take_fd(&kvm);
}

int host_check_hardware(struct error *err)
{
	const char *reason = why_no_linux();
	return reason ? error_set(err, ENOTSUP, "%s", reason) : 0;
}

int host_check(const struct spec *spec, struct error *err)
{
	auto_fd int kvm = host_open_kvm(err);
	if (kvm < 0 || ((spec->agent || !spec->own_kernel) && host_check_hardware(err) < 0))
		return error_result(err);

	uint64_t total, available;
	store_space(&host.store, &total, &available);
	if (spec->memory > total)
		return error_set(
			err, EINVAL,
			"%ju MiB of memory cannot fit in the store, which has %ju MiB in all",
			(uintmax_t)(spec->memory / MIB), (uintmax_t)(total / MIB));
	return 0;
}

int host_check_reflink(bool required, struct error *err)
{
	if (host.store.reflink)
		return 0;
	if (required)
		return error_set(err, ENOTSUP, "the store %s has no reflinks; " REFLINK_CURE,
				 host.store.path);
	operation_warn("the store has no reflinks, so disks and own memory are made by a slow, "
		       "sparse copy; " REFLINK_CURE);
	return 0;
}

int host_open_program(const char *name, struct error *err)
{
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "%s/%s", host.program_dir, name);

	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, ENOTSUP, "cannot open %s: %s; build or install vmfork again",
				 path, strerrordesc_np(errno));
	return fd;
}
