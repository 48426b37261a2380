#include "identity.h"

#include <fcntl.h>
#include <linux/random.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/io.h"
#include "base/util.h"
#include "hostname.h"
#include "support.h"

#define SEED_SIZE 32
#define IDENTITY RUN_DIR "/identity"
#define IDENTITY_SPARE RUN_DIR "/.identity"

/* A write to /dev/urandom would only be mixed in at the next periodic reseed. */
static int reseed(const char *hex, struct error *err)
{
	if (strlen(hex) != 2 * SEED_SIZE || hex[strspn(hex, "0123456789abcdefABCDEF")] != '\0')
		return error_set(err, EINVAL, "the request's seed is not %d hex digits",
				 2 * SEED_SIZE);

	struct {
		int entropy_bits;
		int size;
		uint8_t bytes[SEED_SIZE];
	} pool = { 8 * SEED_SIZE, SEED_SIZE };
	for (size_t i = 0; i < SEED_SIZE; i++)
		pool.bytes[i] = strtoul((char[]){ hex[2 * i], hex[2 * i + 1], '\0' }, NULL, 16);

	auto_fd int device = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
	if (device < 0 || ioctl(device, RNDADDENTROPY, &pool) < 0 ||
	    ioctl(device, RNDRESEEDCRNG) < 0)
		return error_errno(err, "cannot reseed the guest's /dev/urandom");
	return 0;
}

int identity_set_clock(const struct frame *request, struct error *err)
{
	uint64_t ns = 0;
	bool is_boot = frame_next(request, "booted_ns", NULL);
	if (request_number(request, is_boot ? "booted_ns" : "time_ns", &ns, err) < 0)
		return error_result(err);
	/* A kernel that has the date from its machine knows it better. */
	if (ns == 0 || (is_boot && clock_ns(CLOCK_REALTIME) >= ns))
		return 0;
	if (is_boot)
		ns += clock_ns(CLOCK_BOOTTIME);

	struct timespec time = { (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
	if (clock_settime(CLOCK_REALTIME, &time) < 0)
		return error_errno(err, "cannot set the guest's clock");
	return 0;
}

static int write_spare(const char *text)
{
	size_t size = strlen(text);
	auto_fd int fd = open(IDENTITY_SPARE, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
	return fd < 0 || write_full(fd, text, size) < 0 ? -1 : ftruncate(fd, (off_t)size);
}

/*
 * A reader must never see half a file, and an inotify watch on it must outlive any number of
 * forks. So a complete copy stands in while the original inode is rewritten.
 */
static int publish(const char *text)
{
	if (ensure_directory(RUN_DIR, 0755) < 0 || write_spare(text) < 0)
		return -1;
	if (renameat2(AT_FDCWD, IDENTITY_SPARE, AT_FDCWD, IDENTITY, RENAME_EXCHANGE) == 0 &&
	    write_spare(text) < 0)
		return -1;
	return rename(IDENTITY_SPARE, IDENTITY);
}

int identity_take(const struct frame *request, struct error *err)
{
	if (reseed(request_text(request, "seed"), err) < 0 ||
	    identity_set_clock(request, err) < 0 ||
	    hostname_set(request_text(request, "hostname"), err) < 0)
		return error_result(err);

	/* Last, so that whoever it wakes finds the rest done. */
	char text[512];
	(void)snprintf(text, sizeof(text), "id=%s\nparent=%s\nindex=%s\n",
		       request_text(request, "id"), request_text(request, "parent"),
		       request_text(request, "index"));
	if (publish(text) < 0)
		return error_errno(err, "cannot write " IDENTITY " in the guest");
	return 0;
}
