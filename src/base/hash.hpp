// xxHash, compiled in, so that the library links nothing for it.
#pragma once

#define XXH_INLINE_ALL
// Version 0.8.1 otherwise reads through casts on Arm, which breaks aliasing rules once inlined.
#define XXH_FORCE_MEMORY_ACCESS 0
#include <xxhash.h>
