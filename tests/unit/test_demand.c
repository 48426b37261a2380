#include <setjmp.h>
#include <stdarg.h>

#include "base/demand.h"

#include <cmocka.h>

static void burst(struct demand *demand, int size)
{
	for (int i = 0; i < size; i++)
		demand_begin(demand);
	for (int i = 0; i < size; i++)
		demand_end(demand);
}

static void only_a_burst_that_has_been_repeated_is_expected(void **state)
{
	(void)state;
	struct demand demand = { 0 };
	/* Each burst, and the forecast after it. */
	static const int steps[][2] = { { 1, 1 },   { 1, 1 },  { 20, 1 },   { 1, 1 },
					{ 12, 12 }, { 1, 12 }, { 500, 20 }, { 500, 128 } };

	assert_false(demand_is_recent(&demand));
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		burst(&demand, steps[i][0]);
		assert_int_equal(demand_forecast(&demand), steps[i][1]);
	}
	assert_true(demand_is_recent(&demand));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_burst_that_has_been_repeated_is_expected),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
