/*
 * What all of vmforkd's threads share. There is a thread for each client and one for each live VM,
 * and each of them blocks freely, so that a slow VM or client holds up nobody else.
 */
#pragma once

#include <sys/queue.h>

#include "base/log.h"
#include "base/name.h"
#include "base/thread.h"
#include "base/util.h"
#include "store/store.h"

struct daemon {
	struct store store;
	char *program_dir; /* Where the VMM, the agent and the default kernel are. */
	bool is_verbose;
	bool keeps_socket; /* It is the service manager's. */

	/* Held for reading by whatever changes the store; for writing to recover it, or to exit. */
	pthread_rwlock_t exit_gate;

	/* Guards what follows and the changing fields of every VM. Never held across I/O. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	TAILQ_HEAD(, vm) vms; /* Oldest first. */
	json_t *auto_removed; /* The last few, so that vm.wait can still say how they ended. */
	json_t *keys_in_use;  /* See registry_claim(). */
	bool store_is_full;   /* See space.h. */
};

/* So that clients start the next daemon, rather than wait for this one. */
void daemon_retire_socket(const struct daemon *daemon);

/* The caller holds the exit gate for writing. */
_Noreturn void daemon_exit(void);

#define vm_log(vm, ...) daemon_log_about((vm)->id, (vm)->name, __VA_ARGS__)
