#include "convert/ext4.h"

#include <sys/sysmacros.h>

#include "base/io.h"
#include "base/util.h"

#define DIRECTORY_ROOM (EXT4_BLOCK - sizeof(struct ext2_dir_entry_tail))
#define LATEST_TIME ((INT64_C(1) << 34) + INT32_MIN - 1)

static bool is_directory(const struct node *node)
{
	return S_ISDIR(node->attributes.mode);
}

static bool has_target_in_inode(const struct node *node)
{
	return node->target && strlen(node->target) < EXT2_N_BLOCKS * sizeof(uint32_t);
}

/* Numbering and measuring. */

struct census {
	uint32_t next_number;
	uint64_t blocks;
	struct node *directory;
	size_t used; /* Of the directory's last block. */
};

static unsigned record_size(const char *name)
{
	return EXT2_DIR_REC_LEN(strlen(name));
}

static int count_node(struct census *census, struct node *node, struct error *err);

static int count_name(void *context, struct name *name, struct error *err)
{
	struct census *census = context;
	struct node *node = name->node;

	if (census->used + record_size(name->text) > DIRECTORY_ROOM) {
		census->directory->size += EXT4_BLOCK;
		census->used = 0;
	}
	census->used += record_size(name->text);
	census->directory->links += is_directory(node);

	if (++node->links > EXT2_LINK_MAX)
		return error_set(err, EMLINK, "%s has more than %d hard links", name->text,
				 EXT2_LINK_MAX);
	if (node->number)
		return 0;
	node->number = census->next_number++;
	return count_node(census, node, err);
}

static int count_node(struct census *census, struct node *node, struct error *err)
{
	if (is_directory(node)) {
		struct census inner = { census->next_number, census->blocks, node,
					record_size(".") + record_size("..") };
		node->links = 2;
		node->size = EXT4_BLOCK;
		if (tree_for_each(node, count_name, &inner, err) < 0)
			return error_result(err);
		census->next_number = inner.next_number;
		census->blocks = inner.blocks;
	} else if (node->target) {
		node->size = strlen(node->target);
	}
	census->blocks += has_target_in_inode(node) ? 0 : DIV_ROUND_UP(node->size, EXT4_BLOCK);
	census->blocks += node->attributes.xattrs != NULL;
	return 0;
}

/* Blocks. */

int ext4_allocate(struct ext4 *ext4, const struct node *node, struct error *err)
{
	blk64_t count = DIV_ROUND_UP(node->size, EXT4_BLOCK);
	errcode_t code = ext2fs_fallocate(ext4->fs, EXT2_FALLOCATE_FORCE_INIT, node->number, NULL,
					  ext4->next_block, 0, count);
	if (code == 0)
		code = ext2fs_bmap2(ext4->fs, node->number, NULL, NULL, 0, count - 1, NULL,
				    &ext4->next_block);
	return ext4_check(code, "allocating a file", err);
}

/* Where a byte of the file is on the disk, and how many follow it there. */
static int locate(const struct ext4 *ext4, const struct node *node, uint64_t offset,
		  uint64_t *position, uint64_t *length, struct error *err)
{
	ext2_extent_handle_t handle = NULL;
	struct ext2fs_extent extent = { 0 };

	errcode_t code = ext2fs_extent_open(ext4->fs, node->number, &handle);
	if (code == 0)
		code = ext2fs_extent_goto(handle, offset / EXT4_BLOCK);
	if (code == 0)
		code = ext2fs_extent_get(handle, EXT2_EXTENT_CURRENT, &extent);
	ext2fs_extent_free(handle);

	uint64_t skipped = offset - extent.e_lblk * EXT4_BLOCK;
	*position = extent.e_pblk * EXT4_BLOCK + skipped;
	*length = extent.e_len * EXT4_BLOCK - skipped;
	return ext4_check(code, "finding a file's blocks", err);
}

/* Not through libext2fs, which would write a block at a time. */
int ext4_write(struct ext4 *ext4, const struct node *node, uint64_t offset, const char *bytes,
	       size_t size, struct error *err)
{
	if (offset > node->size || size > node->size - offset)
		return error_set(err, EBADMSG, "a file is longer than its header says");

	for (uint64_t position, length; size > 0;
	     offset += length, bytes += length, size -= length) {
		if (locate(ext4, node, offset, &position, &length, err) < 0)
			return error_result(err);
		length = MIN(length, size);
		if (pwrite_full(ext4->fd, bytes, length, position) < 0)
			return error_errno(err, "writing to the store");
	}
	return 0;
}

