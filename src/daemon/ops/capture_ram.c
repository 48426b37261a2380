/*
 * A VM's directory changes before its VMM does, and its new files differ from the old only in pages
 * that are private to the VMM. So wherever a daemon dies, the VM's RAM is its directory's plus its
 * private pages. Only the VMM knows for certain which mode it is in.
 */
#include "daemon/ops/capture_ram.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/bitmap.h"
#include "daemon/host/parallel.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ram/pagemap.h"
#include "daemon/vm/change.h"
#include "daemon/vm/job.h"
#include "store/file_copy.h"
#include "store/seal.h"

/* Layers that make up less than this share of RAM are merged, which leaves the base shared. */
#define MERGE_SHARE 8
/* Fewer pages are written and mapped in less time than a thread would save. */
#define MIN_OVERLAP_PAGES 128

typedef int step_fn(struct ram_capture *ram, struct error *err);

/* Any step may be NULL. */
struct ram_way {
	enum ram_mode leaves;
	const char *phase;
	step_fn *ahead;
	int (*patch)(struct ram_capture *ram, uint64_t *dirty, struct error *err);
	step_fn *move;	/* In the pause. */
	step_fn *store; /* After it. The VMM maps the new file later still. */
};

/* Own RAM. */

static int clone_file(struct ram_capture *ram, struct error *err)
{
	bool reflink = host.store.reflink;
	return file_fill(ram->source, ram->target, reflink ? FILL_REFLINK_COMPACT : FILL_COPY, err);
}

static int patch_from_file(struct ram_capture *ram, uint64_t *dirty, struct error *err)
{
	return file_patch_marked(ram->source, ram->target, dirty, RAM_PAGE, ram->pages * RAM_PAGE,
				 err);
}

/*
 * Sealed before the move, for a daemon that dies, and again after it: until then KVM may finish a
 * fault in the background, as a write, which changes no byte and yet dates the file.
 */
static int borrow_base(struct ram_capture *ram, struct error *err)
{
	auto_fd int base = openat(ram->dir, FILE_RAM, O_RDONLY | O_CLOEXEC);
	if (base < 0)
		return error_errno(err, "opening its " FILE_RAM " file");
	if (frozen_make(ram->dir, false, err) < 0 ||
	    vmm_map_ram(ram->vmm, base, RAM_BORROWED, err) < 0)
		return error_result(err);
	return seal_file(base, FILE_RAM, err);
}

/* It is hibernated, and must still be whole after a power cut. */
static int freeze_stored(struct ram_capture *ram, struct error *err)
{
	return frozen_make(ram->dir, true, err);
}

/* Borrowed RAM, whose private pages only the VMM can read. */

static int patch_from_vmm(struct ram_capture *ram, uint64_t *dirty, struct error *err)
{
	struct vmm_call call = { .request.op = VMM_SAVE_RAM };
	vmm_attach(&call, VMM_FD_RAM, ram->target);
	return vmm_call_runs(ram->vmm, &call, dirty, ram->pages, err);
}

/* A VMM that has a history names them itself, as the first writes to catch up with. */
static int patch_private_pages(struct ram_capture *ram, struct error *err)
{
	struct mapping mapping = { ram->vm->run.vmm.pid, ram->address, ram->pages };

	if (!ram->has_history && pagemap_mark(mapping, ram->held, NULL, err) < 0)
		return error_result(err);
	return ram->way->patch(ram, ram->held, err);
}

/* A name that is left over from a crash may be a link to a relative's file. */
static int create_target(struct ram_capture *ram, const char *name, file_create_fn *create,
			 struct error *err)
{
	(void)unlinkat(ram->dir, name, 0);
	ram->target = create(ram->dir, name, ram->pages * RAM_PAGE, err);
	return MIN(ram->target, 0);
}

/* The last layer takes in the others, so that there is always room for one more. */
static int begin_layer(struct ram_capture *ram, struct error *err)
{
	const struct layer_map *map = &ram->frozen.map;

	if (layer_map_depth(map) == LAYERS_MAX - 1)
		layer_map_mark(map, ram->held);
	ram->layer = layer_map_unused(map);
	if (create_target(ram, layer_name(ram->layer).text, file_create_scattered, err) < 0)
		return error_result(err);
	return patch_private_pages(ram, err);
}

struct overlap {
	struct ram_capture *ram;
	uint64_t *dirty;
	struct launch *borrower;
};

static int write_or_map(void *context, size_t index, struct error *err)
{
	const struct overlap *overlap = context;
	struct ram_capture *ram = overlap->ram;
	struct draft_layer draft = { ram->dir, ram->layer, ram->held };

	return index == 0 ? patch_from_vmm(ram, overlap->dirty, err)
			  : launch_borrow_draft(overlap->borrower, draft, err);
}

