#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include "daemon/vm/state.h"

#include <cmocka.h>

#define for_each_state(state) for (enum vm_state state = 0; (state) < VM_STATES; (state)++)

static bool is_steady(enum vm_state state)
{
	return vm_state_is_live(state) || vm_state_is_hibernated(state) ||
	       vm_state_has_ended(state);
}

/* Marks each pair of a state and a last steady state that can follow this one. */
static void explore(bool reached[VM_STATES][VM_STATES], enum vm_state from, enum vm_state steady)
{
	if (reached[from][steady])
		return;
	reached[from][steady] = true;
	for_each_state (to)
		if (vm_state_allows(from, steady, to))
			explore(reached, to, is_steady(to) ? to : steady);
}

static void clients_see_the_five_released_states_and_five_transitions(void **unused)
{
	(void)unused;
	char steady[128] = "", passing[128] = "";

	for_each_state (state) {
		char *list = vm_state_is_passing(state) ? passing : steady;
		if (state != VM_REMOVED && !strstr(list, vm_state_name(state)))
			stpcpy(stpcpy(list + strlen(list), " "), vm_state_name(state));
	}
	assert_string_equal(steady, " running paused hibernated stopped failed");
	assert_string_equal(passing, " starting hibernating waking stopping removing");
}

static void every_state_can_be_reached_and_can_lead_to_removal(void **unused)
{
	(void)unused;
	bool reached[VM_STATES][VM_STATES] = { 0 };
	explore(reached, VM_STARTING, VM_NEW);

	for_each_state (state) {
		int ways = 0;
		for_each_state (steady) {
			if (!reached[state][steady])
				continue;
			bool later[VM_STATES][VM_STATES] = { 0 };
			explore(later, state, steady);
			assert_non_null(memchr(later[VM_REMOVED], true, VM_STATES));
			ways++;
		}
		assert_int_equal(ways > 0, state != VM_NEW);
	}
}

static void a_vmm_comes_and_goes_only_by_way_of_a_passing_state(void **unused)
{
	(void)unused;
	for_each_state (from)
		for_each_state (to)
			if (is_steady(from) && is_steady(to) && from != to &&
			    vm_state_allows(from, from, to))
				assert_true(vm_state_is_live(from) && vm_state_is_live(to));
}

static void a_passing_state_can_fall_back_and_leads_to_no_other(void **unused)
{
	(void)unused;
	for_each_state (steady) {
		for_each_state (passing) {
			if (!is_steady(steady) || !vm_state_is_passing(passing))
				continue;
			assert_true(vm_state_allows(passing, steady, steady));
			for_each_state (to)
				assert_false(vm_state_is_passing(to) &&
					     vm_state_allows(passing, steady, to));
		}
	}
}

static void a_vm_that_was_made_goes_only_by_way_of_removing_and_for_good(void **unused)
{
	(void)unused;
	for_each_state (steady) {
		if (!is_steady(steady))
			continue;
		assert_true(vm_state_allows(steady, steady, VM_REMOVING));
		for_each_state (state) {
			assert_int_equal(vm_state_allows(state, steady, VM_REMOVED),
					 state == VM_REMOVING);
			assert_false(vm_state_allows(VM_REMOVED, steady, state));
		}
	}
	assert_true(vm_state_allows(VM_STARTING, VM_NEW, VM_REMOVED));
}

static void only_the_fitting_states_hibernate_wake_and_stop(void **unused)
{
	(void)unused;
	for_each_state (from) {
		if (!is_steady(from))
			continue;
		assert_int_equal(vm_state_allows(from, from, VM_HIBERNATING),
				 vm_state_is_live(from));
		assert_int_equal(vm_state_allows(from, from, VM_WAKING),
				 vm_state_is_hibernated(from));
		assert_int_equal(vm_state_allows(from, from, VM_STOPPING),
				 !vm_state_has_ended(from));
	}
	/* A VM that its user has paused must not be resumed when the store has room again. */
	assert_false(vm_state_allows(VM_PAUSED, VM_PAUSED, VM_AWAITING_ROOM));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(clients_see_the_five_released_states_and_five_transitions),
		cmocka_unit_test(every_state_can_be_reached_and_can_lead_to_removal),
		cmocka_unit_test(a_vmm_comes_and_goes_only_by_way_of_a_passing_state),
		cmocka_unit_test(a_passing_state_can_fall_back_and_leads_to_no_other),
		cmocka_unit_test(a_vm_that_was_made_goes_only_by_way_of_removing_and_for_good),
		cmocka_unit_test(only_the_fitting_states_hibernate_wake_and_stop),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
