/* Aligned columns on stdout. Cells are escaped, so they may hold anyone's text. */
#pragma once

#include <jansson.h>

struct table {
	size_t columns;
	size_t count;
	struct cell *cells;
};

/* `headings` ends with NULL. */
struct table table_new(const char *const *headings);
/* Cells fill the rows from left to right. */
void table_add(struct table *table, const char *text);
void table_add_number(struct table *table, const json_t *number);
void table_add_size(struct table *table, const json_t *bytes);
/* A VM's state, with its health. */
void table_add_state(struct table *table, const json_t *vm);
/* Prints the table, and frees it. */
void table_finish(struct table *table);

/* One field of each object in `list`, a line each, with no heading. */
void print_column(const json_t *list, const char *field);
