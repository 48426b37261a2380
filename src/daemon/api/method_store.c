/* Methods about volumes, and about what takes the store's space. */
#include <sys/stat.h>

#include "daemon/api/call.h"
#include "daemon/vm/volumes.h"
#include "store/file_usage.h"

int method_volume_list(struct call *call, struct error *err)
{
	json_t *volumes = volumes_describe(NULL, err);
	call->result = json_pack("{so}", "volumes", volumes);
	return volumes ? 0 : error_result(err);
}

int method_volume_remove(struct call *call, struct error *err)
{
	return volume_remove(json_text(call->params, "stack"), param_text(call, "name"), err);
}

int method_stack_remove_volumes(struct call *call, struct error *err)
{
	return volumes_prune(param_text(call, "stack"), NULL, err);
}

/* The images' directory also has the file of their names. */
static int count_entry(void *count, const char *name, struct error *err)
{
	(void)err;
	*(int *)count += strcmp(name, "names.json") != 0;
	return 0;
}

int method_usage(struct call *call, struct error *err)
{
	const struct store *store = &host.store;
	const struct {
		const char *name;
		int dir;
	} kinds[] = { { "images", store->images },
		      { "vms", store->vms },
		      { "snapshots", store->snapshots },
		      { "volumes", store->volumes } };
	uint64_t total, available;

	store_space(store, &total, &available);
	call->result = json_pack("{sI sI s[]}", "total_bytes", (json_int_t)total, "free_bytes",
				 (json_int_t)available, "kinds");
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		int count = 0;
		if (tree_for_each(kinds[i].dir, count_entry, &count, err) < 0)
			return error_result(err);
		json_array_append_new(json_object_get(call->result, "kinds"),
				      json_pack("{ss si sI}", "kind", kinds[i].name, "count", count,
						"bytes", (json_int_t)tree_usage(kinds[i].dir)));
	}
	return 0;
}
