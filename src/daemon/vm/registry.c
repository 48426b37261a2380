#include "daemon/vm/registry.h"

#include <search.h>

#include "daemon/vm/change.h"
#include "daemon/vm/job.h"
#include "daemon/vm/network.h"
#include "service/allocated.h"

#define REMEMBERED 64

static struct {
	pthread_mutex_t lock;
	TAILQ_HEAD(vm_queue, vm) vms; /* Oldest first. Holds a reference to each. */
	size_t count;
	void *names, *ids; /* tsearch(3) trees: of the VMs, and of their ids. */
	json_t *remembered[REMEMBERED];
	size_t next_remembered;
} registry = { PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER(registry.vms) };

static int compare(const void *a, const void *b)
{
	return strcmp(a, b);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct vm *)a)->name, ((const struct vm *)b)->name);
}

static struct vm *find_exact(const char *text)
{
	struct vm key;
	key.name = text;
	struct vm **named = tfind(&key, &registry.names, compare_names);
	if (named)
		return *named;
	char **id = tfind(text, &registry.ids, compare);
	return id ? container_of(*id, struct vm, id) : NULL;
}

static int refuse_name(const char *name, struct error *err)
{
	return error_set(err, EEXIST, "the name %s is taken; remove that VM or choose another",
			 name);
}

static int insert(struct vm *vm, struct error *err)
{
	struct vm *earlier;

	hold(&registry.lock);
	if (find_exact(vm->name))
		return refuse_name(vm->name, err);
	allocated(tsearch(vm, &registry.names, compare_names));
	allocated(tsearch(vm->id, &registry.ids, compare));
	vm->is_acquired = true;
	vm->holder = operation_current();
	vm_ref(vm);

	TAILQ_FOREACH_REVERSE (earlier, &registry.vms, vm_queue, link)
		if (earlier->created_ns <= vm->created_ns)
			break;
	if (earlier)
		TAILQ_INSERT_AFTER(&registry.vms, earlier, vm, link);
	else
		TAILQ_INSERT_HEAD(&registry.vms, vm, link);
	registry.count++;
	return 0;
}

int registry_add(struct vm *vm, struct error *err)
{
	if (jobs_open(vm, err) == 0 && insert(vm, err) == 0)
		return 0;
	jobs_close(vm);
	return error_result(err);
}

void registry_remove(struct vm *vm)
{
	network_disconnect(vm);
	jobs_close(vm);

	pthread_mutex_lock(&registry.lock);
	tdelete(vm, &registry.names, compare_names);
	tdelete(vm->id, &registry.ids, compare);
	TAILQ_REMOVE(&registry.vms, vm, link);
	registry.count--;
	pthread_mutex_unlock(&registry.lock);

	vm_transition(vm, VM_REMOVED);
	vm_unref(&vm);
}

int registry_rename(const struct renaming *list, size_t count, struct error *err)
{
	hold(&registry.lock);
	for (const struct renaming *each = list; each < list + count; each++) {
		const struct vm *other = find_exact(each->name);
		bool is_free = !other || other == each->vm;
		for (size_t i = 0; other && i < count; i++)
			is_free |= other == list[i].vm && strcmp(other->id, each->name) != 0;
		for (const struct renaming *earlier = list; earlier < each; earlier++)
			is_free &= strcmp(earlier->name, each->name) != 0;
		if (!is_free)
			return refuse_name(each->name, err);
	}

	for (size_t i = 0; i < count; i++)
		tdelete(list[i].vm, &registry.names, compare_names);
	for (size_t i = 0; i < count; i++) {
		vm_set_name(list[i].vm, list[i].name);
		list[i].vm->recorded = VM_NEW;
		allocated(tsearch(list[i].vm, &registry.names, compare_names));
	}
	return 0;
}

void registry_set_stack(struct vm *vm, const char *stack)
{
	hold(&vm->lock);
	pthread_mutex_lock(&registry.lock);
	copy_text(vm->member.stack, stack);
	pthread_mutex_unlock(&registry.lock);
}

struct vm *registry_find(const char *text, struct error *err)
{
	hold(&registry.lock);
	struct vm *found = find_exact(text), *vm;
	size_t matches = 0;
	if (found)
		return vm_ref(found);

	TAILQ_FOREACH (vm, &registry.vms, link) {
		if (text[0] && starts_with(vm->id, text)) {
			found = vm;
			matches++;
		}
	}
	if (matches == 0)
		error_format(err, ENOENT, "no such VM: %.100s; `vmctl ps -a` lists them", text);
	else if (matches > 1)
		error_format(err, EINVAL, "%s is ambiguous: it starts the ids of %zu VMs", text,
			     matches);
	return matches == 1 ? vm_ref(found) : NULL;
}

void vm_list_free(struct vm_list *list)
{
	while (list->count > 0)
		vm_unref(&list->vms[--list->count]);
	free((void *)take_ptr(list->vms));
}

/* A NULL `key` or `stack` matches any. */
static struct vm_list select_vms(const char *key, const char *stack)
{
	struct vm *vm;

	hold(&registry.lock);
	struct vm_list list = { 0, allocated(malloc((registry.count + 1) * sizeof(struct vm *))) };
	TAILQ_FOREACH (vm, &registry.vms, link)
		if ((!key || (vm->key && strcmp(vm->key, key) == 0)) &&
		    (!stack || strcmp(vm->member.stack, stack) == 0))
			list.vms[list.count++] = vm_ref(vm);
	return list;
}

struct vm_list registry_all(void)
{
	return select_vms(NULL, NULL);
}

struct vm_list registry_with_key(const char *key)
{
	return key ? select_vms(key, NULL) : (struct vm_list){ 0 };
}

struct vm_list registry_in_stack(const char *stack)
{
	return select_vms(NULL, stack);
}

void registry_remember(json_t *description)
{
	hold(&registry.lock);
	json_t **slot = &registry.remembered[registry.next_remembered++ % REMEMBERED];
	json_decref(*slot);
	*slot = description;
}

json_t *registry_recall(const char *id)
{
	hold(&registry.lock);
	for (size_t i = 0; i < REMEMBERED; i++)
		if (strcmp(json_text(registry.remembered[i], "id"), id) == 0)
			return json_deep_copy(registry.remembered[i]);
	return NULL;
}

struct vm *vm_acquire(struct vm *vm, const char *cancel_reason, struct error *err)
{
	hold(&vm->lock);
	if (vm->yielder && vm->yielder != operation_current())
		operation_cancel(vm->yielder, "another operation needs its VM");
	while (vm->is_acquired) {
		if (cancel_reason && vm->holder)
			operation_cancel(vm->holder, cancel_reason);
		if (waiters_wait(&vm->waiters, &vm->lock, WAIT_UNLESS(cancel_fd), err) < 0)
			return NULL;
	}
	if (vm->state == VM_REMOVED) {
		error_format(err, ENOENT, "no such VM: %s has been removed", vm->name);
		return NULL;
	}
	vm->is_acquired = true;
	vm->holder = operation_current();
	return vm_ref(vm);
}

void vm_release(struct vm **pointer)
{
	auto_vm struct vm *vm = take_ptr(*pointer);
	if (!vm)
		return;
	if (vm->steady == VM_NEW)
		registry_remove(vm);
	else if (vm_state_is_passing(vm->state))
		vm_transition(vm, vm->steady);

	hold(&vm->lock);
	vm->is_acquired = false;
	vm->holder = NULL;
	waiters_wake(&vm->waiters);
}
