#include "daemon/vm/agent_boot.h"

#include "net/pool.h"

#define HOST_GATEWAY "host-gateway"

static void add_each(struct frame *request, const char *key, const char *prefix, const json_t *list)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		frame_add(request, key, "%s%s", prefix, json_string_value(json_array_get(list, i)));
}

/* Each is NAME=ADDRESS. */
static void add_hosts(struct frame *request, const json_t *list)
{
	struct address_text gateway = address_text(pool_subnet().first + 1);

	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *name = json_string_value(json_array_get(list, i));
		const char *equals = strchrnul(name, '='), *address = equals + (*equals != '\0');
		frame_add(request, "host", "%s\t%.*s",
			  strcmp(address, HOST_GATEWAY) == 0 ? gateway.text : address,
			  (int)(equals - name), name);
	}
}

/* Of the lines that begin with "search", only the last counts. */
static void add_search(struct frame *request, const json_t *list)
{
	char line[1024] = "search";

	for (size_t i = 0; i < json_array_size(list); i++)
		(void)snprintf(line + strlen(line), sizeof(line) - strlen(line), " %s",
			       json_string_value(json_array_get(list, i)));
	if (json_array_size(list))
		frame_add(request, "resolver", "%s", line);
}

/* The files of an ordinary user's folder are the main command's, whoever that runs as. */
static void add_folders(struct frame *request, const struct spec *spec, size_t first)
{
	for_each_mount (mount, i, spec->mounts) {
		bool is_users = mount.type == MOUNT_BIND && mount_user(&mount).uid != 0;
		if (mount_is_folder(&mount) && i >= first)
			frame_add(request, "folder", "%zu:%c:%s", i, mount.entry[0] ? 'f' : 'd',
				  is_users && spec->user ? spec->user : "0:0");
	}
}

struct frame agent_boot(const struct vm *vm, const struct spec *spec, bool is_new)
{
	struct frame request = agent_identity(AGENT_BOOT, vm);

	if (is_new && spec->image)
		frame_add(&request, "new", "1");
	if (spec->image && !spec->init)
		frame_add(&request, "keep_run", "1");
	if (spec->image && spec->workdir)
		frame_add(&request, "directory", "%s", spec->workdir);
	add_each(&request, "sysctl", "", spec->sysctls);
	add_each(&request, "resolver", "nameserver ", spec->dns);
	add_search(&request, spec->dns_search);
	add_hosts(&request, spec->extra_hosts);
	add_folders(&request, spec, 0);
	return request;
}

int agent_renew_folders(int vmm, const struct spec *spec, size_t inherited, struct error *err)
{
	auto_frame struct frame request = frame_request(AGENT_RENEW_FOLDERS);

	add_folders(&request, spec, inherited);
	auto_fd int stream = agent_request(vmm, &request, NULL, err);
	return MIN(stream, 0);
}

int agent_mount(int vmm, const struct mount *mount, size_t index, bool seeds, struct error *err)
{
	static const char *const numbers[] = { "mode", "uid", "gid" };
	auto_frame struct frame request = frame_request(AGENT_MOUNT);

	seeds &= mount->type == MOUNT_VOLUME && !mount->no_copy &&
		 (mount->disk || !mount->read_only);
	frame_add(&request, "kind", "%s",
		  mount->disk		   ? "disk"
		  : mount_is_folder(mount) ? "folder"
					   : mount_type_name(mount->type));
	frame_add(&request, "path", "%s", mount->path);
	frame_add(&request, "index", "%zu", index);
	frame_add(&request, "read_only", "%d", mount->read_only);
	frame_add(&request, "overlay", "%d", mount->overlay);
	frame_add(&request, "seed", "%d", seeds);
	frame_add(&request, "disk", "%u", mount->disk);
	frame_add(&request, "name", "%s", mount->disk ? mount->source : "");
	frame_add(&request, "options", "%s", json_text(mount->json, "options"));
	frame_add(&request, "text", "%s", json_text(mount->json, "text"));
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		if (json_object_get(mount->json, numbers[i]))
			frame_add(&request, numbers[i], "%lld",
				  json_integer_value(json_object_get(mount->json, numbers[i])));

	auto_fd int stream = agent_request(vmm, &request, NULL, err);
	return MIN(stream, 0);
}

int agent_mount_all(int vmm, const struct spec *spec, bool seeds, struct error *err)
{
	for_each_mount (mount, i, spec->mounts)
		if (agent_mount(vmm, &mount, i, seeds, err) < 0)
			return error_result(err);
	if (!json_array_size(spec->mounts) && !spec->read_only)
		return 0;

	auto_frame struct frame request = frame_request(AGENT_MOUNT);
	frame_add(&request, "kind", "root");
	frame_add(&request, "path", "/");
	frame_add(&request, "read_only", "%d", spec->read_only);
	frame_add(&request, "directory", "%s", spec->image ? spec->workdir ?: "" : "");
	auto_fd int stream = agent_request(vmm, &request, NULL, err);
	return MIN(stream, 0);
}
