#include "daemon/vm/registry.h"

#include <string.h>

#include "daemon/vm/events.h"
#include "daemon/vm/network.h"

static struct vm *find_exact(struct daemon *daemon, const char *text)
{
	struct vm *vm;
	TAILQ_FOREACH (vm, &daemon->vms, link)
		if (strcmp(vm->name, text) == 0 || strcmp(vm->id, text) == 0)
			return vm;
	return NULL;
}

/* The list has a reference of its own. */
static void insert(struct daemon *daemon, struct vm *vm)
{
	struct vm *later;
	TAILQ_FOREACH (later, &daemon->vms, link)
		if (later->created_ns > vm->created_ns)
			break;

	vm->daemon = daemon;
	vm->references++;
	if (later)
		TAILQ_INSERT_BEFORE(later, vm, link);
	else
		TAILQ_INSERT_TAIL(&daemon->vms, vm, link);
}

struct vm *registry_reserve(struct daemon *daemon, const char *name, struct error *err)
{
	auto_free struct vm *vm = malloc(sizeof(*vm));
	if (!vm) {
		error_format_errno(err, "making a VM");
		return NULL;
	}
	*vm = (struct vm){
		.created_ns = clock_ns(CLOCK_REALTIME),
		.run = NEW_RUN,
		.references = 1,
		.acquired = true,
	};

	pthread_mutex_lock(&daemon->lock);
	bool taken = name && find_exact(daemon, name);
	if (!taken) {
		do
			random_hex(vm->id, sizeof(vm->id));
		while (find_exact(daemon, vm->id));
		(void)snprintf(vm->name, sizeof(vm->name), "%s", name ? name : vm->id);
		insert(daemon, vm);
	}
	pthread_mutex_unlock(&daemon->lock);

	if (taken) {
		error_format(err, EEXIST, "the name %s is taken; remove that VM or choose another",
			     name);
		return NULL;
	}
	return take_ptr(vm);
}

void registry_adopt(struct daemon *daemon, struct vm *vm)
{
	pthread_mutex_lock(&daemon->lock);
	insert(daemon, vm);
	vm->listed = true;
	vm->announced = vm_state_name(vm->run.state);
	pthread_mutex_unlock(&daemon->lock);
}

struct vm *registry_find(struct daemon *daemon, const char *text, struct error *err)
{
	struct vm *found = NULL, *vm;
	size_t matches = 0;

	pthread_mutex_lock(&daemon->lock);
	TAILQ_FOREACH (vm, &daemon->vms, link) {
		if (vm->listed && strcmp(vm->name, text) == 0) {
			found = vm;
			matches = 1;
			break;
		}
		if (vm->listed && text[0] && strncmp(vm->id, text, strlen(text)) == 0) {
			found = vm;
			matches++;
		}
	}
	if (matches == 1)
		found->references++;
	pthread_mutex_unlock(&daemon->lock);

	if (matches == 0)
		error_format(err, ENOENT, "no such VM: %.100s; `vmctl ps -a` lists them", text);
	else if (matches > 1)
		error_format(err, EINVAL, "%s is ambiguous: it starts the ids of %zu VMs", text,
			     matches);
	return matches == 1 ? found : NULL;
}

struct vm *vm_ref(struct vm *vm)
{
	pthread_mutex_lock(&vm->daemon->lock);
	vm->references++;
	pthread_mutex_unlock(&vm->daemon->lock);
	return vm;
}

void vm_unref(struct vm **pointer)
{
	struct vm *vm = take_ptr(*pointer);
	if (!vm)
		return;

	pthread_mutex_lock(&vm->daemon->lock);
	bool last = --vm->references == 0;
	pthread_mutex_unlock(&vm->daemon->lock);
	if (last) {
		vm_clear(vm);
		free(vm);
	}
}

void registry_list(struct vm *const *vms, size_t count)
{
	pthread_mutex_lock(&vms[0]->daemon->lock);
	for (size_t i = 0; i < count; i++)
		vms[i]->listed = true;
	pthread_mutex_unlock(&vms[0]->daemon->lock);
	for (size_t i = 0; i < count; i++)
		events_add(vms[i], "created", vms[i]->snapshot);
}

