// The builder call by call, for tests that go on after one has failed.
#pragma once

#include "support/handle.hpp"

namespace optstep::test {

using Builder = std::unique_ptr<opt_builder, decltype(&opt_builder_destroy)>;

inline Builder new_builder() {
  opt_builder *builder = nullptr;
  call(opt_builder_create, &builder).or_throw();
  return {builder, opt_builder_destroy};
}

inline Outcome add_group(const Builder &builder, const std::string &name, const std::string &rule,
                         const Options &options = {}) {
  return call(opt_builder_add_group, builder.get(), name.c_str(), rule.c_str(), options.data(),
              options.size());
}

inline Outcome add_tensor(const Builder &builder, const opt_tensor &tensor) {
  return call(opt_builder_add_tensor, builder.get(), &tensor, sizeof tensor);
}

}  // namespace optstep::test
