/* Methods that compare a branch, and keep it. */
#include "daemon/api/call.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/images.h"

int method_diff(struct call *call, struct error *err)
{
	auto_vm struct vm *vm = call_find(call, err), *other = NULL;
	if (!vm ||
	    (param(call, "other") && !(other = registry_find(param_text(call, "other"), err))))
		return error_result(err);
	call->result = json_pack("{s[]}", "changes");
	return op_diff(vm, other, json_object_get(call->result, "changes"), err);
}

int method_commit(struct call *call, struct error *err)
{
	struct image image = { 0 };
	auto_acquired struct vm *vm = images_set_tag(&image, param_text(call, "tag"), err) < 0
					      ? NULL
					      : call_acquire(call, err);
	auto_json json_t *found =
		!vm || op_commit(vm, &image, err) < 0 ? NULL : images_describe(image.id.text, err);
	if (!found)
		return error_result(err);
	call->result = json_incref(json_array_get(found, 0));
	return call->result ? 0 : error_set(err, ENOENT, "the image has been removed meanwhile");
}

int method_promote(struct call *call, struct error *err)
{
	char old_name[NAME_SIZE];
	auto_vm struct vm *vm = call_find(call, err);
	if (!vm)
		return error_result(err);

	const char *target = param_text(call, "over") ?: vm->parent;
	auto_vm struct vm *old = registry_find(target, err);
	if (!old && !param(call, "over"))
		return error_set(err, ENOENT,
				 "%s has no parent; name the VM whose place it is to take",
				 vm->name);
	if (!old || op_promote(vm, old, old_name, err) < 0)
		return error_result(err);
	call->result = json_pack("{ss ss}", "name", vm->name, "old", old_name);
	return 0;
}

int method_stack_promote(struct call *call, struct error *err)
{
	char old_name[NAME_SIZE];
	if (op_promote_stack(param_text(call, "stack"), param_text(call, "over"), old_name, err) <
	    0)
		return error_result(err);
	call->result = json_pack("{sO ss}", "name", param(call, "over"), "old", old_name);
	return 0;
}
