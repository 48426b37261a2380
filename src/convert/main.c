/*
 * vmfork-convert DIFF_ID...: makes an ext4 file system of an image's layers. Descriptor 3 is the
 * empty file for it, and the layers follow from 4, the lowest first. It confines itself before it
 * reads any of them. A failure is one line on stderr.
 */
#include <ctype.h>

#include "base/util.h"
#include "convert/changeset.h"
#include "convert/confine.h"

#define DISK_FD 3

/* For e2fsck. */
static int add_lost_and_found(struct tree *tree, struct error *err)
{
	if (tree_find(tree, "lost+found"))
		return 0;
	struct node *node = allocate(sizeof(*node));
	node->attributes.mode = S_IFDIR | S_IRWXU;
	return tree_put(tree, "lost+found", node, err);
}

static int convert(char **diff_ids, int count, struct error *err)
{
	struct changeset *layers = allocate(((size_t)count + 1) * sizeof(*layers));
	struct tree tree = tree_new();
	struct ext4 ext4;

	for (int i = 0; i < count; i++) {
		layers[i] = (struct changeset){ DISK_FD + 1 + i, diff_ids[i] };
		if (changeset_apply(&layers[i], &tree, err) < 0)
			return error_wrap(err, "layer %d of %d", i + 1, count);
	}
	if (add_lost_and_found(&tree, err) < 0 || ext4_create(&ext4, DISK_FD, &tree, err) < 0)
		return error_result(err);
	for (int i = 0; i < count; i++)
		if (changeset_write(&layers[i], &ext4, err) < 0)
			return error_wrap(err, "layer %d of %d", i + 1, count);
	return ext4_finish(&ext4, err);
}

int main(int argc, char **argv)
{
	struct error err;
	struct stat disk;

	if (fstat(DISK_FD, &disk) < 0 || !S_ISREG(disk.st_mode) || disk.st_size > 0)
		error_format(&err, EINVAL, "vmfork-convert: only vmforkd starts this program");
	else if (confine(&err) == 0 && convert(argv + 1, argc - 1, &err) == 0)
		return EXIT_SUCCESS;

	for (char *c = err.message; *c; c++)
		if (iscntrl((unsigned char)*c))
			*c = '?';
	(void)fprintf(stderr, "%s\n", err.message);
	return EXIT_FAILURE;
}
