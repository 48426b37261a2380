#include "convert/changeset.h"

#include <limits.h>

#include "convert/layer.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"

static const char *path_of(struct archive_entry *entry)
{
	const char *path = archive_entry_pathname(entry);
	return path ? path : "";
}

/* Its name alone makes an entry a whiteout, whatever its type. Returns that name, or NULL. */
static const char *whiteout_name(struct archive_entry *entry)
{
	const char *path = path_of(entry), *name = path + strlen(path);
	while (name > path && name[-1] == '/')
		name--;
	while (name > path && name[-1] != '/')
		name--;
	return starts_with(name, WHITEOUT) ? name : NULL;
}

static bool has_content(struct archive_entry *entry)
{
	return !whiteout_name(entry) && !archive_entry_hardlink(entry) &&
	       archive_entry_filetype(entry) == AE_IFREG;
}

static void apply_whiteout(struct tree *tree, const char *path, const char *whiteout)
{
	auto_free char *directory = duplicate(path);
	auto_free char *name = duplicate(whiteout);
	directory[whiteout - path] = '\0';
	name[strcspn(name, "/")] = '\0';
	tree_hide(tree, directory, strcmp(name, OPAQUE) == 0 ? NULL : name + strlen(WHITEOUT));
}

/* Archives that were made on other systems have others. */
static bool is_linux_xattr(const char *name)
{
	return starts_with(name, "user.") || starts_with(name, "security.") ||
	       starts_with(name, "trusted.") || starts_with(name, "system.posix_acl_");
}

static struct xattr *read_xattrs(struct archive_entry *entry)
{
	struct xattr *list = NULL;
	const char *name;
	const void *value;
	size_t size;

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
		if (!is_linux_xattr(name))
			continue;
		struct xattr *xattr = allocate(sizeof(*xattr) + size);
		*xattr = (struct xattr){ list, duplicate(name), size };
		memcpy(xattr->value, value, size);
		list = xattr;
	}
	return list;
}

static int read_node(struct node *node, struct archive_entry *entry, struct error *err)
{
	la_int64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
	if ((uint64_t)uid >= UINT32_MAX || (uint64_t)gid >= UINT32_MAX)
		return error_set(err, EINVAL, "its owner, %jd:%jd, is impossible", (intmax_t)uid,
				 (intmax_t)gid);
	node->attributes = (struct attributes){
		.mode = archive_entry_mode(entry),
		.uid = (uint32_t)uid,
		.gid = (uint32_t)gid,
		.mtime = { archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) },
		.xattrs = read_xattrs(entry),
	};

	const char *target = archive_entry_symlink(entry);
	switch (archive_entry_filetype(entry)) {
	case AE_IFREG:
		node->size = (uint64_t)archive_entry_size(entry);
		return 0;
	case AE_IFLNK:
		if (!target || !target[0] || strlen(target) >= PATH_MAX)
			return error_set(err, EINVAL, "a link's target must have 1 to %d bytes",
					 PATH_MAX - 1);
		node->target = duplicate(target);
		node->attributes.mode = S_IFLNK | ACCESSPERMS;
		return 0;
	case AE_IFCHR:
	case AE_IFBLK:
		node->device = archive_entry_rdev(entry);
		return 0;
	case AE_IFDIR:
	case AE_IFIFO:
		return 0;
	default:
		return error_set(err, EINVAL, "it is no kind of file that an image can hold");
	}
}

static int apply_hard_link(struct tree *tree, const char *path, const char *target,
			   struct error *err)
{
	struct node *node = tree_find(tree, target);
	if (!node || S_ISDIR(node->attributes.mode))
		return error_set(err, EINVAL, "it is a hard link to %.200s, which is %s", target,
				 node ? "a directory" : "not in the image");
	return tree_put(tree, path, node, err);
}

struct application {
	struct changeset *changeset;
	struct tree *tree;
	uint64_t size;
};

static int apply_node(struct application *application, struct archive_entry *entry,
		      struct error *err)
{
	struct node *node = allocate(sizeof(*node));
	if (read_node(node, entry, err) < 0)
		return error_result(err);

	/* By the header, before any of it has been decompressed. */
	if (node->size > LAYER_MAX_SIZE - application->size)
		return error_set(err, EFBIG, "it takes the layer over the limit of %ju GiB",
				 (uintmax_t)(LAYER_MAX_SIZE / GIB));
	application->size += node->size;

	if (has_content(entry)) {
		struct content *content = allocate(sizeof(*content));
		content->node = node;
		STAILQ_INSERT_TAIL(&application->changeset->contents, content, link);
	}
	return tree_put(application->tree, path_of(entry), node, err);
}

static int apply_entry(void *context, struct archive *tar, struct archive_entry *entry,
		       struct error *err)
{
	(void)tar;
	struct application *application = context;
	const char *path = path_of(entry), *linked = archive_entry_hardlink(entry);

	if (whiteout_name(entry))
		apply_whiteout(application->tree, path, whiteout_name(entry));
	else if ((linked ? apply_hard_link(application->tree, path, linked, err)
			 : apply_node(application, entry, err)) < 0)
		return error_wrap(err, "%.200s", path);
	return 0;
}

int changeset_apply(struct changeset *changeset, struct tree *tree, struct error *err)
{
	STAILQ_INIT(&changeset->contents);
	tree->layer++;
	return layer_read(changeset->fd, changeset->diff_id, apply_entry,
			  &(struct application){ changeset, tree }, err);
}

struct writing {
	struct ext4 *ext4;
	const struct content *next;
};

static int write_entry(void *context, struct archive *tar, struct archive_entry *entry,
		       struct error *err)
{
	struct writing *writing = context;
	if (!has_content(entry))
		return 0;
	if (!writing->next)
		return error_set(err, EBADMSG, "it changed while it was being read");
	const struct node *node = writing->next->node;
	writing->next = STAILQ_NEXT(writing->next, link);
	if (node->links == 0 || node->size == 0)
		return 0;

	if (ext4_allocate(writing->ext4, node, err) < 0)
		return error_result(err);
	const void *bytes;
	size_t size;
	la_int64_t offset;
	int result;
	while ((result = archive_read_data_block(tar, &bytes, &size, &offset)) == ARCHIVE_OK)
		if (ext4_write(writing->ext4, node, (uint64_t)offset, bytes, size, err) < 0)
			return error_result(err);
	return result == ARCHIVE_EOF ? 0 : layer_damaged(tar, err);
}

int changeset_write(struct changeset *changeset, struct ext4 *ext4, struct error *err)
{
	const struct content *content;
	STAILQ_FOREACH (content, &changeset->contents, link)
		if (content->node->links > 0 && content->node->size > 0)
			break;
	if (!content)
		return 0;
	return layer_read(changeset->fd, NULL, write_entry,
			  &(struct writing){ ext4, STAILQ_FIRST(&changeset->contents) }, err);
}
