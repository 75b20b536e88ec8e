// The operations on registers that every ISA supplies. All differences between ISAs, and between
// versions of xsimd, are in this folder. The compiler's flags choose the ISA, and OPTSTEP_ISA names
// the namespace. Each gives the same bits, except that without kHasFma `fused` rounds twice.
//
//   operators, select, abs     lane by lane; a comparison gives the mask that `select` takes
//   fused, fused_minus         a b + c and c - a b
//   root, quotient             correctly rounded
//   lesser, greater            the second operand if either is NaN; halves must be below 2^15
//   subtract_to_zero           of halves
//   fold_sum, fold_max         across the lanes of `data`, by halves
//   load_short, store_short    touch only an even number of bytes above 0; the rest load as 0
//
// Changes of width keep the order of the lanes:
//
//   low_words, high_words      halves as the upper 16 bits of words, and upper_halves the reverse
//   load_bytes, store_bytes    bytes as halves
//   low_fp16, high_fp16        IEEE half precision as floats, and to_fp16 the reverse, to nearest
//   truncate_to_fp16           towards zero, so that nothing finite overflows
//   kConvertsFp16              whether the CPU has instructions for those
#pragma once

#if defined(OPTSTEP_PORTABLE)
#include "simd/isa/portable.hpp"
#elif defined(__x86_64__)
#include "simd/isa/x86.hpp"
#elif defined(__aarch64__)
#include "simd/isa/neon.hpp"
#else
#error "this CPU takes the portable kernels"
#endif
