/*
 * A VM as the daemon holds it in memory.
 *
 * An operation acquires a VM (registry.h) to change it, and may keep it across slow work. The VM's
 * mutex is only ever held briefly, and never across I/O. The groups of fields below say which of
 * the two a thread needs. docs/architecture.md has the order of all the locks.
 */
#pragma once

#include "base/name.h"
#include "base/process.h"
#include "daemon/host/host.h"
#include "daemon/host/operation.h"
#include "daemon/host/waiters.h"
#include "daemon/ram/working_set.h"
#include "daemon/vm/state.h"

#define VM_ID_SIZE 13
#define OWNER_SIZE 17
#define STACK_MAX_MEMBERS 250

#define FILE_RECORD "vm.json"
#define FILE_LOG "log"
#define FILE_EXIT "exit"
#define FILE_DOOMED "doomed" /* Its removal has begun, and the next daemon finishes it. */
#define FILE_BECOMES_OWN "becomes-own"

/* With a family's id, the `key` of the VMs that its guests have asked for. */
#define GUEST_KEY_PREFIX "guest "

/* The request that a restored guest's agent must get before any other. */
enum greeting {
	GREETING_NONE,
	GREETING_CLONED, /* Gives the guest an identity of its own. */
	GREETING_WOKEN,	 /* Sets the guest's clock, and keeps its identity. */
};

/* A VM's VMM, or how the last one ended. A boot, a wake or a rollback replaces all of it. */
struct vm_run {
	struct process vmm;
	enum ram_mode ram;
	uint64_t ram_address;
	enum greeting greeting;
	bool stop_requested;
	int exit_code; /* Or -1. */
	char error[256];
};

#define NEW_RUN ((struct vm_run){ .vmm = NO_PROCESS, .ram = RAM_OWN, .exit_code = -1 })

struct member {
	char stack[NAME_SIZE]; /* Empty if the VM is in none. */
	char service[NAME_SIZE];
	json_t *aliases;   /* More names for the service, or NULL. */
	json_t *networks;  /* It reaches the members that share one. NULL is "default". */
	json_t *addresses; /* Those that are fixed, by network, or NULL. */
	unsigned replica;  /* From 1; or 0 for a VM that the others do not know as the service. */
	unsigned index;	   /* From 1. */
};

/* Whether both are the same replica of one service. */
static inline bool member_is(const struct member *a, const struct member *b)
{
	return a->replica && a->replica == b->replica && strcmp(a->service, b->service) == 0;
}

/* STACK-SERVICE-REPLICA. Returns false if it has no such name, or that is too long. */
bool member_name(char name[NAME_SIZE], const char *stack, const struct member *member);

struct health {
	enum health_status {
		HEALTH_STARTING,
		HEALTH_HEALTHY,
		HEALTH_UNHEALTHY
	} status;
	unsigned failures; /* In a row. */
	char output[1024]; /* Of the last check. */
};

/* Times here and below are now_ns() times, and 0 for none. */
struct restarts {
	uint32_t count;
	uint64_t due, last_at, delay_ns;
};

/* When the health checks of one VMM began, last counted a failure, and are next due. */
struct check_times {
	unsigned vmm_serial;
	uint64_t began, counted, due;
};

/* The last sample of a VM's activity, and since when the samples have shown none. */
struct idle_sample {
	uint64_t at, cpu_ns, activity;
	unsigned vmm_serial;
	bool is_quiet; /* The guest was running, and had no client. */
	uint64_t idle_since, retry_at;
};

/* For the agent's request that carries a guest's forks: the delay before it is opened again. */
struct fork_retries {
	unsigned vmm_serial;
	uint64_t delay_ns, quiet_until;
};

/* A VM's background work: see job.h. */
enum job_kind {
	JOB_EXIT,
	JOB_SYNC,
	JOB_WAKE,
	JOB_IDLE,
	JOB_HEALTH,
	JOB_RESTART,
	JOB_SPACE,
	JOB_OWN,
	JOB_GUEST_FORK,
	JOB_FOLDERS,
	JOB_KINDS
};

struct job {
	struct vm *vm;
	uint64_t due;
	bool is_running;
};

/* A name that a VM has had. It is kept, since any thread may still be reading it. */
struct vm_name {
	struct vm_name *earlier;
	char text[NAME_SIZE];
};

struct vm {
	/* Changed only by the registry, with the VM acquired. Any thread may read it. */
	const char *_Atomic name;
	struct vm_name *names;

