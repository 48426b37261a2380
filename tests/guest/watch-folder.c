/* watch-folder DIR: prints "watching", and then the name of each entry that inotify reports
 * changed. */
#include <limits.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	_Alignas(struct inotify_event) char buffer[sizeof(struct inotify_event) + NAME_MAX + 1];
	int fd = inotify_init();

	if (argc != 2 ||
	    inotify_add_watch(fd, argv[1], IN_MODIFY | IN_CREATE | IN_MOVED_TO | IN_DELETE) < 0)
		return 1;
	puts("watching");
	for (ssize_t size; fflush(stdout) == 0 && (size = read(fd, buffer, sizeof(buffer))) > 0;)
		for (char *at = buffer; at < buffer + size;) {
			const struct inotify_event *event = (void *)at;
			puts(event->len ? event->name : ".");
			at += sizeof(*event) + event->len;
		}
	return 1;
}
