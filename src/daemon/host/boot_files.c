#include "daemon/host/boot_files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "arch/host.h"
#include "daemon/host/host.h"
#include "wire/agent_protocol.h"

/*
 * A panic resets the machine at once, and says so by asking for a warm reset. Proactive compaction
 * would wake an idle guest twice a second, and moving pages would stop a clone from sharing them.
 */
#define BASE_CMDLINE                                                                               \
	"console=ttyS0 loglevel=4 panic=-1 reboot=panic_warm "                                     \
	"sysctl.vm.compaction_proactiveness=0" ARCH_CMDLINE

static int open_own(int dir, const char *name, struct error *err)
{
	int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? error_errno(err, "opening its %s", name) : fd;
}

int boot_open_kernel(const struct spec *spec, int dir, struct error *err)
{
	return spec->own_kernel ? open_own(dir, FILE_KERNEL, err)
				: host_open_program(DEFAULT_KERNEL, err);
}

static bool append_file(int archive, int file)
{
	ssize_t copied;
	do
		copied = sendfile(archive, file, NULL, GIB);
	while (copied > 0);
	return copied == 0;
}

static bool pad(int archive)
{
	size_t padding = (size_t)-lseek(archive, 0, SEEK_CUR) % 4;
	return write(archive, "\0\0\0", padding) == (ssize_t)padding;
}

/* In the "newc" format of Documentation/driver-api/early-userspace/buffer-format.rst. */
static bool append_header(int archive, const char *name, unsigned mode, unsigned size)
{
	return dprintf(archive, "070701%08x%08x%08x%08x%08x%08x%08x%032x%08zx%08x%s%c", 1, mode, 0,
		       0, 1, 0, size, 0, strlen(name) + 1, 0, name, '\0') > 0 &&
	       pad(archive);
}

static int append_agent(int archive, struct error *err)
{
	auto_fd int agent = host_open_program(PROGRAM_AGENT, err);
	if (agent < 0)
		return agent;

	struct stat status;
	if (fstat(agent, &status) < 0 ||
	    !append_header(archive, &AGENT_PATH[1], S_IFREG | 0755, (unsigned)status.st_size) ||
	    !append_file(archive, agent) || !pad(archive) ||
	    !append_header(archive, "TRAILER!!!", 0, 0))
		return error_errno(err, "making the initramfs");
	return 0;
}

int boot_make_initramfs(const struct spec *spec, int dir, struct error *err)
{
	auto_fd int archive = memfd_create("initramfs", MFD_CLOEXEC);
	if (archive < 0)
		return error_errno(err, "making the initramfs");
	if (spec->agent && append_agent(archive, err) < 0)
		return error_result(err);

	if (spec->own_initrd) {
		auto_fd int initrd = open_own(dir, FILE_INITRD, err);
		if (initrd < 0)
			return initrd;
		if (!append_file(archive, initrd))
			return error_errno(err, "making the initramfs");
	}
	return take_fd(&archive);
}

int boot_make_cmdline(const struct spec *spec, char cmdline[VM_MAX_CMDLINE], struct error *err)
{
	const char *root = spec->disks[0].size ? " root=/dev/vda rw" : "";
	const char *init = spec->agent ? NULL : spec->init;

	if (init && strpbrk(init, " \t\n\""))
		return error_set(err, EINVAL,
				 "without the agent, init cannot contain spaces or quotes");

	int length = snprintf(cmdline, VM_MAX_CMDLINE, BASE_CMDLINE "%s%s%s%s%s",
			      spec->agent ? " rdinit=" AGENT_PATH : root, init ? " init=" : "",
			      init ? init : "", spec->append ? " " : "",
			      spec->append ? spec->append : "");
	if (length >= VM_MAX_CMDLINE)
		return error_set(
			err, EINVAL,
			"append is too long: the kernel's command line would have %d bytes, "
			"and the limit is %d",
			length, VM_MAX_CMDLINE - 1);
	return 0;
}
