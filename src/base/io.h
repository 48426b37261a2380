/*
 * Whole reads and writes, and descriptors over unix sockets. Every function retries on EINTR, and
 * on failure returns -1 with errno set, as the system calls do.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define IO_MAX_FDS 16
#define NO_DEADLINE UINT64_MAX

/* These return 0. Input that ends early is ENODATA. */
int read_full(int fd, void *buffer, size_t size);
int pread_full(int fd, void *buffer, size_t size, uint64_t offset);
int write_full(int fd, const void *buffer, size_t size);
int pwrite_full(int fd, const void *buffer, size_t size, uint64_t offset);

/* A small file of the kernel's, from its start, as a string. False if that is empty. */
bool pread_text(int fd, char *text, size_t size);

/* Makes a blocking socket's sends and receives fail with EAGAIN once nothing has moved for `ms`. */
void limit_stalls(int socket, uint64_t ms);

/* Sends all of `buffer`, with `fds` attached to its first byte, and never raises SIGPIPE. */
int send_with_fds(int socket, const void *buffer, size_t size, const int *fds, size_t fd_count);

/*
 * One recvmsg(), whose byte count it returns. *fd_count is the room in `fds`, then the number
 * received. They are close-on-exec and the caller's; any beyond the room are closed.
 */
ssize_t recv_with_fds(int socket, void *buffer, size_t size, int *fds, size_t *fd_count);

/* Waits for poll(2) `events` until `deadline`, a now_ns() time; then fails with ETIMEDOUT. */
int wait_for(int fd, short events, uint64_t deadline);

/* A socket of `type`, connected to or listening on `name` in `dir`, however deep `dir` is. */
int unix_connect(int dir, const char *name, int type);
int unix_listen(int dir, const char *name, int type);
