/* Small things that the whole agent uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "wire/frame.h"

#define RUN_DIR "/run/vmfork"
#define COMMAND_DIR RUN_DIR "/bin"
/* Where mounts are made before they are put in place, and what they keep on the root disk. */
#define MOUNTS_DIR RUN_DIR "/mounts"
#define OWN_MOUNTS "/.vmfork-mounts"
#define DEFAULT_PATH AGENT_USUAL_PATH ":" COMMAND_DIR

/* Exit statuses, as Docker's. */
#define STATUS_REFUSED 125
#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127
#define STATUS_SIGNAL_BASE 128

/* Prints "message: strerror" on the console and exits, which in PID 1 makes the kernel panic. */
_Noreturn void die(const char *message);

/*
 * Gives this process, but not its children, the highest ordinary priority, or takes that back. With
 * it, a busy guest delays neither a clone's identity nor the start of a command.
 */
void set_urgent(bool is_urgent);

/* These die rather than fail. allocate() zeroes. */
void *allocate(size_t size);
void *reallocate(void *memory, size_t size);

/* Writes to a kernel file such as cgroup.kill. Returns 0, or -1 with errno set. */
int write_setting(int dir, const char *path, const char *text);

/* Creates a directory with exactly `mode` unless it exists. Returns 0, or -1 with errno set. */
int ensure_directory(const char *path, unsigned int mode);

/* The same for a directory and those above it, with mode 755. */
int ensure_directories(const char *path);

/* The same for a directory, or else for an empty file and the directories above it. */
int ensure_mount_point(const char *path, bool is_directory);

struct mount_path {
	char text[64];
};

/* In MOUNTS_DIR. */
struct mount_path mount_path(const char *kind, uint64_t number);

/* Accepts nothing but decimal digits, up to `max`. */
bool parse_number(const char *text, uint64_t max, uint64_t *value);

/* The fields of a request. One that is absent is "", false, or leaves *value alone. */
const char *request_text(const struct frame *request, const char *key);
bool request_flag(const struct frame *request, const char *key);
int request_number(const struct frame *request, const char *key, uint64_t *value,
		   struct error *err);

/* The fields "rows" and "cols", of which one that is absent is 0. */
int request_window(const struct frame *request, struct winsize *size, struct error *err);
