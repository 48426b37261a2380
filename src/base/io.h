/*
 * Whole reads and writes, and descriptors over unix sockets. Every function retries on EINTR, and
 * on failure returns -1 with errno set, as the system calls do.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define IO_MAX_FDS 32
#define NO_DEADLINE UINT64_MAX

/* These return 0. Input that ends early is ENODATA. */
int read_full(int fd, void *buffer, size_t size);
int pread_full(int fd, void *buffer, size_t size, uint64_t offset);
int write_full(int fd, const void *buffer, size_t size);
int pwrite_full(int fd, const void *buffer, size_t size, uint64_t offset);

/*
 * Reads a small file, such as one in /proc, from offset 0 into a string. Returns false if the file
 * is empty or unreadable.
 */
bool pread_text(int fd, char *text, size_t size);

/* Makes a blocking socket's sends and receives fail with EAGAIN once nothing has moved for `ms`. */
void limit_stalls(int socket, uint64_t ms);

/* Sends all of `buffer`, with `fds` attached to its first byte, and never raises SIGPIPE. */
int send_with_fds(int socket, const void *buffer, size_t size, const int *fds, size_t fd_count);

/*
 * Makes one recvmsg() and returns its byte count. On entry *fd_count is the capacity of `fds`, and
 * on return the number of descriptors received. They are close-on-exec, and the caller owns them.
 * Descriptors beyond the capacity are closed.
 */
ssize_t recv_with_fds(int socket, void *buffer, size_t size, int *fds, size_t *fd_count);

/* Waits for poll(2) `events` until `deadline`, a now_ns() time; then fails with ETIMEDOUT. */
int wait_for(int fd, short events, uint64_t deadline);

/*
 * Return a unix socket of `type` that is connected to, or listens on, `name` in `dir`. The path of
 * `dir` may be longer than a socket address allows.
 */
int unix_connect(int dir, const char *name, int type);
int unix_listen(int dir, const char *name, int type);
