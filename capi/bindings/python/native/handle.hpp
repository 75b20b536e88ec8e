// A handle that Python owns, and the C API's statuses as exceptions.
#pragma once

#include <nanobind/nanobind.h>
#include <optstep/opt.h>

#include <memory>
#include <stdexcept>

namespace optstep::python {

namespace nb = nanobind;

struct Failure : std::runtime_error {
  Failure(opt_status cause, const char *message) : std::runtime_error(message), status(cause) {}

  opt_status status;
};

// Calls a C function whose last argument is an opt_error.
template <class Function, class... Arguments>
void check(Function function, Arguments... arguments) {
  opt_error error;
  const opt_status status = function(arguments..., &error);
  if (status != OPT_OK) throw Failure(status, error.message);
}

class Handle {
 public:
  explicit Handle(opt_optimizer *optimizer) : optimizer_(optimizer, opt_destroy) {}

  [[nodiscard]] opt_optimizer *get() const {
    if (is_busy_) throw Failure(OPT_ERR_SEQUENCE, "another thread is using this optimizer");
    return optimizer_.get();
  }

  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const {
    check(function, get(), arguments...);
  }

  // For a call that may take long. Other threads run meanwhile, but are kept from the handle.
  template <class Function, class... Arguments>
  void call_without_gil(Function function, Arguments... arguments) {
    opt_optimizer *optimizer = get();
    opt_error error;
    opt_status status = OPT_OK;
    is_busy_ = true;
    {
      const nb::gil_scoped_release released;
      status = function(optimizer, arguments..., &error);
    }
    is_busy_ = false;
    if (status != OPT_OK) throw Failure(status, error.message);
  }

 private:
  std::unique_ptr<opt_optimizer, void (*)(opt_optimizer *)> optimizer_;
  bool is_busy_ = false;  // guarded by the GIL
};

}  // namespace optstep::python
