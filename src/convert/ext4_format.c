#include "convert/ext4_format.h"

#include <sys/statfs.h>

#include "base/util.h"
#include "wire/vmm_protocol.h"

#define INODE_SIZE 256
#define BLOCKS_PER_GROUP (8 * EXT4_BLOCK)
#define USUAL_INODES_PER_GROUP 8192
#define LOG_GROUPS_PER_FLEX 4
#define JOURNAL_BLOCKS (32 * MIB / EXT4_BLOCK)
/* For the guest's first writes, should the disk not be grown. */
#define SPARE_BLOCKS (8 * MIB / EXT4_BLOCK)
#define SPARE_INODES 1024

int ext4_check(errcode_t code, const char *doing, struct error *err)
{
	if (code == 0)
		return 0;
	initialize_ext2_error_table();
	return error_set(err, EIO, "%s: %s", doing, error_message(code));
}

/* Whole groups, of which each gives its inode table and under 1% more to metadata. */
static uint64_t groups_needed(uint64_t blocks, uint64_t inodes)
{
	uint64_t usable = BLOCKS_PER_GROUP - BLOCKS_PER_GROUP / 100 -
			  USUAL_INODES_PER_GROUP * INODE_SIZE / EXT4_BLOCK;
	uint64_t tables = inodes * INODE_SIZE / EXT4_BLOCK;
	return MAX(DIV_ROUND_UP(blocks + tables + JOURNAL_BLOCKS + SPARE_BLOCKS, usable),
		   DIV_ROUND_UP(inodes, BLOCKS_PER_GROUP));
}

static int make_room(int fd, uint64_t size, uint64_t used, struct error *err)
{
	struct statfs store;
	if (size > VM_MAX_DISK)
		return error_set(err, EFBIG, "its files are over the limit of 1 TiB for a disk");
	if (fstatfs(fd, &store) < 0 || ftruncate(fd, (off_t)size) < 0)
		return error_errno(err, "making its disk");

	uint64_t available = store.f_bavail * (uint64_t)store.f_bsize;
	if (used > available)
		return error_set(err, ENOSPC,
				 "its files need %ju MiB of the store, and %ju MiB is free; make "
				 "room with `vmctl prune` or `vmctl rm`",
				 (uintmax_t)DIV_ROUND_UP(used, MIB), (uintmax_t)(available / MIB));
	return 0;
}

/* The file is all hole, so neither the inode tables nor the journal need zeroing. */
static errcode_t lay_out(ext2_filsys fs)
{
	struct ext2_super_block *super = fs->super;
	arc4random_buf(super->s_uuid, sizeof(super->s_uuid));
	arc4random_buf(super->s_hash_seed, sizeof(super->s_hash_seed));
	super->s_def_hash_version = EXT2_HASH_HALF_MD4;
	super->s_checksum_type = EXT2_CRC32C_CHKSUM;
	super->s_max_mnt_count = -1;
	super->s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL;
	ext2fs_init_csum_seed(fs);

	errcode_t code = ext2fs_allocate_tables(fs);
	if (code)
		return code;
	for (dgrp_t group = 0; group < fs->group_desc_count; group++) {
		ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
		ext2fs_group_desc_csum_set(fs, group);
	}
	for (ext2_ino_t number = 1; number < EXT2_FIRST_INODE(super); number++)
		if (number != EXT2_ROOT_INO)
			ext2fs_inode_alloc_stats2(fs, number, 1, false);
	return ext2fs_add_journal_inode2(fs, JOURNAL_BLOCKS, 0,
					 EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK);
}

int ext4_format(ext2_filsys *fs, int fd, uint64_t blocks, uint64_t inodes, struct error *err)
{
	inodes += SPARE_INODES;
	uint64_t groups = groups_needed(blocks, inodes);
	if (make_room(fd, groups * BLOCKS_PER_GROUP * EXT4_BLOCK, blocks * EXT4_BLOCK, err) < 0)
		return error_result(err);

	struct ext2_super_block super = {
		.s_rev_level = EXT2_DYNAMIC_REV,
		.s_log_block_size = 2,
		.s_blocks_count = (uint32_t)(groups * BLOCKS_PER_GROUP),
		.s_inodes_count = (uint32_t)MAX(groups * USUAL_INODES_PER_GROUP,
						roundup(inodes, groups * EXT4_BLOCK / INODE_SIZE)),
		.s_inode_size = INODE_SIZE,
		.s_desc_size = EXT2_MIN_DESC_SIZE_64BIT,
		.s_log_groups_per_flex = LOG_GROUPS_PER_FLEX,
		.s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
		.s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE |
				      EXT2_FEATURE_INCOMPAT_META_BG |
				      EXT3_FEATURE_INCOMPAT_EXTENTS | EXT4_FEATURE_INCOMPAT_64BIT |
				      EXT4_FEATURE_INCOMPAT_FLEX_BG,
		.s_feature_ro_compat =
			EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER | EXT2_FEATURE_RO_COMPAT_LARGE_FILE |
			EXT4_FEATURE_RO_COMPAT_HUGE_FILE | EXT4_FEATURE_RO_COMPAT_DIR_NLINK |
			EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE | EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
	};
	char name[16];
	(void)snprintf(name, sizeof(name), "%d", fd);
	errcode_t code = ext2fs_initialize(name, EXT2_FLAG_64BITS, &super, unixfd_io_manager, fs);
	return ext4_check(code ? code : lay_out(*fs), "making its file system", err);
}