/* Directories, a block at a time: ext2fs_link() would search all of one for each name. */

struct listing {
	struct ext4 *ext4;
	const struct node *directory;
	uint64_t offset;
	size_t used;
	struct ext2_dir_entry *last;
	_Alignas(uint32_t) char block[EXT4_BLOCK + sizeof(struct ext2_dir_entry)];
};

static int flush_listing(struct listing *listing, struct error *err)
{
	ext2_filsys fs = listing->ext4->fs;
	uint64_t position, length;
	if (locate(listing->ext4, listing->directory, listing->offset, &position, &length, err) < 0)
		return error_result(err);

	listing->last->rec_len += DIRECTORY_ROOM - listing->used;
	ext2fs_initialize_dirent_tail(fs, EXT2_DIRENT_TAIL(listing->block, EXT4_BLOCK));
	errcode_t code = ext2fs_write_dir_block4(fs, position / EXT4_BLOCK, listing->block, 0,
						 listing->directory->number);
	memset(listing->block, 0, sizeof(listing->block));
	listing->offset += EXT4_BLOCK;
	listing->used = 0;
	return ext4_check(code, "writing a directory", err);
}

static int list_name(void *context, struct name *name, struct error *err)
{
	static const uint8_t types[] = {
		[DT_REG] = EXT2_FT_REG_FILE, [DT_DIR] = EXT2_FT_DIR,   [DT_CHR] = EXT2_FT_CHRDEV,
		[DT_BLK] = EXT2_FT_BLKDEV,   [DT_FIFO] = EXT2_FT_FIFO, [DT_LNK] = EXT2_FT_SYMLINK,
	};
	struct listing *listing = context;
	unsigned size = record_size(name->text);
	if (listing->used + size > DIRECTORY_ROOM && flush_listing(listing, err) < 0)
		return error_result(err);

	struct ext2_dir_entry *record = listing->last = (void *)(listing->block + listing->used);
	record->inode = name->node->number;
	record->rec_len = (uint16_t)size;
	ext2fs_dirent_set_name_len(record, (int)strlen(name->text));
	ext2fs_dirent_set_file_type(record, types[IFTODT(name->node->attributes.mode)]);
	memcpy(record->name, name->text, strlen(name->text));
	listing->used += size;
	return 0;
}

static int write_listing(struct ext4 *ext4, struct node *directory, struct error *err)
{
	auto_free struct listing *listing = allocate(sizeof(*listing));
	listing->ext4 = ext4;
	listing->directory = directory;

	if (ext4_allocate(ext4, directory, err) < 0 ||
	    list_name(listing, &(struct name){ ".", directory }, err) < 0 ||
	    list_name(listing, &(struct name){ "..", directory->parent }, err) < 0 ||
	    tree_for_each(directory, list_name, listing, err) < 0)
		return error_result(err);
	return flush_listing(listing, err);
}

/* Inodes. */

/* Two more bits of seconds, beside the nanoseconds, reach the year 2446. */
static void set_times(struct ext2_inode_large *inode, struct timespec time)
{
	int64_t seconds = MIN(MAX(time.tv_sec, INT32_MIN), LATEST_TIME);
	uint32_t extra = (uint32_t)((seconds - (int32_t)seconds) >> 32) | (uint32_t)time.tv_nsec
										  << 2;

	inode->i_atime = inode->i_ctime = inode->i_mtime = inode->i_crtime = (uint32_t)seconds;
	inode->i_atime_extra = inode->i_ctime_extra = extra;
	inode->i_mtime_extra = inode->i_crtime_extra = extra;
}