/* The caller's reference keeps the count above zero. */
void registry_remove(struct vm *vm)
{
	network_disconnect(vm);
	pthread_mutex_lock(&vm->daemon->lock);
	if (vm->link.tqe_prev) {
		TAILQ_REMOVE(&vm->daemon->vms, vm, link);
		vm->link.tqe_prev = NULL;
		vm->references--;
	}
	bool was_listed = vm->listed;
	vm->listed = false;
	pthread_mutex_unlock(&vm->daemon->lock);
	if (was_listed)
		events_add(vm, "removed", NULL);
}

static bool is_listed_with(const struct vm *vm, const char *key)
{
	return vm->listed && (!key || (vm->key && strcmp(vm->key, key) == 0));
}

size_t registry_count(struct daemon *daemon, const char *key)
{
	const struct vm *vm;
	size_t count = 0;

	pthread_mutex_lock(&daemon->lock);
	TAILQ_FOREACH (vm, &daemon->vms, link)
		count += is_listed_with(vm, key);
	pthread_mutex_unlock(&daemon->lock);
	return count;
}

json_t *registry_describe(struct daemon *daemon, const char *key)
{
	struct vm *vm;
	size_t count = 0;

	pthread_mutex_lock(&daemon->lock);
	TAILQ_FOREACH (vm, &daemon->vms, link)
		count++;
	auto_free struct vm **chosen = calloc(count + 1, sizeof(struct vm *));
	count = 0;
	TAILQ_FOREACH (vm, &daemon->vms, link) {
		if (chosen && is_listed_with(vm, key)) {
			vm->references++;
			chosen[count++] = vm;
		}
	}
	pthread_mutex_unlock(&daemon->lock);

	json_t *array = chosen ? json_array() : NULL;
	for (size_t i = 0; i < count; i++) {
		json_array_append_new(array, vm_describe(chosen[i]));
		vm_unref(&chosen[i]);
	}
	return array;
}

struct claim registry_claim(struct daemon *daemon, const char *key)
{
	if (!key)
		return (struct claim){ 0 };

	pthread_mutex_lock(&daemon->lock);
	while (json_object_get(daemon->keys_in_use, key))
		pthread_cond_wait(&daemon->changed, &daemon->lock);
	json_object_set_nocheck(daemon->keys_in_use, key, json_true());
	pthread_mutex_unlock(&daemon->lock);
	return (struct claim){ daemon, key };
}

void claim_release(struct claim *claim)
{
	if (!claim->key)
		return;

	pthread_mutex_lock(&claim->daemon->lock);
	json_object_del(claim->daemon->keys_in_use, claim->key);
	pthread_cond_broadcast(&claim->daemon->changed);
	pthread_mutex_unlock(&claim->daemon->lock);
}

int vm_acquire(struct vm *vm, struct error *err)
{
	struct daemon *daemon = vm->daemon;

	pthread_mutex_lock(&daemon->lock);
	while (vm->acquired)
		pthread_cond_wait(&daemon->changed, &daemon->lock);
	bool listed = vm->acquired = vm->listed;
	pthread_mutex_unlock(&daemon->lock);

	return listed ? 0 : error_set(err, ENOENT, "no such VM: %s has been removed", vm->name);
}

bool vm_try_acquire(struct vm *vm)
{
	pthread_mutex_lock(&vm->daemon->lock);
	bool is_free = vm->listed && !vm->acquired;
	vm->acquired |= is_free;
	pthread_mutex_unlock(&vm->daemon->lock);
	return is_free;
}

void vm_release(struct vm **pointer)
{
	struct vm *vm = *pointer;
	if (!vm)
		return;
	if (!vm->listed)
		registry_remove(vm);
	events_note_state(vm);

	pthread_mutex_lock(&vm->daemon->lock);
	vm->acquired = vm->starting = false;
	pthread_cond_broadcast(&vm->daemon->changed);
	pthread_mutex_unlock(&vm->daemon->lock);
	vm_unref(pointer);
}

void vm_set_starting(struct vm *vm, bool starting)
{
	pthread_mutex_lock(&vm->daemon->lock);
	vm->starting = starting;
	pthread_cond_broadcast(&vm->daemon->changed);
	pthread_mutex_unlock(&vm->daemon->lock);
}

void vm_await_visitors(struct vm *vm)
{
	pthread_mutex_lock(&vm->daemon->lock);
	while (vm->visitors > 0)
		pthread_cond_wait(&vm->daemon->changed, &vm->daemon->lock);
	pthread_mutex_unlock(&vm->daemon->lock);
}
