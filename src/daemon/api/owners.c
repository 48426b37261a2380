#include "daemon/api/owners.h"

#include "daemon/ops/lifecycle.h"

static json_t *open_tokens; /* An object. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void owner_open(char token[OWNER_SIZE])
{
	if (!token[0])
		random_hex(token, OWNER_SIZE);
	hold(&lock);
	open_tokens = open_tokens ?: json_object();
	json_object_set_new(open_tokens, token, json_true());
}

static bool is_open(const char *token)
{
	hold(&lock);
	return json_object_get(open_tokens, token);
}

static void remove_owned(const char *token)
{
	auto_vm_list struct vm_list all = registry_all();

	for (size_t i = 0; i < all.count; i++) {
		struct error err;
		if (strcmp(all.vms[i]->owner, token) != 0)
			continue;
		auto_acquired struct vm *vm = vm_acquire(all.vms[i], "its owner has gone", &err);
		if (vm && lifecycle_remove(vm, &err) < 0)
			vm_log(vm, "%s", err.message);
	}
}

void owner_close(const char *token)
{
	auto_operation struct operation operation = { "vm.remove" };
	if (!token[0])
		return;

	pthread_mutex_lock(&lock);
	json_object_del(open_tokens, token);
	pthread_mutex_unlock(&lock);
	operation_begin_background(&operation);
	remove_owned(token);
}

int owner_check(const char *token, struct error *err)
{
	if (!token || is_open(token))
		return 0;
	remove_owned(token);
	return error_set(err, ENOENT, "no open connection is the owner %s", token);
}
