#pragma once

#include "model/tensor_spec.hpp"
#include "schemes/cautious.hpp"

namespace optstep::schemes {

// Fails unless the tensor can be updated by sparse rows.
inline void check_sparse(const TensorSpec &tensor, const Group &group, bool rule_takes_rows) {
  const auto refuse_if = [&](bool is_refused, const auto &...what) {
    tensor.require(!is_refused, Status::unsupported, "sparse rows cannot be combined with ",
                   what...);
  };
  refuse_if(tensor.shape.empty(), "rank 0");
  refuse_if(is_cautious(group), "cautious");
  refuse_if(!rule_takes_rows, group.rule().name,
            "; use sgd, adagrad, rowwise_adagrad, ftrl, adam or adamw");
  refuse_if(group.has_slots_that_need("momentum"), "momentum");
  refuse_if(group["state_bits"] == 8, "state_bits 8");
}

}  // namespace optstep::schemes
