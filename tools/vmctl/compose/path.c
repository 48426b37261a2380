#include "path.h"

#include "base/util.h"
#include "output.h"

char *path_resolve(const char *directory, const char *path)
{
	const char *home = getenv("HOME");
	if (home && path[0] == '~' && (!path[1] || path[1] == '/'))
		return format_text("%s%s", home, path + 1);
	if (path[0] == '/')
		return allocated(strdup(path));
	if (starts_with(path, "./") || !strcmp(path, "."))
		path += path[1] ? 2 : 1;
	return format_text("%s%s%s", directory, *path ? "/" : "", path);
}
