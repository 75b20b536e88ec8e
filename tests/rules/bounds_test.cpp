// Every element is updated, and no byte beside the buffers is read or written.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "rules/formats.hpp"
#include "rules/per_rule.hpp"
#include "rules/reference/reference.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

constexpr size_t kLongest = 130;

// A page between two that fault when touched.
class GuardedPage {
 public:
  GuardedPage() {
    void *pages = mmap(nullptr, 3 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    page_ = static_cast<std::byte *>(pages) + size_;
    protect(PROT_READ | PROT_WRITE);
  }
  GuardedPage(const GuardedPage &) = delete;
  GuardedPage &operator=(const GuardedPage &) = delete;
  ~GuardedPage() { munmap(page_ - size_, 3 * size_); }

  enum class Place { kFirst, kOffByOne, kLast };

  // Fills the page with a pattern, which is a NaN in every type, around a copy of `array`.
  void *hold(const Array &array, Place place) {
    const std::span<const std::byte> bytes = array.bytes();
    start_ = place == Place::kLast ? size_ - bytes.size() : 0;
    if (place == Place::kOffByOne) start_ = size_of(array.type());
    std::fill_n(page_, size_, kPattern);
    std::copy(bytes.begin(), bytes.end(), page_ + start_);
    return page_ + start_;
  }

  bool holds_only(const Array &array) const {
    std::vector<std::byte> expected(size_, kPattern);
    std::copy(array.bytes().begin(), array.bytes().end(), expected.data() + start_);
    return std::memcmp(page_, expected.data(), size_) == 0;
  }

 private:
  static constexpr std::byte kPattern{0xff};

  void protect(int access) const {
    if (mprotect(page_, size_, access) != 0) throw std::bad_alloc();
  }

  size_t size_ = sysconf(_SC_PAGESIZE);
  std::byte *page_;
  size_t start_ = 0;
};

void expect_guarded_step(const Model &model, const Array &params, const Array &grads,
                         const Array &expected) {
  using Place = GuardedPage::Place;
  static GuardedPage param_page;
  static GuardedPage grad_page;
  for (const Place place : {Place::kFirst, Place::kOffByOne, Place::kLast}) {
    const opt_buffers list{param_page.hold(params, place),
                           params.size(),
                           grad_page.hold(grads, place),
                           grads.size(),
                           params.type(),
                           grads.type()};
    ASSERT_OK(Handle(model).step({list})) << params.size() << " elements";
    ASSERT_TRUE(param_page.holds_only(expected)) << params.size() << " elements";
    ASSERT_TRUE(grad_page.holds_only(grads)) << params.size() << " elements";
  }
}

TEST(Tails, SgdHalvesEveryElementOfAnyLength) {
  on_each_isa([] {
    for (const Format &format : all_formats("sgd", {})) {
      SCOPED_TRACE(format.name());
      for (size_t n = 0; n <= kLongest; ++n) {
        expect_guarded_step(format.model("sgd", {{"lr", 0.5}}, {{n}}), {format.param_type, n, 1},
                            {format.grad_type, n, 1}, {format.param_type, n, 0.5});
      }
    }
  });
}

class Bounds : public PerRule {};

TEST_P(Bounds, HoldInEveryFormat) {
  const Options options = reference_for(rule()).all_moves();
  const std::vector<std::vector<size_t>> shapes = {{1, 1},  {1, 3},  {7, 1},  {3, 5},  {2, 8},
                                                   {1, 17}, {3, 21}, {5, 13}, {1, 257}};
  on_each_isa([&] {
    for (const Format &format : all_formats(rule(), options)) {
      SCOPED_TRACE(format.name());
      for (const std::vector<size_t> &shape : shapes) {
        const Model model = format.model(rule(), options, {shape});
        const size_t n = shape[0] * shape[1];
        const Array params(format.param_type, random_doubles(n, 1));
        const Array grads(format.grad_type, random_doubles(n, 2));
        Array expected = params;
        ASSERT_OK(Handle(model).step(expected, grads));
        expect_guarded_step(model, params, grads, expected);
      }
    }
  });
}

// With equal inputs, an element that a tail skipped or summed twice would stand out.
TEST_P(Bounds, LeaveNoElementBehind) {
  on_each_isa([] {
    for (const opt_type type : {OPT_F32, OPT_F64}) {
      for (size_t n = 1; n <= kLongest; ++n) {
        Array params(type, n, 1);
        const Options options =
            rule() == "soap" ? continuous_options(rule()) : reference_for(rule()).all_moves();
        Handle handle(Format{type, type}.model(rule(), options, {{1, n}}));
        // The first step of adopt and of soap only measures the gradient.
        for (int step = 0; step < 2; ++step) ASSERT_OK(handle.step(params, {type, n, 1}));
        ASSERT_GT(std::abs(params[0] - 1), 1e-4);
        ASSERT_TRUE(all_near(params.values(), std::vector(n, params[0]), 1e-6)) << name_of(type);
      }
    }
  });
}

INSTANTIATE_PER_RULE(Bounds);

}  // namespace
}  // namespace optstep::test