static errcode_t set_content(ext2_filsys fs, const struct node *node, struct ext2_inode *inode)
{
	unsigned high = major(node->device), low = minor(node->device);
	mode_t mode = node->attributes.mode;

	if (has_target_in_inode(node)) {
		memcpy(inode->i_block, node->target, node->size);
	} else if (S_ISCHR(mode) || S_ISBLK(mode)) {
		inode->i_block[high > UINT8_MAX || low > UINT8_MAX] =
			(low & UINT8_MAX) | high << 8 | (low & ~UINT8_MAX) << 12;
	} else if (!S_ISFIFO(mode)) {
		/* Opening an inode that has no blocks gives it an empty extent tree. */
		ext2_extent_handle_t handle;
		errcode_t code = ext2fs_extent_open2(fs, node->number, inode, &handle);
		if (code)
			return code;
		ext2fs_extent_free(handle);
	}
	return 0;
}

static int write_inode(ext2_filsys fs, const struct node *node, struct error *err)
{
	const struct attributes *attributes = &node->attributes;
	struct ext2_inode_large inode = {
		.i_mode = (uint16_t)attributes->mode,
		.i_uid = (uint16_t)attributes->uid,
		.i_gid = (uint16_t)attributes->gid,
		.osd2.linux2.l_i_uid_high = attributes->uid >> 16,
		.osd2.linux2.l_i_gid_high = attributes->gid >> 16,
		.i_size = (uint32_t)node->size,
		.i_size_high = node->size >> 32,
		/* 1 stands for more subdirectories than can be counted. */
		.i_links_count = node->links > EXT2_LINK_MAX ? 1 : node->links,
		.i_extra_isize = sizeof(inode) - EXT2_GOOD_OLD_INODE_SIZE,
	};
	set_times(&inode, attributes->mtime);
	ext2fs_inode_alloc_stats2(fs, node->number, 1, is_directory(node));

	errcode_t code = set_content(fs, node, EXT2_INODE(&inode));
	if (code == 0)
		code = ext2fs_write_inode_full(fs, node->number, EXT2_INODE(&inode), sizeof(inode));
	return ext4_check(code, "writing its inode", err);
}

static int write_xattrs(ext2_filsys fs, const struct node *node, struct error *err)
{
	struct ext2_xattr_handle *handle;
	if (!node->attributes.xattrs)
		return 0;
	if (ext4_check(ext2fs_xattrs_open(fs, node->number, &handle), "opening it", err) < 0)
		return error_result(err);

	errcode_t code = ext2fs_xattrs_read(handle);
	for (const struct xattr *xattr = node->attributes.xattrs; xattr && !code;
	     xattr = xattr->next)
		code = ext2fs_xattr_set(handle, xattr->name, xattr->value, xattr->size);
	ext2fs_xattrs_close(&handle);
	return ext4_check(code, "storing its extended attributes, which must fit in 4 KiB", err);
}

static int write_name(void *context, struct name *name, struct error *err)
{
	struct ext4 *ext4 = context;
	struct node *node = name->node;
	if (ext2fs_test_inode_bitmap2(ext4->fs->inode_map, node->number))
		return 0;

	if (write_inode(ext4->fs, node, err) < 0 || write_xattrs(ext4->fs, node, err) < 0)
		return error_wrap(err, "%s", name->text);
	if (is_directory(node))
		return write_listing(ext4, node, err) < 0
			       ? error_result(err)
			       : tree_for_each(node, write_name, ext4, err);
	if (!node->target || has_target_in_inode(node))
		return 0;
	if (ext4_allocate(ext4, node, err) < 0)
		return error_result(err);
	return ext4_write(ext4, node, 0, node->target, node->size, err);
}

int ext4_create(struct ext4 *ext4, int fd, struct tree *tree, struct error *err)
{
	struct census census = { .next_number = EXT2_GOOD_OLD_FIRST_INO };
	*ext4 = (struct ext4){ .fd = fd };
	tree->root->number = EXT2_ROOT_INO;

	if (count_node(&census, tree->root, err) < 0 ||
	    ext4_format(&ext4->fs, fd, census.blocks, census.next_number, err) < 0)
		return error_result(err);
	return write_name(ext4, &(struct name){ "/", tree->root }, err);
}

int ext4_finish(struct ext4 *ext4, struct error *err)
{
	errcode_t code = ext2fs_set_gdt_csum(ext4->fs);
	return ext4_check(code ? code : ext2fs_close_free(&ext4->fs), "writing to the store", err);
}
