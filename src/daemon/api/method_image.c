/* Methods that get, list and remove images. */
#include "daemon/api/pull.h"
#include "daemon/host/pulls.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/volumes.h"
#include "service/name_lock.h"

static int answer_with(struct call *call, const struct image *image, int is_new, struct error *err)
{
	auto_json json_t *found = is_new < 0 ? NULL : images_describe(image->id.text, err);
	if (!found)
		return error_result(err);

	call->result = json_incref(json_array_get(found, 0));
	json_object_set_new(call->result, "new", json_boolean(is_new));
	return call->result ? 0 : error_set(err, ENOENT, "the image has been removed meanwhile");
}

int method_image_pull(struct call *call, struct error *err)
{
	struct image image;
	return answer_with(call, &image, pull_image(call, "always", &image, err), err);
}

int method_image_import(struct call *call, struct error *err)
{
	struct image image, existing;
	if (images_set_tag(&image, param_text(call, "tag"), err) < 0)
		return error_result(err);

	auto_name_lock struct name_lock lock = name_lock_take("pull %s", image.name);
	if (param_flag(call, "if_missing") && images_find(image.name, &existing, err) == 0)
		return answer_with(call, &existing, false, err);
	struct run_files files = { call->peer, param_text(call, "rootfs") };
	return answer_with(call, &image, op_import_image(&files, &image, err) ?: true, err);
}

int method_image_pulls(struct call *call, struct error *err)
{
	(void)err;
	call->result = json_pack("{so}", "pulls", pulls_describe());
	return 0;
}

int method_image_list(struct call *call, struct error *err)
{
	json_t *images = images_describe(NULL, err);
	if (!images)
		return error_result(err);
	call->result = json_pack("{so}", "images", images);
	return 0;
}

int method_image_remove(struct call *call, struct error *err)
{
	struct image image;
	if (images_find(param_text(call, "image"), &image, err) < 0)
		return error_result(err);
	int deleted = images_remove(&image, err);
	if (deleted < 0)
		return deleted;
	call->result = json_pack("{ss ss? sb}", "id", image.id.text, "name",
				 image.name[0] ? image.name : NULL, "deleted", deleted);
	return 0;
}

static bool is_used(const char *id)
{
	auto_vm_list struct vm_list all = registry_all();

	for (size_t i = 0; i < all.count; i++) {
		hold(&all.vms[i]->lock);
		if (strcmp(all.vms[i]->spec.image_id ?: "", id) == 0)
			return true;
	}
	return false;
}

int method_prune(struct call *call, struct error *err)
{
	auto_json json_t *images = images_describe(NULL, err);
	if (!images)
		return error_result(err);

	call->result = json_pack("{s[] s[] s[]}", "images", "snapshots", "volumes");
	for (size_t i = 0; i < json_array_size(images); i++) {
		const json_t *described = json_array_get(images, i);
		struct image image = { 0 };
		copy_text(image.id.text, json_text(described, "id"));

		if (is_used(image.id.text))
			continue;
		if (!param_flag(call, "all") &&
		    json_array_size(json_object_get(described, "names")))
			images_trim(image.id.text);
		else if (images_remove(&image, err) >= 0)
			json_array_append_new(json_object_get(call->result, "images"),
					      json_string(image.id.text));
		else if (err->code != ENOENT)
			return error_result(err);
	}
	if (param_flag(call, "all") &&
	    op_prune_pulled(json_object_get(call->result, "snapshots"), err) < 0)
		return error_result(err);
	if (!param_flag(call, "volumes"))
		return 0;

	auto_json json_t *volumes = json_array(), *stacks = json_object();
	int result = volumes_prune(NULL, volumes, err);
	for (size_t i = 0; i < json_array_size(volumes); i++) {
		const json_t *volume = json_array_get(volumes, i);
		const char *stack = json_text(volume, "stack");
		if (!json_object_get(stacks, stack))
			json_array_append(json_object_get(call->result, "volumes"),
					  json_object_get(volume, stack[0] ? "stack" : "name"));
		if (stack[0])
			json_object_set(stacks, stack, json_true());
	}
	return result;
}
