/*
 * A VM as the daemon knows it, in memory and in its vm.json.
 *
 * A thread that holds a reference may read `id`, `name` and the other fixed fields. To change
 * anything it must have acquired the VM (registry.h), and must also hold daemon->lock while it
 * writes. So either of the two is enough for reading.
 */
#pragma once

#include "base/process.h"
#include "daemon/host/daemon.h"
#include "daemon/host/spec.h"
#include "daemon/ram/working_set.h"
#include "wire/vmm_protocol.h"

#define VM_ID_SIZE 13

#define FILE_RECORD "vm.json"
#define FILE_LOG "log"
#define FILE_EXIT "exit"
#define FILE_CONTROL "vmm.sock"
#define FILE_DOOMED "doomed" /* Its removal has begun, and the next daemon would finish it. */

enum vm_state {
	VM_RUNNING,
	VM_PAUSED,
	VM_HIBERNATED,
	VM_STOPPED,
	VM_FAILED,
};

/* All that a start or a rollback replaces. */
struct vm_run {
	enum vm_state state;
	struct process vmm;
	enum ram_mode ram;
	uint64_t ram_address;
	bool awaits_identity; /* A clone whose agent has not been told so yet. */
	bool only_woke;	      /* With that: it is no clone, and is only to be told the time. */
	bool was_paused;      /* Before it hibernated. */
	bool awaits_room;     /* If it is paused: that is for a full store. */
	bool stop_requested;
	int exit_code; /* Or -1. */
	char error[256];
};

#define NEW_RUN                                                                                    \
	((struct vm_run){ .state = VM_PAUSED, .vmm = NO_PROCESS, .ram = RAM_OWN, .exit_code = -1 })

struct member {
	char stack[NAME_SIZE]; /* Empty if the VM is in none. */
	char service[NAME_SIZE];
	json_t *aliases; /* More names for it, or NULL. */
	unsigned index;	 /* From 1. */
};

enum health_status {
	HEALTH_STARTING,
	HEALTH_HEALTHY,
	HEALTH_UNHEALTHY
};

struct health {
	enum health_status status;
	unsigned failures; /* In a row. */
	char output[1024]; /* Of the last check. */
};

struct restarts {
	uint32_t count;
	uint64_t due; /* A now_ns() time, or 0. */
	uint64_t last_at;
	uint64_t delay_ns;
};

struct vm {
	struct daemon *daemon;
	char id[VM_ID_SIZE];
	char name[NAME_SIZE];
	char parent[VM_ID_SIZE]; /* This and the next may be empty. */
	char snapshot[NAME_SIZE];
	uint32_t index; /* Among the children of one fork, from 1. */
	uint64_t created_ns;
	char *key; /* The method and idempotency key that made it, guest_fork.c's own, or NULL. */
	bool auto_remove;
	struct member member;
	/* While this directory is in tmp/, the fork that made the VM is not complete. */
	char commits_with[17];

	struct spec spec;
	struct vm_run run;
	struct restarts restarts;
	struct network *network; /* Or NULL. */
	uint32_t address;	 /* That of its network, or of its last one, or 0. */

	/* Under daemon->lock alone. */
	struct working_set working_set;
	struct health health;
	TAILQ_ENTRY(vm) link;
	unsigned references;
	bool listed; /* False while it is being made, and once it is removed. */
	bool acquired;
	/* Whoever acquired it is making it ready, or saving it: others must not reach the guest. */
	bool starting;
	unsigned visitors; /* Calls that are reaching the guest without having acquired the VM. */
	bool has_idle_watcher;
	const char *announced; /* The state of its last event, or NULL. */
	bool is_doomed;	       /* It is being killed to be removed, which is no failure. */
};

const char *vm_state_name(enum vm_state state);

/* Whether it has a VMM. */
static inline bool vm_is_live(const struct vm *vm)
{
	return vm->run.state == VM_RUNNING || vm->run.state == VM_PAUSED;
}

static inline bool vm_has_ended(const struct vm *vm)
{
	return vm->run.state == VM_STOPPED || vm->run.state == VM_FAILED;
}

static inline bool vm_awaits_room(const struct vm *vm)
{
	return vm->run.state == VM_PAUSED && vm->run.awaits_room;
}

static inline bool vm_is_paused_by_user(const struct vm *vm)
{
	return vm->run.state == VM_PAUSED && !vm->run.awaits_room;
}

/* Whether its guest runs, and is nobody else's copy any more. */
static inline bool vm_is_ready(const struct vm *vm)
{
	return vm->run.state == VM_RUNNING && !vm->run.awaits_identity;
}

static inline bool vm_has_vmm(const struct vm *vm, const struct process *vmm)
{
	return vm->run.vmm.pid == vmm->pid && strcmp(vm->run.vmm.birth, vmm->birth) == 0;
}

static inline const char *ram_mode_name(enum ram_mode mode)
{
	return mode == RAM_OWN ? "own" : "borrowed";
}

int vm_open_dir(const struct vm *vm, struct error *err);

/*
 * The same, from the now_ns() time `not_before`, once it is ready and nobody is changing it. Fails
 * with EHOSTDOWN once `vmm` is no longer its VMM.
 */
int vm_open_dir_when_ready(struct vm *vm, const struct process *vmm, uint64_t not_before,
			   struct error *err);

/* Returns a connection to its VMM. */
int vm_connect(const struct vm *vm, struct error *err);

/* Removes every file of RAM from a VM's directory, and first any state that goes with it. */
void vm_remove_ram(int dir);

/* Sets vm->run, and wakes those who wait for a change. */
void vm_set_run(struct vm *vm, const struct vm_run *run);

/* A copy, because it is learned in the background. */
struct working_set vm_working_set(const struct vm *vm);

/* Exchanges vm->spec with *spec. */
void vm_swap_spec(struct vm *vm, struct spec *spec);

/* Writes the vm.json that the VM would have with `spec` and `run`. */
int vm_write_record(struct vm *vm, const struct spec *spec, const struct vm_run *run, int dir,
		    struct error *err);
int vm_save(struct vm *vm, struct error *err);

/* Fills a zeroed VM from its vm.json, and finds its VMM if that still runs. */
int vm_load(struct vm *vm, int dir, struct error *err);

/* Frees what it holds. */
void vm_clear(struct vm *vm);

/* The last lines of the log in `dir`, as a JSON string. */
json_t *vm_log_tail(int dir);

/* As docs/socket.yaml describes it. */
json_t *vm_describe(struct vm *vm);
