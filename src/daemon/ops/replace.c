#include "daemon/ops/replace.h"

#include "daemon/ops/ops.h"
#include "daemon/vm/change.h"
#include "net/port.h"

static bool find_port(const json_t *list, struct port *wanted)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		struct port port = spec_port(list, i);
		if (port.protocol == wanted->protocol &&
		    (wanted->host ? port.host == wanted->host : port.guest == wanted->guest)) {
			wanted->host = port.host;
			return true;
		}
	}
	return false;
}

static int take_over_ports(const struct vm *old, struct spec *spec, struct error *err)
{
	auto_json json_t *json = json_copy(spec->json);
	json_t *last = json_array();

	json_object_set_new(json, "last_ports", last);
	for (size_t i = 0; i < json_array_size(spec->ports); i++) {
		struct port port = spec_port(spec->ports, i);
		bool is_named = port.host, was_its = find_port(old->spec.last_ports, &port);
		bool must_be_free = is_named && !(was_its && old->network);
		auto_fd int trial = must_be_free ? port_reserve(&port, err) : -1;
		if (must_be_free && trial < 0)
			return trial;
		json_array_append_new(last, json_string(port_text(port).text));
	}
	return spec_replace(spec, json, err);
}

int replacement_begin(struct replacement *replacement, struct spec *spec, struct error *err)
{
	struct vm *old = replacement->old;
	if (!old)
		return 0;
	if (old->auto_remove)
		return error_set(err, EINVAL, "%s is removed when it stops, so cannot be replaced",
				 old->name);
	if (take_over_ports(old, spec, err) < 0)
		return error_result(err);

	copy_text(replacement->name, old->name);
	replacement->was_started = !vm_has_ended(old);
	if (op_stop(old, old->spec.stop_timeout_ms, err) < 0)
		return error_result(err);
	replacement->has_begun = true;
	return registry_rename(&(struct renaming){ old, old->id }, 1, err);
}

void replacement_end(struct replacement *replacement)
{
	struct error err;
	struct vm *old = replacement->old;

	if (replacement->has_begun && old->state != VM_REMOVED) {
		/* A cancelled operation could boot nothing. */
		struct operation *failed = operation_current();
		operation_join(NULL);
		if (registry_rename(&(struct renaming){ old, replacement->name }, 1, &err) < 0 ||
		    (replacement->was_started && op_boot(old, NULL, &err) < 0))
			vm_log(old, "cannot go back to how it was: %s", err.message);
		operation_join(failed);
	}
	vm_release(&replacement->old);
}