	/* Constant once the VM is in the registry. */
	char id[VM_ID_SIZE];
	char parent[VM_ID_SIZE]; /* This and the next may be empty. */
	char snapshot[NAME_SIZE];
	uint32_t index; /* Among the children of one fork, from 1. */
	uint64_t created_ns;
	char *key; /* The method and the idempotency key that made the VM, or NULL. */
	bool auto_remove;
	char owner[OWNER_SIZE]; /* The token of the connection that it goes with, or empty. */
	struct member member;	/* But for its stack, which changes as `spec` does. */

	/* Written with the VM acquired and the mutex held, so either is enough for reading. */
	enum vm_state state;
	enum vm_state steady; /* The last state that was steady, which is what clients see. */
	struct spec spec;
	struct vm_run run;
	unsigned vmm_serial; /* Changes whenever run.vmm does. */
	bool becomes_own;    /* If its RAM is borrowed, then only until its family is quiet. */
	struct restarts restarts;
	struct network *network; /* Or NULL. */
	uint32_t address;	 /* That of its network, or of its last one, or 0. */

	/* Only with the VM acquired. */
	enum vm_state recorded; /* The state in vm.json, or VM_NEW if that file is out of date. */
	char commits_with[17];	/* While tmp/ has this name, the VM's fork is not complete. */
	struct watch vmm_watch;

	/* Only with the mutex held. */
	pthread_mutex_t lock;
	struct waiters waiters;
	bool is_acquired;
	struct operation *holder;  /* NULL while the daemon starts or exits. */
	struct operation *yielder; /* Is cancelled if any other acquires the VM. Or NULL. */
	unsigned visitors;	   /* See visit.h. */
	struct working_set working_set;
	struct health health;
	struct check_times checks;
	struct job jobs[JOB_KINDS];
	struct watch timer;

	struct idle_sample idle;	  /* Only for JOB_IDLE. */
	struct fork_retries fork_retries; /* Only for JOB_GUEST_FORK. */
	TAILQ_ENTRY(vm) link;		  /* Under the registry's mutex. */
	unsigned references;		  /* Atomic. */
};

/* Returns a reference to a VM that is starting, and has an id. `name` and `key` may be NULL. */
struct vm *vm_new(const char *name, const char *key);

/* Only for a VM that is not in the registry. */
void vm_set_name(struct vm *vm, const char *name);

struct vm *vm_ref(struct vm *vm);
void vm_unref(struct vm **pointer);
#define auto_vm __attribute__((cleanup(vm_unref)))

#define vm_log(vm, ...) daemon_log_about((vm)->id, (vm)->name, __VA_ARGS__)

static inline bool vm_is_live(const struct vm *vm)
{
	return vm_state_is_live(vm->steady);
}

static inline bool vm_is_hibernated(const struct vm *vm)
{
	return vm_state_is_hibernated(vm->steady);
}

static inline bool vm_has_ended(const struct vm *vm)
{
	return vm_state_has_ended(vm->steady);
}

/* Whether the guest is running, and its agent can take any request. */
static inline bool vm_is_ready(const struct vm *vm)
{
	return vm->state == VM_RUNNING && !vm->run.greeting;
}

static inline bool vm_is_to_become_own(const struct vm *vm)
{
	return vm->becomes_own && vm->run.ram == RAM_BORROWED &&
	       (vm->state == VM_RUNNING || vm->state == VM_PAUSED);
}

static inline const char *ram_mode_name(enum ram_mode mode)
{
	return mode == RAM_OWN ? "own" : "borrowed";
}

const char *health_name(enum health_status status);

int vm_open_dir(const struct vm *vm, struct error *err);

/* Returns a connection to the VM's VMM. */
int vm_connect(const struct vm *vm, struct error *err);

/* Removes every file of RAM from a VM's directory, and first any state that goes with it. */
void vm_remove_ram(int dir);

/* The last lines of the log in `dir`, as a JSON string. */
json_t *vm_log_tail(int dir);

/* Waits until `is_done`, called under the mutex, holds. Returns as waiters_wait() does. */
int vm_await(struct vm *vm, bool (*is_done)(const struct vm *vm), struct wait wait,
	     struct error *err);

/* These take the mutex, and so need no acquiring. */
enum vm_state vm_steady_state(struct vm *vm);
struct working_set vm_working_set(struct vm *vm);
struct health vm_health(struct vm *vm);
void vm_reset_health(struct vm *vm);
