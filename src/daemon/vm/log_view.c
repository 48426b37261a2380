#include "daemon/vm/log_view.h"

#include "base/io.h"
#include "base/util.h"
#include "wire/vmm_protocol.h"

#define CHUNK (32 * KIB)

/* Records that have become a hole read as zeros, and so stay in order. */
static struct log_time find_time(const struct log_view *view, bool by_time, uint64_t wanted)
{
	struct log_time found = { by_time ? INT64_MAX : 0 };
	off_t size = lseek(view->times, 0, SEEK_END);

	for (uint64_t low = 0, high = (uint64_t)MAX(size, 0) / sizeof(found); low < high;) {
		uint64_t middle = (low + high) / 2;
		struct log_time record = { 0 };
		(void)pread_full(view->times, &record, sizeof(record), middle * sizeof(record));
		bool is_before = by_time ? record.time_ns < wanted : record.offset <= wanted;
		if (is_before != by_time)
			found = record;
		*(is_before ? &low : &high) = middle + is_before;
	}
	return found;
}

void log_view_skip_to_time(struct log_view *view, uint64_t since_ns)
{
	off_t end = lseek(view->log, 0, SEEK_END);
	uint64_t offset = find_time(view, true, since_ns).offset;

	view->offset = MAX(view->offset, (off_t)MIN(offset, (uint64_t)end));
}

void log_view_skip_to_tail(struct log_view *view, uint64_t lines)
{
	char text[CHUNK];
	off_t end = lseek(view->log, 0, SEEK_END), first = lseek(view->log, 0, SEEK_DATA);

	if (lines == 0)
		view->offset = end;
	/* The last byte ends the last line. */
	for (end--; first >= 0 && end > MAX(first, view->offset);) {
		off_t start = MAX(end - (off_t)sizeof(text), view->offset);
		if (pread_full(view->log, text, (size_t)(end - start), (uint64_t)start) < 0)
			return;
		for (; end > start; end--)
			if (text[end - start - 1] == '\n' && --lines == 0) {
				view->offset = end;
				return;
			}
	}
}

static bool send_time(const struct log_view *view, int socket)
{
	uint64_t ns = find_time(view, false, (uint64_t)view->offset).time_ns;
	char text[64];
	struct tm parts;

	gmtime_r(&(time_t){ (time_t)(ns / NS_PER_S) }, &parts);
	size_t size = strftime(text, sizeof(text), "%FT%T", &parts);
	size += (size_t)sprintf(text + size, ".%09uZ ", (unsigned)(ns % NS_PER_S));
	return send_with_fds(socket, text, size, NULL, 0) == 0;
}

bool log_view_send(struct log_view *view, int socket)
{
	char text[CHUNK];

	for (off_t end = lseek(view->log, 0, SEEK_END); view->offset < end;) {
		/* The VMM turns old text into a hole. */
		off_t start = lseek(view->log, view->offset, SEEK_DATA);
		ssize_t size = start < 0 ? 0 : pread(view->log, text, sizeof(text), start);
		if (size <= 0)
			break;

		view->offset = start;
		for (const char *at = text; at < text + size;) {
			size_t left = (size_t)(text + size - at);
			const char *newline = view->shows_times ? memchr(at, '\n', left) : NULL;
			size_t part = newline ? (size_t)(newline + 1 - at) : left;
			if ((view->shows_times && !view->is_in_line && !send_time(view, socket)) ||
			    send_with_fds(socket, at, part, NULL, 0) < 0)
				return false;
			view->is_in_line = !newline;
			view->offset += (off_t)part;
			at += part;
		}
	}
	return true;
}
