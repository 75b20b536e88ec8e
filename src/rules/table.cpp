// Compiled once for each ISA. kTable is its only symbol, and it is constant-initialized, so no
// instruction of the ISA runs before dispatch has chosen it.
#include "rules/list.hpp"
#include "simd/driver.hpp"
#include "simd/kernels.hpp"
#include "simd/loops.hpp"
#include "simd/pow.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

constexpr FormatSet kF32 = set_of(Format::f32);
constexpr FormatSet kF64 = set_of(Format::f64);
constexpr FormatSet kBf16 = set_of(Format::bf16);
constexpr FormatSet kF16 = set_of(Format::f16);

using Float = Variant<float, kF32, kF32, 32>;
using Double = Variant<double, kF64, kF64, 32>;
using Mixed =
    Variant<float, kCallerFormats<float>, kCallerFormats<float>, 8 | 16 | 32, Master::maybe>;

// Without optimization, a special loop would only add to the build.
#if defined(__OPTIMIZE__)
constexpr bool kSpecializes = true;
#else
constexpr bool kSpecializes = false;
#endif

// Whether a rule's floats have general loops other than Mixed. CPUs without FMA are too few to be
// worth their size, unless the rule asks for all that there are.
template <class R>
constexpr bool kFixesFormats =
    kSpecializes && (kHasFma || R::narrow_loops == NarrowLoops::all_common);

template <class R, class Form, Pass ThePass>
constexpr Kernel kernel_of() {
  using General = std::conditional_t<std::is_same_v<Form, Float> && !kFixesFormats<R>, Mixed, Form>;
  constexpr Kernel kGeneral = Driver<R, General, ThePass>::kernel;
  // Doubles and mixed formats are not worth the size of a rule's fast paths.
  if constexpr (kSpecializes && (ThePass == Pass::update || ThePass == Pass::terms) &&
                !std::is_same_v<Form, Double> && !std::is_same_v<Form, Mixed>) {
    return by_fastest_path<R, Form, ThePass, kGeneral>;
  } else {
    return kGeneral;
  }
}

// The kernel of the first variant that serves these formats.
template <class R, Pass ThePass, class... Forms>
Kernel first_of(const Formats &formats) {
  Kernel kernel = nullptr;
  ((kernel = kernel == nullptr && Forms::serves(formats) ? kernel_of<R, Forms, ThePass>() : kernel),
   ...);
  return kernel;
}

// For parameters and gradients of one format.
template <class R, FormatSet Both, int... StateBits>
Kernel update_in(const Formats &formats) {
  return first_of<R, Pass::update, Variant<float, Both, Both, StateBits>...>(formats);
}

template <class R, FormatSet Half>
Kernel update_in_halves(const Formats &formats) {
  using WithMaster = Variant<float, Half, Half, 32, Master::always>;
  return formats.master ? first_of<R, Pass::update, WithMaster>(formats)
                        : update_in<R, Half, 32, 16, 8>(formats);
}

// The loop that the rule has for these narrow formats alone, or null.
template <class R>
Kernel narrow_update(const Formats &formats) {
  if constexpr (!kFixesFormats<R> || R::narrow_loops == NarrowLoops::none) {
    return nullptr;
  } else if constexpr (R::narrow_loops == NarrowLoops::bf16_weights) {
    return update_in<R, kBf16, 32>(formats);
  } else {
    if (formats.param == Format::bf16) return update_in_halves<R, kBf16>(formats);
    // In software the conversions take all of the time, whatever the loop.
    if constexpr (kConvertsFp16) {
      if (formats.param == Format::f16) return update_in_halves<R, kF16>(formats);
    }
    return update_in<R, kF32, 16, 8>(formats);
  }
}

// Stands in for every rule in the passes that do not depend on the rule.
struct AnyRule : Rule<AnyRule> {
  static constexpr std::array<Option, 0> options{};
  static constexpr std::array<Slot, 0> slots{};
  template <class V>
  struct Scalars {};
};

template <class R>
[[gnu::flatten]] RuleKernels select(const Formats &formats) {
  RuleKernels kernels{};
  if constexpr (R::Scheme::kTakesUpdate) {
    kernels.update = narrow_update<R>(formats);
    if (kernels.update == nullptr)
      kernels.update = first_of<R, Pass::update, Float, Double, Mixed>(formats);
  }
  if constexpr (R::Scheme::kTakesTerms) {
    kernels.terms = first_of<R, Pass::terms, Float, Double, Mixed>(formats);
  }
  if constexpr (has_option<R>("cautious")) {
    kernels.agreement = first_of<R, Pass::agreement, Float, Double, Mixed>(formats);
  }
  kernels.gradient = first_of<AnyRule, Pass::gradient, Float, Double, Mixed>(formats);
  using Evaluated = std::conditional_t<Evaluates<R>, R, AnyRule>;
  kernels.evaluate = first_of<Evaluated, Pass::evaluate, Double, Mixed>(formats);
  return kernels;
}

template <class... Rules>
constexpr auto selectors_of(rules::List<Rules...> /*rules*/) {
  return std::array<Kernels::Select, sizeof...(Rules)>{select<typename Rules::Formula>...};
}

constexpr auto kSelectors = selectors_of(rules::All{});

}  // namespace

extern const Kernels kTable;
constinit const Kernels kTable{
    {kLoops<float>, kLoops<double>}, OPTSTEP_ISA_NAME, kSelectors.data()};

}  // namespace optstep::OPTSTEP_ISA
