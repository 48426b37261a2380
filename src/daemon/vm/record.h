/* A VM's record: its vm.json, from which the next daemon learns of it. */
#pragma once

#include "daemon/vm/vm.h"

/* Writes to `dir` the record that an acquired VM would have with this spec, run and state. */
int record_write(struct vm *vm, const struct spec *spec, const struct vm_run *run,
		 enum vm_state state, int dir, struct error *err);

/* The same with the VM's own spec, run and directory. */
int record_save(struct vm *vm, enum vm_state state, struct error *err);

/* Fills a new VM from the record in `dir`, and finds its VMM if that still runs. */
int record_load(struct vm *vm, int dir, struct error *err);
