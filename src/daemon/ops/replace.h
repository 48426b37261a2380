/* A new VM that takes another's place: its name, ports and volumes. The old one goes last. */
#pragma once

#include "daemon/vm/registry.h"

/* Zeroed, it replaces nothing. */
struct replacement {
	struct vm *old; /* Acquired. */
	char name[NAME_SIZE];
	bool has_begun, was_started;
};

/* Unless the old VM has been removed, gives it its name back, and boots it if it was running. */
void replacement_end(struct replacement *replacement);
#define auto_replacement __attribute__((cleanup(replacement_end)))

/* Gives `spec` the old VM's picked ports, checks that its others are free, and stops that VM. */
int replacement_begin(struct replacement *replacement, struct spec *spec, struct error *err);
