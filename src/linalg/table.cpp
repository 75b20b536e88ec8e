// Compiled once for each ISA, and kept apart from the others as rules/table.cpp is.
#include "linalg/kernels.hpp"
#include "linalg/panels.hpp"
#include "linalg/row_loops.hpp"
#include "linalg/tile.hpp"

#define OPTSTEP_QUOTE(name) #name
#define OPTSTEP_NAME_OF(name) OPTSTEP_QUOTE(name)

namespace optstep::OPTSTEP_ISA {
namespace {

template <class T>
constexpr linalg::Routines<T> kRoutines{
    pack<T>, multiply<T>, dot<T>, add_scaled<T>, copy_scaled<T>, largest_magnitude<T>, rotate<T>};

}  // namespace

extern const linalg::Kernels kLinalgTable;
constinit const linalg::Kernels kLinalgTable{OPTSTEP_NAME_OF(OPTSTEP_ISA), kRoutines<float>,
                                             kRoutines<double>};

}  // namespace optstep::OPTSTEP_ISA
