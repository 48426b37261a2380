/*
 * Gives a branch the names and the published ports of what it branched from. One file, which a
 * starting daemon acts on, commits the change for all the VMs and volumes together.
 */
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/change.h"
#include "daemon/vm/network.h"
#include "daemon/vm/record.h"
#include "daemon/vm/volumes.h"
#include "service/allocated.h"
#include "service/name_lock.h"

#define FILE_PROMOTION "promotion.json"
#define MOST_VMS (2 * STACK_MAX_MEMBERS)

/* A VM, and what it is to become. */
struct part {
	struct vm *vm; /* Acquired. */
	bool is_old, was_paused;
	struct part *predecessor; /* Whose place it takes, or NULL. */
	char name[NAME_SIZE], former_name[NAME_SIZE];
	struct spec spec;
	struct network *ports; /* Its predecessor's, reserved. */
};

struct promotion {
	const char *stack, *branch; /* Both NULL for VMs that are in none. */
	char old_stack[NAME_SIZE];
	size_t count;
	struct part parts[MOST_VMS];
};

#define for_each_part(each, promotion)                                                             \
	for (struct part * (each) = (promotion)->parts;                                            \
	     (each) < (promotion)->parts + (promotion)->count; (each)++)

static void promotion_free(struct promotion **pointer)
{
	for_each_part (part, *pointer) {
		network_release_ports(&part->ports);
		spec_free(&part->spec);
		vm_release(&part->vm);
	}
	free(*pointer);
}

#define auto_promotion __attribute__((cleanup(promotion_free)))

static int add_part(struct promotion *promotion, struct vm *found, bool is_old, struct error *err)
{
	struct vm *vm = lifecycle_acquire(found, err);
	if (!vm)
		return error_result(err);
	promotion->parts[promotion->count++] = (struct part){ vm, is_old };
	return lifecycle_need_whole(vm, err);
}

static bool is_taken(const char *name)
{
	auto_vm struct vm *vm = registry_find(name, &(struct error){ 0 });
	auto_vm_list struct vm_list members = registry_in_stack(name);
	return vm || members.count > 0 || volumes_exist(name);
}

static void name_retired(char name[NAME_SIZE], const char *former)
{
	(void)snprintf(name, NAME_SIZE, "%.40s-old", former);
	for (unsigned number = 2; is_taken(name); number++)
		(void)snprintf(name, NAME_SIZE, "%.40s-old-%u", former, number);
}

static const char *stack_for(const struct promotion *promotion, const struct part *part)
{
	return !promotion->stack ? "" : part->is_old ? promotion->old_stack : promotion->stack;
}

static int plan_part(const struct promotion *promotion, struct part *part, struct error *err)
{
	const struct vm *vm = part->vm, *old = part->predecessor ? part->predecessor->vm : NULL;
	auto_json json_t *json = json_copy(vm->spec.json);

	copy_text(part->former_name, vm->name);
	/* A VM that was given no name goes by its id, which no other can take. */
	if (old)
		copy_text(part->name, strcmp(old->name, old->id) ? old->name : vm->id);
	else if (!promotion->stack)
		name_retired(part->name, vm->name);
	else if (!member_name(part->name, stack_for(promotion, part), &vm->member))
		copy_text(part->name, vm->id);

	if (old || part->is_old) {
		json_mirror(json, old ? old->spec.json : NULL, "ports");
		json_mirror(json, old ? old->spec.json : NULL, "last_ports");
	}
	if (old && json_array_size(old->spec.ports) && !vm->spec.has_network)
		return error_set(err, EINVAL, "%s has no network for the ports of %s", vm->name,
				 old->name);
	if (spec_parse(&part->spec, json, err) < 0)
		return error_result(err);
	if (old && vm->network && !(part->ports = network_claim_ports(old, err)))
		return error_result(err);
	return 0;
}

static void add_moves(json_t *moves, const char *from, const char *to)
{
	auto_json json_t *volumes = volumes_describe(from, &(struct error){ 0 });

	for (size_t i = 0; i < json_array_size(volumes); i++) {
		const char *key = json_text(json_array_get(volumes, i), "name");
		if (volume_type(volume_name(from, key).text))
			json_array_append_new(moves, json_pack("[ss]", volume_name(from, key).text,
							       volume_name(to, key).text));
	}
}

