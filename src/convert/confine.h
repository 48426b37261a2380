/* Restricts the process to computing and to using the descriptors that it already has. */
#pragma once

#include "base/error.h"

int confine(struct error *err);
