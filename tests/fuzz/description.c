/* The description of a VM in an export or a snapshot, and what the daemon derives from it. */
#include "daemon/vm/agent_boot.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct vm vm;
	auto_json json_t *json = json_loadb((const char *)data, size, 0, NULL);
	auto_spec struct spec spec = { 0 };
	struct error err;

	if (!json || !accepted(spec_parse(&spec, json, &err), &err))
		return 0;

	struct spec_files files = spec_files(&spec);
	for (size_t i = 0; files.names[i]; i++)
		require(files.sizes[i] <= VM_MAX_DISK);
	for (size_t i = 0; i < json_array_size(spec.ports); i++)
		require(spec_port(spec.ports, i).guest > 0);
	for (size_t i = 0; i < json_array_size(spec.allow); i++)
		spec_destination(spec.allow, i);

	json_decref(spec_describe_disks(&spec));

	struct frame requests[] = {
		agent_boot(&vm, &spec, true),
		agent_exec(&spec, spec.command, (struct exec_options){ 0 }),
		agent_exec(&spec, spec.health.command, (struct exec_options){ 0 }),
	};
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		frame_free(&requests[i]);
	return 0;
}
