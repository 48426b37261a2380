/*
 * The part of the jail that limits a VMM's use of the host. The store has a cgroup, and in it each
 * VMM has one, named for a random number. The number 0 stands for none, and is safe to pass.
 */
#pragma once

#include "daemon/host/spec.h"
#include "store/store.h"

enum cgroup_controller {
	CGROUP_CPU,
	CGROUP_MEMORY,
	CGROUP_PIDS,
	CGROUP_IO,
	CGROUP_CONTROLLERS
};

/*
 * Makes the store's cgroup in the directory `parent`; for NULL, in one that systemd delegates, or
 * else in the root. If this fails, VMMs go without.
 */
int cgroup_init(const struct store *store, const char *parent, struct error *err);

/* Removes the store's cgroup, unless a VMM lives on. */
void cgroup_shut_down(void);

/* Returns the path of the store's cgroup, or NULL with an error that names what is missing. */
const char *cgroup_check(struct error *err);

/* Fails, with the cure, unless VMMs have this controller. */
int cgroup_need(enum cgroup_controller controller, struct error *err);

/* Sets *dir to a descriptor to start a process into, or to -1 if VMMs have no cgroups. */
int cgroup_create(uint64_t *number, int *dir, struct error *err);

/* Sets those of the spec's limits for which there is a controller. */
int cgroup_limit(uint64_t number, const struct spec *spec, bool is_new, struct error *err);

/* Moves a VMM to a cgroup of the caller's. Its own stays, empty, until it is removed. */
int cgroup_move(pid_t pid, const char *path, struct error *err);

/* The lowest memory limit under which a VM with `ram` bytes can run. */
uint64_t cgroup_least_memory(uint64_t ram);

bool cgroup_ran_out_of_memory(uint64_t number);

/* The VMM in the cgroup must have exited. */
void cgroup_remove(uint64_t number);

/* Removes every VMM's cgroup but the `kept` ones. No VMM may be starting meanwhile. */
void cgroup_sweep(const uint64_t *kept, size_t count);
