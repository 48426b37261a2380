/* The probe guest's commands. README.md documents them. */
#include <stddef.h>

#include "cpu.h"
#include "disk.h"
#include "pattern.h"
#include "ram.h"
#include "serial.h"
#include "timing.h"

#define MAX_ARGUMENTS 4
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* `run` prints the answer, without its newline. */
struct command {
	const char *name;
	int argument_count;
	void (*run)(const uint64_t *args);
};

static void ok(void)
{
	serial_print("ok");
}

/* Prints the error, if it is one. */
static bool refuse(bool wrong, const char *reason)
{
	if (wrong) {
		serial_print("error: ");
		serial_print(reason);
	}
	return wrong;
}

static bool refuse_range(uint64_t offset, uint64_t size)
{
	return refuse((offset | size) % sizeof(uint64_t), "not a multiple of 8") ||
	       refuse(offset < RAM_DATA, "the first 16 MiB are the probe's own") ||
	       refuse(offset > ram_size() || size > ram_size() - offset, "beyond the end of RAM");
}

static bool refuse_unfilled(void)
{
	return refuse(!pattern_size(), "fill first");
}

static bool refuse_sectors(uint64_t position, uint64_t size)
{
	return refuse(!disk_size(), "no disk") ||
	       refuse((position | size) % SECTOR_SIZE, "not a multiple of 512") ||
	       refuse(position > disk_size() || size > disk_size() - position,
		      "beyond the end of the disk");
}

static void run_ping(const uint64_t *args __attribute__((unused)))
{
	ok();
}

static void run_ram(const uint64_t *args __attribute__((unused)))
{
	serial_print_number(ram_size());
}

static void run_count(const uint64_t *args __attribute__((unused)))
{
	static uint64_t counter;

	serial_print_number(++counter);
}

static void run_peek(const uint64_t *args)
{
	if (!refuse_range(args[0], sizeof(uint64_t)))
		serial_print_number(*(uint64_t *)ram_at(args[0]));
}

static void run_poke(const uint64_t *args)
{
	if (refuse_range(args[0], sizeof(uint64_t)))
		return;
	*(uint64_t *)ram_at(args[0]) = args[1];
	ok();
}

static void run_fill(const uint64_t *args)
{
	if (refuse(!args[0] || args[0] > PATTERN_MAX_SIZE / MIB, "fill 1 to 32768 MiB") ||
	    refuse_range(RAM_DATA, args[0] * MIB))
		return;
	pattern_fill(args[0] * MIB, args[1]);
	ok();
}

static void run_write(const uint64_t *args)
{
	uint64_t random = args[1];

	if (refuse_unfilled())
		return;
	for (uint64_t i = 0; i < args[0]; i++)
		pattern_write_block(&random);
	ok();
}

static void run_hash_filled(const uint64_t *args __attribute__((unused)))
{
	if (!refuse_unfilled())
		serial_print_number(pattern_hash(RAM_DATA, pattern_size()));
}

static void run_hash_range(const uint64_t *args)
{
	if (!refuse_range(args[0], args[1]))
		serial_print_number(pattern_hash(args[0], args[1]));
}

static void run_scatter(const uint64_t *args)
{
	if (refuse_range(args[0], args[1]) || refuse(!args[1], "an empty range"))
		return;
	pattern_scatter(args[0], args[1], args[2], args[3]);
	ok();
}

static void run_sum(const uint64_t *args)
{
	if (!refuse_range(args[0], args[1]))
		serial_print_number(pattern_sum(ram_at(args[0]), args[0], args[1]));
}

static void run_disk(const uint64_t *args __attribute__((unused)))
{
	serial_print_number(disk_size());
}

static void transfer(bool write, uint64_t position, uint64_t size, uint64_t offset)
{
	if (!refuse_sectors(position, size) && !refuse_range(offset, size) &&
	    !refuse(offset % SECTOR_SIZE, "not a multiple of 512") &&
	    !refuse(!disk_transfer(write, position, size, offset), "I/O error"))
		ok();
}

static void run_disk_read(const uint64_t *args)
{
	transfer(false, args[0], args[1], args[2]);
}

static void run_disk_write(const uint64_t *args)
{
	transfer(true, args[0], args[1], args[2]);
}

static void run_disk_sum(const uint64_t *args)
{
	uint64_t sum;

	if (!refuse_sectors(args[0], args[1]) &&
	    !refuse(!disk_sum(args[0], args[1], &sum), "I/O error"))
		serial_print_number(sum);
}

