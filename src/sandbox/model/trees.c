#include "sandbox/model/trees.h"

#include <archive.h>
#include <archive_entry.h>

static void close_reader(struct archive **reader)
{
	archive_read_free(*reader);
}

static int unreadable(struct archive *reader, struct error *err)
{
	return error_set(err, EINVAL, "the archive is not tar, or is damaged: %s",
			 archive_error_string(reader) ?: "it ends early");
}

static bool leads_out(const char *name)
{
	auto_free char *padded = text_format("/%s/", name);
	return strstr(padded, "/../");
}

static int describe_entry(struct frame *fields, const char *directory, struct archive_entry *entry,
			  struct error *err)
{
	const char *name = archive_entry_pathname(entry) ?: "",
		   *twin = archive_entry_hardlink(entry);
	mode_t type = archive_entry_filetype(entry);
	const char *kind = twin		      ? "hardlink"
			   : type == AE_IFREG ? "file"
			   : type == AE_IFDIR ? "directory"
			   : type == AE_IFLNK ? "link"
					      : NULL;
	if (!kind || leads_out(name) || (twin && leads_out(twin)))
		return error_set(err, EINVAL, "the archive's %.200s %s", name,
				 kind ? "leads out of the directory"
				      : "is no file, directory or link");

	frame_add(fields, "path", "%s/%s", directory, name);
	frame_add(fields, "kind", "%s", kind);
	frame_add(fields, "mode", "%u", archive_entry_perm(entry) & 0777);
	frame_add(fields, "mtime_ms", "%ju", (uintmax_t)MAX(archive_entry_mtime(entry), 0) * 1000);
	frame_add(fields, "quiet", "1");
	if (twin)
		frame_add(fields, "link", "%s/%s", directory, twin);
	else if (type == AE_IFLNK)
		frame_add(fields, "link", "%s", archive_entry_symlink(entry) ?: "");
	return !twin && type == AE_IFREG;
}

static int send_content(struct helper *helper, struct archive *reader, struct error *err)
{
	char bytes[HELPER_CHUNK];
	ssize_t size;

	do {
		if ((size = archive_read_data(reader, bytes, sizeof(bytes))) < 0)
			return unreadable(reader, err);
		if (helper_send_data(helper, bytes, (size_t)size, err) < 0)
			return error_result(err);
	} while (size > 0);
	return 0;
}

int tree_unpack(struct helper_call call, const char *directory, int archive, struct error *err)
{
	__attribute__((cleanup(close_reader))) struct archive *reader =
		allocated(archive_read_new());
	auto_helper struct helper helper = NEW_HELPER;
	struct archive_entry *entry;
	int status;

	archive_read_support_format_tar(reader);
	archive_read_support_filter_gzip(reader);
	if (lseek(archive, 0, SEEK_SET) < 0 ||
	    archive_read_open_fd(reader, archive, HELPER_CHUNK) < 0)
		return unreadable(reader, err);
	call.verb = "put";
	if (helper_open(&helper, call, err) < 0)
		return error_result(err);

	while ((status = archive_read_next_header(reader, &entry)) != ARCHIVE_EOF) {
		auto_frame struct frame fields = { 0 };
		int has_content = status < ARCHIVE_WARN
					  ? unreadable(reader, err)
					  : describe_entry(&fields, directory, entry, err);
		if (has_content < 0 || helper_send_entry(&helper, &fields, err) < 0 ||
		    (has_content && send_content(&helper, reader, err) < 0))
			return error_result(err);
	}
	return helper_finish(&helper, err);
}

struct packing {
	struct helper helper;
	struct archive *writer;
	struct bytes piece;
	json_int_t missing; /* Bytes of the current file. */
	bool is_done;
};

static la_ssize_t on_output(struct archive *writer, void *packing, const void *data, size_t size)
{
	(void)writer;
	if (((struct packing *)packing)->is_done)
		return -1;
	bytes_add(&((struct packing *)packing)->piece, data, size);
	return (la_ssize_t)size;
}

/* The writer would pad an unfinished file to the size that the guest gave. */
void tree_drop(void *context)
{
	auto_free struct packing *packing = context;

	packing->is_done = true;
	archive_write_fail(packing->writer);
	archive_write_free(packing->writer);
	helper_close(&packing->helper);
	bytes_free(&packing->piece);
}

struct packing *tree_pack(struct helper_call call, const char *directory, int client,
			  struct error *err)
{
	struct packing *packing = allocated(malloc(sizeof(*packing)));

	*packing = (struct packing){ NEW_HELPER, allocated(archive_write_new()) };
	packing->helper.channel.client = client;
	archive_write_set_format_gnutar(packing->writer);
	archive_write_set_bytes_per_block(packing->writer, 0);
	archive_write_open(packing->writer, packing, NULL, on_output, NULL);
	call.verb = "list";
	call.fields = json_pack("{ss sb}", "path", directory, "content", true);
	if (helper_open(&packing->helper, call, err) == 0 &&
	    helper_expect(&packing->helper, HELPER_READY, err) == 0)
		return packing;
	tree_drop(packing);
	return NULL;
}

/* Sockets, FIFOs and devices are left out. */
static void write_header(struct packing *packing)
{
	const struct helper *helper = &packing->helper;
	mode_t mode = (mode_t)helper_number(helper, "mode");
	if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
		return;

	struct archive_entry *entry = allocated(archive_entry_new());
	packing->missing = S_ISREG(mode) ? MAX(helper_number(helper, "size"), 0) : 0;
	archive_entry_set_pathname(entry, helper_text(helper, "name"));
	archive_entry_set_mode(entry, mode);
	archive_entry_set_size(entry, packing->missing);
	archive_entry_set_mtime(entry, helper_number(helper, "mtime_ms") / 1000, 0);
	if (S_ISLNK(mode))
		archive_entry_set_symlink(entry, helper_text(helper, "link"));
	archive_write_header(packing->writer, entry);
	archive_entry_free(entry);
}

ssize_t tree_next_piece(struct packing *packing, const void **data, struct error *err)
{
	const struct frame *frame = &packing->helper.frame;

	packing->piece.size = 0;
	while (packing->piece.size == 0 && !packing->is_done) {
		int type = helper_next(&packing->helper, err);
		if (type < 0)
			return type;
		if (type != HELPER_DATA && packing->missing > 0)
			return error_set(err, EBUSY, "a file shrank while it was being read");
		if (type == HELPER_ENTRY)
			write_header(packing);
		if (type == HELPER_DATA) {
			archive_write_data(packing->writer, frame->payload, frame->size);
			packing->missing -= frame->size;
		}
		if (type == 0)
			archive_write_close(packing->writer);
		packing->is_done = type == 0;
	}
	*data = packing->piece.data;
	return (ssize_t)packing->piece.size;
}
