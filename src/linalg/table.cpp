// Compiled once for each ISA, and kept apart from the others as rules/table.cpp is.
#include "linalg/kernels.hpp"
#include "linalg/panels.hpp"
#include "linalg/row_loops.hpp"
#include "linalg/tile.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

template <class T>
constexpr linalg::Routines<T> kRoutines{
    pack<T>, multiply<T>, dot<T>, add_scaled<T>, copy_scaled<T>, largest_magnitude<T>, rotate<T>};

}  // namespace

extern const linalg::Kernels kLinalgTable;
constinit const linalg::Kernels kLinalgTable{{kRoutines<float>, kRoutines<double>},
                                             OPTSTEP_ISA_NAME};

}  // namespace optstep::OPTSTEP_ISA