static void run_verify(const uint64_t *args __attribute__((unused)))
{
	if (refuse_unfilled())
		return;
	uint64_t damage = pattern_find_damage();

	if (refuse(damage, "wrong word at "))
		serial_print_number(damage);
	else if (!refuse(!pattern_stamps_are_current(), "RAM and registers disagree"))
		ok();
}

static void run_load(const uint64_t *args)
{
	if (refuse_unfilled() || refuse(args[0] > LOAD_MAX_RATE, "load 0 to 65536 MiB/s") ||
	    (args[2] && refuse_sectors(0, BLOCK_SIZE)))
		return;
	load_start(args[0], args[1], args[2]);
	ok();
}

static void run_written(const uint64_t *args __attribute__((unused)))
{
	serial_print_number(load_blocks_written());
}

static void run_watch(const uint64_t *args __attribute__((unused)))
{
	watch_start();
	ok();
}

static void run_stall(const uint64_t *args __attribute__((unused)))
{
	serial_print_number(watch_stop() / 1000);
}

static void run_halt(const uint64_t *args __attribute__((unused)))
{
	cpu_reset();
}

static void run_crash(const uint64_t *args __attribute__((unused)))
{
	cpu_crash();
}

static const struct command commands[] = {
	{ "ping", 0, run_ping },
	{ "ram", 0, run_ram },
	{ "count", 0, run_count },
	{ "peek", 1, run_peek },
	{ "poke", 2, run_poke },
	{ "fill", 2, run_fill },
	{ "write", 2, run_write },
	{ "hash", 0, run_hash_filled },
	{ "hash", 2, run_hash_range },
	{ "verify", 0, run_verify },
	{ "load", 2, run_load },
	{ "load", 3, run_load },
	{ "written", 0, run_written },
	{ "watch", 0, run_watch },
	{ "stall", 0, run_stall },
	{ "halt", 0, run_halt },
	{ "crash", 0, run_crash },
	{ "scatter", 4, run_scatter },
	{ "sum", 2, run_sum },
	{ "disk", 0, run_disk },
	{ "disk-read", 3, run_disk_read },
	{ "disk-write", 3, run_disk_write },
	{ "disk-sum", 2, run_disk_sum },
};

static bool ends_word(char c)
{
	return !c || c == ' ' || c == '\t';
}

static const char *skip_blanks(const char *text)
{
	while (*text && ends_word(*text))
		text++;
	return text;
}

static bool starts_with_word(const char *text, const char *word)
{
	while (*word && *text == *word)
		text++, word++;
	return !*word && ends_word(*text);
}

/* Returns how many numbers follow the first word, or -1 if something else does, or too many. */
static int parse_arguments(const char *text, uint64_t *args)
{
	int count = 0;

	while (!ends_word(*text))
		text++;
	while (*(text = skip_blanks(text))) {
		uint64_t value = 0;

		for (; !ends_word(*text); text++) {
			if (*text < '0' || *text > '9' ||
			    __builtin_mul_overflow(value, 10, &value) ||
			    __builtin_add_overflow(value, *text - '0', &value))
				return -1;
		}
		if (count == MAX_ARGUMENTS)
			return -1;
		args[count++] = value;
	}
	return count;
}

static void dispatch(const char *text)
{
	uint64_t args[MAX_ARGUMENTS] = { 0 };
	int count = parse_arguments(text, args);
	bool known = false;

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!starts_with_word(text, commands[i].name))
			continue;
		if (commands[i].argument_count == count) {
			commands[i].run(args);
			return;
		}
		known = true;
	}
	refuse(true, known ? "wrong arguments" : "unknown command");
}

static void answer(const char *line)
{
	size_t length = 0;

	while (line[length])
		length++;
	if (!refuse(length > SERIAL_MAX_LINE, "line too long")) {
		/* Blank lines get no answer, so that CRLF counts once. */
		if (!*skip_blanks(line))
			return;
		dispatch(skip_blanks(line));
	}
	/* Before the newline: whoever reads it may pause the VM at once, and that is a stall. */
	timing_skip();
	serial_print("\n");
}

void probe_main(const void *boot, bool pvh)
{
	ram_map(boot, pvh);
	cpu_route_interrupts();
	serial_setup();
	serial_print("ready\n");

	for (;;) {
		const char *line = serial_poll_line();

		if (line)
			answer(line);
		else
			timing_step();
	}
}