static json_t *describe(struct promotion *promotion)
{
	json_t *vms = json_object(), *moves = json_array();

	for_each_part (part, promotion)
		json_object_set_new(vms, part->vm->id,
				    json_pack("{ss sO ss}", "name", part->name, "spec",
					      part->spec.json, "stack",
					      stack_for(promotion, part)));
	if (promotion->stack) {
		add_moves(moves, promotion->stack, promotion->old_stack);
		add_moves(moves, promotion->branch, promotion->stack);
	}
	return json_pack("{so so}", "vms", vms, "volumes", moves);
}

/* This may be done any number of times. */
static int carry_out(json_t *plan, struct error *err)
{
	const char *id, *from, *to;
	json_t *change;
	size_t i;

	json_object_foreach (json_object_get(plan, "vms"), id, change) {
		auto_fd int dir = openat(host.store.vms, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		auto_json json_t *record = json_read_file(dir, FILE_RECORD, err);
		json_mirror(record, change, "name");
		json_mirror(record, change, "spec");
		json_mirror(json_object_get(record, "member"), change, "stack");
		if (record && json_write_file(dir, FILE_RECORD, record, true, err) < 0)
			return error_result(err);
	}
	json_array_foreach (json_object_get(plan, "volumes"), i, change)
		if (json_unpack(change, "[ss]", &from, &to) == 0 &&
		    renameat2(host.store.volumes, from, host.store.volumes, to, RENAME_NOREPLACE) <
			    0 &&
		    errno != EEXIST && errno != ENOENT)
			return error_errno(err, "renaming the volume %s", from);
	if (fsync(host.store.volumes) < 0 || unlinkat(host.store.root, FILE_PROMOTION, 0) < 0 ||
	    fsync(host.store.root) < 0)
		return error_errno(err, "syncing the store");
	return 0;
}

int promotion_recover(struct error *err)
{
	if (faccessat(host.store.root, FILE_PROMOTION, F_OK, 0) < 0)
		return 0;
	auto_json json_t *plan = json_read_file(host.store.root, FILE_PROMOTION, err);
	return plan ? carry_out(plan, err) : error_result(err);
}

static int rename_all(struct promotion *promotion, bool back, struct error *err)
{
	struct renaming renamings[MOST_VMS];

	for_each_part (part, promotion)
		renamings[part - promotion->parts] =
			(struct renaming){ part->vm, back ? part->former_name : part->name };
	return registry_rename(renamings, promotion->count, err);
}

/* Paused, so that it neither answers again nor, once hibernated, wakes for its old peers' packets.
 */
static int pause_old(struct promotion *promotion, struct error *err)
{
	for_each_part (part, promotion) {
		if (!part->is_old || part->vm->state != VM_RUNNING)
			continue;
		if (lifecycle_pause(part->vm, err) < 0)
			return error_result(err);
		part->was_paused = true;
	}
	return 0;
}

static int commit(struct promotion *promotion, json_t *plan, struct error *err)
{
	struct error ignored;
	if (pause_old(promotion, err) == 0 && operation_check(err) == 0 &&
	    rename_all(promotion, false, err) == 0 &&
	    json_write_file(host.store.root, FILE_PROMOTION, plan, true, err) == 0)
		return 0;

	rename_all(promotion, true, &ignored);
	for_each_part (part, promotion)
		if (part->was_paused)
			lifecycle_resume(part->vm, &ignored);
	return error_result(err);
}

static void warn_of_copies(const struct part *part)
{
	struct error warning;

	for_each_mount (mount, i, part->spec.mounts) {
		if (mount.type == MOUNT_BIND ? mount.home == HOME_HOST
					     : mount.type != MOUNT_VOLUME || mount.home != HOME_VM)
			continue;
		auto_free char *source = mount_host_path(&mount);
		error_format(&warning, 0, "%s keeps its copy of %s, and the original is as it was",
			     part->name, source);
		operation_warn(warning.message);
	}
}

/* Past the commit, a failure is only a warning. */
static void take_effect(struct promotion *promotion, json_t *plan)
{
	struct error err;

	for_each_part (part, promotion) {
		vm_set_spec(part->vm, &part->spec);
		registry_set_stack(part->vm, stack_for(promotion, part));
		network_leave_stack(part->vm);
	}
	for_each_part (part, promotion)
		if (network_rejoin_stack(part->vm, &err) < 0 ||
		    (part->predecessor &&
		     network_move_ports(part->predecessor->vm, part->vm, &part->ports, &err) < 0))
			operation_warn(err.message);
	for_each_part (part, promotion)
		if (part->is_old && network_move_ports(part->vm, NULL, &part->ports, &err) < 0)
			operation_warn(err.message);
	if (carry_out(plan, &err) < 0)
		operation_warn(err.message);

	for_each_part (part, promotion) {
		if (!part->is_old)
			warn_of_copies(part);
		else if (hibernate(part->vm, NULL, &err) < 0)
			operation_warn(err.message);
	}
}

static int promote(struct promotion *promotion, struct error *err)
{
	for_each_part (part, promotion)
		if (plan_part(promotion, part, err) < 0)
			return error_result(err);

	auto_json json_t *plan = describe(promotion);
	if (commit(promotion, plan, err) < 0)
		return error_result(err);
	take_effect(promotion, plan);
	return 0;
}

int op_promote(struct vm *child, struct vm *old, char old_name[NAME_SIZE], struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take(FILE_PROMOTION);
	auto_promotion struct promotion *promotion = allocated(calloc(1, sizeof(*promotion)));
	bool is_older = old->created_ns <= child->created_ns;

	if (child == old)
		return error_set(err, EINVAL, "%s cannot take its own place", child->name);
	if (add_part(promotion, is_older ? old : child, is_older, err) < 0 ||
	    add_part(promotion, is_older ? child : old, !is_older, err) < 0)
		return error_result(err);
	if (child->member.stack[0] || old->member.stack[0])
		return error_set(
			err, EINVAL,
			"%s is in a stack: `vmctl compose fork` and `vmctl compose promote` "
			"branch and keep that whole",
			(child->member.stack[0] ? child : old)->name);

	promotion->parts[is_older].predecessor = &promotion->parts[!is_older];
	if (promote(promotion, err) < 0)
		return error_wrap(err, "cannot promote %s", child->name);
	memcpy(old_name, promotion->parts[!is_older].name, NAME_SIZE);
	return 0;
}

static int add_members(struct promotion *promotion, struct error *err)
{
	auto_vm_list struct vm_list all = registry_all();
	auto_vm_list struct vm_list old = registry_in_stack(promotion->stack);
	auto_vm_list struct vm_list new = registry_in_stack(promotion->branch);

	if (!old.count || !new.count || strcmp(promotion->stack, promotion->branch) == 0)
		return error_set(err, ENOENT, "promoting needs two stacks, and %s is %s",
				 old.count ? promotion->branch : promotion->stack,
				 old.count && new.count ? "both" : "none");
	for (size_t i = 0, o = 0, n = 0; i < all.count && promotion->count < MOST_VMS; i++) {
		bool is_old = o < old.count && all.vms[i] == old.vms[o];
		bool is_new = n < new.count &&all.vms[i] == new.vms[n];
		o += is_old;
		n += is_new;
		if ((is_old || is_new) && add_part(promotion, all.vms[i], is_old, err) < 0)
			return error_result(err);
	}
	return promotion->count == old.count + new.count
		       ? 0
		       : error_set(err, EBUSY, "the stack has just changed; try again");
}

int op_promote_stack(const char *branch, const char *stack, char old_name[NAME_SIZE],
		     struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take(FILE_PROMOTION);
	auto_promotion struct promotion *promotion = allocated(calloc(1, sizeof(*promotion)));

	promotion->stack = stack;
	promotion->branch = branch;
	name_retired(promotion->old_stack, stack);
	if (add_members(promotion, err) < 0)
		return error_result(err);
	for_each_part (part, promotion)
		for_each_part (other, promotion)
			if (!part->is_old && other->is_old &&
			    member_is(&part->vm->member, &other->vm->member))
				part->predecessor = other;
	memcpy(old_name, promotion->old_stack, NAME_SIZE);
	return promote(promotion, err) < 0 ? error_wrap(err, "cannot promote %s", branch) : 0;
}