static int patch_layer(struct ram_capture *ram, uint64_t *dirty, struct error *err)
{
	layer_grow(ram->held, dirty, ram->pages);
	if (!ram->borrower || bitmap_count(dirty, bitmap_words(ram->pages, 1)) < MIN_OVERLAP_PAGES)
		return patch_from_vmm(ram, dirty, err);
	return parallel_for(2, write_or_map,
			    &(struct overlap){ ram, dirty, take_ptr(ram->borrower) }, err);
}

static int store_layer(struct ram_capture *ram, struct error *err)
{
	struct layer_map *map = &ram->frozen.map;

	if (seal_file(ram->target, layer_name(ram->layer).text, err) < 0 ||
	    layer_map_add(map, ram->layer, ram->held, ram->pages, err) < 0)
		return error_result(err);
	return frozen_write_map(ram->dir, map, err);
}

static int adopt_flattened(struct ram_capture *ram, struct error *err)
{
	(void)unlinkat(ram->dir, FILE_NEW_BASE, 0);
	if (linkat(AT_FDCWD, fd_path(ram->flattened, NULL).text, ram->dir, FILE_NEW_BASE,
		   AT_SYMLINK_FOLLOW) < 0 ||
	    (ram->target = openat(ram->dir, FILE_NEW_BASE, O_RDWR | O_CLOEXEC)) < 0)
		return error_errno(err, "naming its new " FILE_RAM " file");
	return 0;
}

static int flatten(struct ram_capture *ram, struct error *err)
{
	if (ram->flattened >= 0 ? adopt_flattened(ram, err) < 0
				: create_target(ram, FILE_NEW_BASE, file_create, err) < 0 ||
					  frozen_flatten(&ram->frozen, ram->target, NULL, err) < 0)
		return error_result(err);
	return patch_private_pages(ram, err);
}

/* Sealed in either mode: should the daemon die now, it is a borrower's base. */
static int replace_base(struct ram_capture *ram, struct error *err)
{
	if (seal_file(ram->target, FILE_RAM, err) < 0)
		return error_result(err);
	if (renameat(ram->dir, FILE_NEW_BASE, ram->dir, FILE_RAM) < 0)
		return error_errno(err, "replacing its " FILE_RAM " file");
	return 0;
}

static int store_base(struct ram_capture *ram, struct error *err)
{
	ram->layer = FROZEN_BASE;
	return replace_base(ram, err) < 0 ? error_result(err) : frozen_make(ram->dir, false, err);
}

static int own_new_base(struct ram_capture *ram, struct error *err)
{
	if (replace_base(ram, err) < 0 || vmm_map_ram(ram->vmm, ram->target, RAM_OWN, err) < 0)
		return error_result(err);
	(void)fchmod(ram->target, 0600);
	return 0;
}

/* clang-format off */
static const struct ram_way
	live_clone      = { RAM_OWN,      "clone_ram", clone_file,  patch_from_file },
	freeze_in_place = { RAM_BORROWED, .move = borrow_base },
	stay_own        = { RAM_OWN },
	freeze_asleep   = { RAM_BORROWED, .move = freeze_stored },
	stay_frozen     = { RAM_BORROWED },
	add_layer       = { RAM_BORROWED, "layer",     begin_layer, patch_layer,    .store = store_layer },
	new_base        = { RAM_BORROWED, "flatten",   flatten,     patch_from_vmm, .store = store_base },
	own_again       = { RAM_OWN,      "flatten",   flatten,     patch_from_vmm, .move = own_new_base };
/* clang-format on */

/* This is what bounds a borrower's mappings, its files, and the store that it takes. */
static bool needs_new_base(const struct layer_map *map, uint64_t pages, enum ram_goal goal)
{
	uint32_t most_runs = goal == RAM_FREEZE_FOR_MANY ? LAYER_RUNS_MAX : MAP_RUNS_FULL;
	uint64_t stored = 0, visible = 0;
	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		stored += map->stored[i];
	for (uint32_t i = 0; i < map->count; i++)
		visible += map->runs[i].pages;

	uint32_t depth = layer_map_depth(map);
	return map->count > most_runs || stored > pages || depth == LAYERS_MAX ||
	       (depth == LAYERS_MAX - 1 && visible > pages / MERGE_SHARE);
}

static int prepare_own(struct ram_capture *ram, enum ram_goal goal, int target_dir,
		       struct error *err)
{
	if (goal == RAM_FREEZE || goal == RAM_FREEZE_FOR_MANY)
		ram->way = ram->vmm < 0 ? &freeze_asleep : &freeze_in_place;
	else
		ram->way = goal == RAM_REST ? &stay_own : &live_clone;
	if (ram->way != &live_clone)
		return 0;

