#include "daemon/vm/vm.h"

#include <fcntl.h>

#include "daemon/host/vmm_client.h"
#include "daemon/ram/frozen.h"
#include "service/allocated.h"

#define TAIL_BYTES 3000
#define TAIL_LINES 40

bool member_name(char name[NAME_SIZE], const char *stack, const struct member *member)
{
	return member->replica && snprintf(name, NAME_SIZE, "%s-%s-%u", stack, member->service,
					   member->replica) < NAME_SIZE;
}

void vm_set_name(struct vm *vm, const char *name)
{
	struct vm_name *new = allocated(malloc(sizeof(*new)));

	new->earlier = vm->names;
	copy_text(new->text, name);
	vm->names = new;
	vm->name = new->text;
}

struct vm *vm_new(const char *name, const char *key)
{
	struct vm *vm = allocated(malloc(sizeof(*vm)));

	*vm = (struct vm){
		.created_ns = clock_ns(CLOCK_REALTIME),
		.key = key ? allocated(strdup(key)) : NULL,
		.state = VM_STARTING,
		.steady = VM_NEW,
		.run = NEW_RUN,
		.recorded = VM_NEW,
		.vmm_watch.fd = -1,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.timer.fd = -1,
		.references = 1,
	};
	random_hex(vm->id, sizeof(vm->id));
	vm_set_name(vm, name ?: vm->id);
	return vm;
}

struct vm *vm_ref(struct vm *vm)
{
	__atomic_add_fetch(&vm->references, 1, __ATOMIC_RELAXED);
	return vm;
}

void vm_unref(struct vm **pointer)
{
	struct vm *vm = take_ptr(*pointer);
	if (!vm || __atomic_sub_fetch(&vm->references, 1, __ATOMIC_ACQ_REL) > 0)
		return;
	spec_free(&vm->spec);
	json_decref(vm->member.aliases);
	json_decref(vm->member.addresses);
	json_decref(vm->member.networks);
	for (struct vm_name *name; (name = vm->names); free(name))
		vm->names = name->earlier;
	free(vm->key);
	free(vm);
}

const char *health_name(enum health_status status)
{
	return (const char *const[]){ "starting", "healthy", "unhealthy" }[status];
}

int vm_open_dir(const struct vm *vm, struct error *err)
{
	int dir = openat(host.store.vms, vm->id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return dir < 0 ? error_errno(err, "opening the directory of VM %s", vm->name) : dir;
}

int vm_connect(const struct vm *vm, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	return dir < 0 ? dir : vmm_connect(dir, err);
}

void vm_remove_ram(int dir)
{
	if (unlinkat(dir, FILE_STATE, 0) == 0)
		(void)fsync(dir);
	(void)unlinkat(dir, FILE_RAM, 0);
	frozen_sweep(dir, 0, true);
}

json_t *vm_log_tail(int dir)
{
	char text[TAIL_BYTES + 1];
	auto_fd int log = openat(dir, FILE_LOG, O_RDONLY | O_CLOEXEC);
	off_t size = lseek(log, 0, SEEK_END);
	ssize_t length = pread(log, text, TAIL_BYTES, MAX(size - TAIL_BYTES, 0));

	length = MAX(length, 0);
	while (length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
		length--;
	text[length] = '\0';

	/* Back over whole lines. */
	const char *start = size > TAIL_BYTES && memchr(text, '\n', (size_t)length) ? NULL : text;
	for (ssize_t i = length - 1, lines = 0; i >= 0 && lines < TAIL_LINES; i--) {
		if (text[i] == '\0')
			text[i] = '?';
		if (text[i] == '\n' && (++lines == TAIL_LINES || size > TAIL_BYTES))
			start = text + i + 1;
	}
	return json_printable(start ? start : text);
}

int vm_await(struct vm *vm, bool (*is_done)(const struct vm *vm), struct wait wait,
	     struct error *err)
{
	int result = 1;

	hold(&vm->lock);
	while (result > 0 && !is_done(vm))
		result = waiters_wait(&vm->waiters, &vm->lock, wait, err);
	return result;
}

enum vm_state vm_steady_state(struct vm *vm)
{
	hold(&vm->lock);
	return vm->steady;
}

struct working_set vm_working_set(struct vm *vm)
{
	hold(&vm->lock);
	return vm->working_set;
}

struct health vm_health(struct vm *vm)
{
	hold(&vm->lock);
	return vm->health;
}

void vm_reset_health(struct vm *vm)
{
	hold(&vm->lock);
	vm->health = (struct health){ 0 };
}
