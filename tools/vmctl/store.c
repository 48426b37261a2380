/* vmctl store create */
#include "base/units.h"
#include "base/util.h"
#include "client.h"
#include "command.h"

static uint64_t size;

static void print_fstab_field(const char *text)
{
	for (; *text; text++)
		if ((unsigned char)*text <= ' ' || *text == '\\')
			printf("\\%03o", (unsigned char)*text);
		else
			putchar(*text);
	putchar(' ');
}

static void describe(const json_t *store)
{
	const char *dir = json_text(store, "store"), *image = json_text(store, "image");
	printf("Mounted %s%s on %s. To use it, set VMFORK_STORE to that directory.\n",
	       json_is_true(json_object_get(store, "created")) ? "" : "the existing ", image, dir);
	printf("To make the mount permanent, run this command at each boot, or add this line to\n"
	       "/etc/fstab, which does without direct I/O and so caches the store twice:\n\n");
	print_fstab_field(image);
	print_fstab_field(dir);
	puts("xfs loop,noatime,nodev,nosuid,nofail 0 0");
}

static int create(char **operands)
{
	signal(SIGCHLD, SIG_DFL);

	auto_outcome struct outcome outcome = { 0 };
	struct vmfork_store_options request = { sizeof(request), .capacity = size };
	if (outcome_check(&outcome, vmfork_store_create(operands[0], &request, &outcome.result,
							&outcome.error)) < 0)
		return FAILED;

	auto_json json_t *store = outcome_json(&outcome);
	uint64_t actual = (uint64_t)json_integer_value(json_object_get(store, "size"));
	if (size && actual / MIB != size / MIB)
		report("warning: %s exists, and keeps its size of %s", json_text(store, "image"),
		       format_size(actual).text);
	if (globals.json)
		print_json(store);
	else
		describe(store);
	return 0;
}

static const struct option options[] = {
	{ "size", 0, "SIZE", "The most that it can hold; the image is sparse", .size = &size },
	{ 0 },
};

const struct command command_store_create = {
	.name = "store create",
	.operands = "DIR",
	.summary = "Make a store with reflinks: an XFS image, DIR.img, mounted on DIR",
	.min_operands = 1,
	.max_operands = 1,
	.options = options,
	.run = create,
};
