/* Leaves the process able to compute, and to use the descriptors that it has, and no more. */
#pragma once

#include "base/error.h"

int confine(struct error *err);
