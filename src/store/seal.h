/*
 * Sealed files, which must never change again: a snapshot's, and the frozen RAM that VMs share.
 *
 * Hashing gigabytes would make snapshots slow and defeat lazy restores. Instead, sealing sets a
 * file's modification time to a fixed date in the past. Any write changes that time, and so is
 * detected.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define SEAL_ANY_SIZE UINT64_MAX

int seal_file(int fd, const char *name, struct error *err);

/* Opens a sealed file for reading. Fails with EBADMSG if it is missing or has been altered. */
int seal_open(int dir, const char *name, uint64_t size, struct error *err);

/* Fails with EBUSY if any process has the file open or mapped for writing. */
int seal_prove(int fd, const char *name, struct error *err);
