/* vmctl pull, push, images, rmi and prune */
#include "images.h"
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "pull.h"
#include "table.h"

#define SHORT_ID 12

static struct pull pull = { .policy = "always" };
static bool quiet, all, volumes, force;

static int print_moved(json_t *moved, const char *field)
{
	auto_json json_t *result = moved;
	if (result && globals.json)
		print_json(result);
	else if (result)
		puts(json_text(result, field));
	return result ? 0 : FAILED;
}

static int pull_one(char **operands)
{
	if (pull.tag && pull.snapshot)
		return fail("--tag names an image, and --name a snapshot: give one of them");
	pull.image = operands[0];
	pull.takes_snapshot = !pull.tag;

	auto_json json_t *pulled = pull.snapshot ? pull_snapshot(&pull) : pull_image(&pull);
	if (!json_object_get(pulled, "id"))
		return print_moved(take_ptr(pulled), "name");
	image_print(pulled);
	return 0;
}

static int push(char **operands)
{
	return print_moved(push_snapshot(&(struct pull){ operands[1], .snapshot = operands[0],
							 .insecure = pull.insecure }),
			   "digest");
}

void image_print(const json_t *image)
{
	if (globals.json)
		print_json(image);
	else
		printf("%.*s\n", SHORT_ID, json_text(image, "id"));
}

static void add_row(struct table *table, const json_t *image, const char *name)
{
	auto_free char *id = allocated(strndup(json_text(image, "id"), SHORT_ID));
	table_add(table, name ? name : "<none>");
	table_add(table, id);
	table_add(table, json_text(image, "created"));
	table_add_size(table, json_object_get(image, "size"));
}

static int list(char **operands)
{
	(void)operands;
	auto_json json_t *images = client_list("image.list", NULL, "images");
	if (!images)
		return FAILED;
	if (globals.json) {
		print_json(images);
		return 0;
	}

	size_t i;
	const json_t *image;
	if (quiet) {
		json_array_foreach (images, i, image)
			image_print(image);
		return 0;
	}
	struct table table = table_new((const char *[]){ "NAME", "ID", "CREATED", "SIZE", NULL });
	json_array_foreach (images, i, image) {
		const json_t *names = json_object_get(image, "names");
		for (size_t n = 0; n == 0 || n < json_array_size(names); n++)
			add_row(&table, image, json_string_value(json_array_get(names, n)));
	}
	table_finish(&table);
	return 0;
}

static int remove_one(struct vmfork_store *store, const char *image)
{
	(void)store;
	auto_json json_t *params = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };
	if (params_set_image(params, image) < 0 ||
	    client_call("image.remove", params, &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, image);
	return 0;
}

static int commit(char **operands)
{
	auto_json json_t *more = allocated(json_object());
	auto_json json_t *image = params_set_text(more, "tag", operands[1]) < 0
					  ? NULL
					  : client_ask_vm("vm.commit", operands[0], take_ptr(more));
	if (image)
		image_print(image);
	return image ? 0 : FAILED;
}

static int prune(char **operands)
{
	(void)operands;
	auto_json json_t *params = allocated(json_pack("{sb sb}", "all", all, "volumes", volumes));
	auto_outcome struct outcome outcome = { 0 };
	if (client_call("store.prune", params, &outcome) < 0)
		return FAILED;
	if (globals.json) {
		puts(vmfork_result_json(outcome.result));
		return 0;
	}

	const char *item;
	for (size_t i = 0; (item = vmfork_result_item(outcome.result, "images", i)); i++)
		printf("image %.*s\n", SHORT_ID, item);
	for (size_t i = 0; (item = vmfork_result_item(outcome.result, "snapshots", i)); i++)
		printf("snapshot %s\n", item);
	for (size_t i = 0; (item = vmfork_result_item(outcome.result, "volumes", i)); i++)
		printf("volumes of %s\n", item);
	return 0;
}

static const struct option pull_options[] = {
	{ "tag", 't', "NAME[:TAG]", "Keep an image under this name", .text = &pull.tag },
	{ "name", 0, "SNAPSHOT", "Keep a snapshot under this name", .text = &pull.snapshot },
	INSECURE_OPTION(pull),
	{ 0 },
};

static const struct option push_options[] = {
	INSECURE_OPTION(pull),
	{ 0 },
};

static const struct option images_options[] = {
	{ "quiet", 'q', NULL, "Print only ids", .flag = &quiet },
	{ 0 },
};

/* Docker's -f is taken, though there is never a question to skip or a refusal to override. */
static const struct option rmi_options[] = {
	{ "force", 'f', .flag = &force },
	{ 0 },
};

static const struct option prune_options[] = {
	{ "all", 'a', NULL, "Also images that have a name, and pulled snapshots", .flag = &all },
	{ "volumes", 0, NULL, "Also the volumes that no VM or stack has", .flag = &volumes },
	{ "force", 'f', .flag = &force },
	{ 0 },
};

const struct command command_pull = {
	.name = "pull",
	.operands = "REF",
	.summary = "Get an image or a snapshot from a registry, or an image from a file",
	.min_operands = 1,
	.max_operands = 1,
	.options = pull_options,
	.run = pull_one,
};

const struct command command_push = {
	.name = "push",
	.operands = "SNAPSHOT REF",
	.summary = "Put a snapshot in a registry, with all the secrets that its guest has",
	.min_operands = 2,
	.max_operands = 2,
	.options = push_options,
	.run = push,
};

const struct command command_images = {
	.name = "images",
	.summary = "List images",
	.options = images_options,
	.run = list,
};

const struct command command_rmi = {
	.name = "rmi",
	.operands = "IMAGE...",
	.summary = "Remove images; the VMs that were made from them stay whole",
	.min_operands = 1,
	.max_operands = MANY,
	.options = rmi_options,
	.run_each = remove_one,
};

const struct command command_prune = {
	.name = "prune",
	.summary = "Remove the nameless images that no VM was made from",
	.options = prune_options,
	.run = prune,
};

const struct command command_commit = {
	.name = "commit",
	.operands = "VM NAME[:TAG]",
	.summary = "Make an image of a VM's root disk",
	.min_operands = 2,
	.max_operands = 2,
	.run = commit,
};