	ram->source = openat(ram->dir, FILE_RAM, O_RDONLY | O_CLOEXEC);
	if (ram->source < 0)
		return error_errno(err, "opening its " FILE_RAM " file");
	ram->target = file_create(target_dir, FILE_RAM, ram->pages * RAM_PAGE, err);
	return MIN(ram->target, 0);
}

static int prepare_borrowed(struct ram_capture *ram, enum ram_goal goal, struct error *err)
{
	ram->held = calloc(bitmap_words(ram->pages, 1), sizeof(*ram->held));
	if (!ram->held)
		return error_errno(err, "preparing to copy it");
	if (frozen_open(&ram->frozen, ram->dir, ram->pages * RAM_PAGE, err) < 0)
		return error_result(err);

	if (goal == RAM_MAKE_OWN)
		ram->way = &own_again;
	else
		ram->way =
			needs_new_base(&ram->frozen.map, ram->pages, goal) ? &new_base : &add_layer;
	return 0;
}

static void note_mode(struct vm *vm, enum ram_mode mode)
{
	struct vm_run run = vm->run;
	run.ram = mode;
	if (mode == vm->run.ram)
		return;
	vm_set_run(vm, run);
	jobs_notify(vm);
}

int ram_capture_init(struct ram_capture *ram, struct vm *vm, int vmm, enum ram_goal goal,
		     int target_dir, struct error *err)
{
	struct vmm_reply status;

	ram->vm = vm;
	ram->vmm = vmm;
	ram->pages = vm->spec.memory / RAM_PAGE;
	ram->dir = vm_open_dir(vm, err);
	if (ram->dir < 0)
		return ram->dir;
	if (vmm < 0) {
		ram->way = &stay_frozen;
		return vm->run.ram == RAM_OWN ? prepare_own(ram, goal, target_dir, err) : 0;
	}

	if (vmm_do(vmm, VMM_STATUS, &status, err) < 0)
		return error_result(err);
	ram->address = status.ram_address;

	bool own = status.ram_mode == RAM_OWN;
	note_mode(vm, own ? RAM_OWN : RAM_BORROWED);
	struct vmm_call track = {
		.request = { .op = VMM_TRACK, .disk_only = own && goal != RAM_KEEP },
	};
	if (vmm_send(vmm, &track, err) < 0)
		return error_result(err);
	return own ? prepare_own(ram, goal, target_dir, err) : prepare_borrowed(ram, goal, err);
}

int ram_capture_ahead(struct ram_capture *ram, const struct working_set *prefetch,
		      struct phases *phases, struct error *err)
{
	if (!ram->way->ahead)
		return 0;
	if (ram->way->ahead(ram, err) < 0)
		return error_wrap(err, "copying its memory");
	phase_end(phases, ram->way->phase);

	/* Before patching, which would otherwise split these chunks into small folios. */
	if (prefetch && ram->way == &live_clone) {
		working_set_prefetch(prefetch, ram->target, ram->pages * RAM_PAGE);
		phase_end(phases, "prefetch");
	}
	return 0;
}

int ram_capture_patch(struct ram_capture *ram, uint64_t *dirty, struct error *err)
{
	if (ram->way->patch && ram->way->patch(ram, dirty, err) < 0)
		return error_wrap(err, "copying its memory");
	return 0;
}

int ram_capture_switch(struct ram_capture *ram, struct error *err)
{
	if (!ram->way->move)
		return 0;
	if (ram->way->move(ram, err) < 0)
		return error_wrap(err, "moving its memory");

	note_mode(ram->vm, ram->way->leaves);
	return 0;
}

int ram_capture_finish(struct ram_capture *ram, struct error *err)
{
	if (ram->way->store && ram->way->store(ram, err) < 0)
		return error_wrap(err, "storing its memory");
	close_fd(&ram->target);
	frozen_close(&ram->frozen);
	if (ram->way->leaves == RAM_OWN)
		return 0;

	if (frozen_open(&ram->frozen, ram->dir, ram->pages * RAM_PAGE, err) < 0)
		return error_result(err);
	ram->is_frozen = true;
	if (ram->way->store)
		frozen_lend_later(&ram->frozen, ram->layer, ram->vmm);
	return 0;
}

void ram_capture_drop(struct ram_capture *ram)
{
	close_fd(&ram->source);
	close_fd(&ram->target);
	frozen_close(&ram->frozen);
	if (ram->way && ram->way != &live_clone)
		frozen_sweep(ram->dir, ram->pages * RAM_PAGE,
			     ram->way == &own_again && ram->vm->run.ram == RAM_OWN);
	close_fd(&ram->dir);
	free(ram->held);
	*ram = NO_RAM_CAPTURE;
}
