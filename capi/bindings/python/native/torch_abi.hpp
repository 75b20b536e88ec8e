// Reads torch's tensors through its stable C ABI. DLPack takes four times as long, because torch
// counts a reference to each tensor that it exports.
#pragma once

#include "arrays.hpp"

namespace optstep::python {

// `find` gives the address of one of torch's C functions from its name. The caller has checked
// that a tensor's Python object holds an at::Tensor straight after its header.
void use_torch_abi(const nb::callable &find);

// The fastest way to describe a torch tensor. Types and devices may be in torch's own numbers, so
// they are good only for comparing with others from the same function.
Describe torch_describer(nb::handle tensor);

}  // namespace optstep::python
