#include "table.h"

#include "base/units.h"
#include "base/util.h"
#include "output.h"

#define GAP 3

struct cell {
	char *text;
	size_t width;
};

struct table table_new(const char *const *headings)
{
	struct table table = { 0 };
	for (; headings[table.columns]; table.columns++)
		table_add(&table, headings[table.columns]);
	return table;
}

void table_add(struct table *table, const char *text)
{
	table->cells = allocated(reallocarray(table->cells, table->count + 1, sizeof(struct cell)));
	struct cell *cell = &table->cells[table->count++];
	/* No cell is blank, so that awk finds each in its column. */
	cell->text = printable(*text ? text : "-", &cell->width);
}

void table_add_number(struct table *table, const json_t *number)
{
	auto_free char *text = format_text("%" JSON_INTEGER_FORMAT, json_integer_value(number));
	table_add(table, json_is_integer(number) ? text : "");
}

void table_add_size(struct table *table, const json_t *bytes)
{
	struct size_text size = format_size((uint64_t)json_integer_value(bytes));
	table_add(table, json_is_integer(bytes) ? size.text : "");
}

void table_add_state(struct table *table, const json_t *vm)
{
	const char *more = json_is_true(json_object_get(vm, "restarting"))
				   ? "restarting"
				   : json_text(json_object_get(vm, "health"), "status");
	if (json_is_true(json_object_get(vm, "awaits_room")))
		more = "store full";

	/* An operation is named as its method is, such as vm.fork. */
	const char *operation = strchr(json_text(vm, "operation"), '.');
	if (operation)
		more = operation + 1;
	if (*json_text(vm, "transition"))
		more = json_text(vm, "transition");
	auto_free char *state = format_text("%s (%s)", json_text(vm, "state"), more);
	table_add(table, *more ? state : json_text(vm, "state"));
}

void table_finish(struct table *table)
{
	auto_free size_t *widths = allocated(calloc(table->columns, sizeof(*widths)));
	for (size_t i = 0; i < table->count; i++)
		widths[i % table->columns] = MAX(widths[i % table->columns], table->cells[i].width);

	for (size_t i = 0; i < table->count; i++) {
		struct cell *cell = &table->cells[i];
		size_t column = i % table->columns;
		if (column + 1 == table->columns)
			puts(cell->text);
		else
			printf("%s%*s", cell->text, (int)(widths[column] - cell->width + GAP), "");
		free(cell->text);
	}
	free(table->cells);
}

void print_column(const json_t *list, const char *field)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		auto_free char *text = printable(json_text(json_array_get(list, i), field), NULL);
		puts(text);
	}
}
