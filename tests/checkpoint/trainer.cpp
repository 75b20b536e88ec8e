#include "checkpoint/trainer.hpp"

#include "support/random.hpp"

namespace optstep::test {

Trainer::Trainer(const Model &model) : Handle(model) {
  for (const Group &group : model.groups) {
    for (const Tensor &tensor : group.tensors) {
      params_.emplace_back(tensor.param_type, random_doubles(tensor.size(), 1000 + list_.size()));
      grads_.emplace_back(tensor.grad_type, tensor.size(), 0);
      list_.push_back({params_.back().data(), tensor.size(), nullptr, 0, tensor.param_type});
    }
  }
}

std::vector<opt_buffers> Trainer::with_gradients(uint64_t seed, double scale) {
  std::vector<opt_buffers> list;
  for (size_t i = 0; i < params_.size(); ++i) {
    grads_[i] = {grads_[i].type(), random_doubles(grads_[i].size(), seed + 100 * i, -scale, scale)};
    list.push_back(buffers(params_[i], grads_[i]));
  }
  return list;
}

Trainer &Trainer::train(int steps, uint64_t first) {
  for (int i = 0; i < steps; ++i) step(with_gradients(first + i, 1)).or_throw();
  return *this;
}

Trainer &Trainer::accumulate(uint64_t seed, double weight, double scale) {
  const std::vector<opt_buffers> list = with_gradients(seed, scale);
  call(opt_accumulate, raw(), list.data(), list.size(), sizeof(opt_buffers), weight).or_throw();
  return *this;
}

Trainer &Trainer::schedule(const char *name, const std::vector<opt_segment> &segments,
                           int64_t start) {
  call(opt_set_schedule, raw(), nullptr, name, segments.data(), segments.size(),
       sizeof(opt_segment), start)
      .or_throw();
  return *this;
}

Trainer &Trainer::set_note(const std::string &key, const std::string &value) {
  call(opt_set_note, raw(), key.c_str(), value.c_str()).or_throw();
  return *this;
}

std::string Trainer::note(const std::string &key) const {
  std::string value(256, '\0');
  size_t length = 0;
  const Outcome found = call(opt_get_note, raw(), key.c_str(), value.data(), value.size(), &length);
  return found.status == OPT_OK ? value.substr(0, length - 1) : "(none)";
}

std::string Trainer::save(Params params) const {
  const size_t count = params == Params::with ? list_.size() : 0;
  size_t length = 0;
  const auto save_to = [&](char *out, size_t capacity) {
    call(opt_save_memory, raw(), out, capacity, &length, list_.data(), count, sizeof(opt_buffers))
        .or_throw();
  };
  save_to(nullptr, 0);
  std::string bytes(length, '?');
  save_to(bytes.data(), bytes.size());
  return bytes;
}

Outcome Trainer::load(const std::string &bytes, uint32_t flags, Params params) {
  return call(opt_load_memory, raw(), bytes.data(), bytes.size(), flags, list_.data(),
              params == Params::with ? list_.size() : 0, sizeof(opt_buffers), &loaded_);
}

Outcome Trainer::save_file(const std::string &path) const {
  return call(opt_save_file, raw(), path.c_str(), list_.data(), list_.size(), sizeof(opt_buffers));
}

Outcome Trainer::load_file(const std::string &path) {
  return call(opt_load_file, raw(), path.c_str(), 0U, list_.data(), list_.size(),
              sizeof(opt_buffers), &loaded_);
}

Model model_of(const std::string &rule, const Options &of_group, const Options &of_handle,
               const std::vector<Tensor> &tensors) {
  return {{{"all", rule, of_group, tensors}}, of_handle};
}

Model varied_model() {
  return {{{"narrow",
            "adamw",
            {{"lr", 0.01}, {"state_bits", 8}, {"master_weights", 1}},
            {{"w", {2, 3}, OPT_BF16, OPT_BF16}}},
           {"wide", "nadam", {}, {{"x", {}, OPT_F64, OPT_F64}}},
           {"factored", "adafactor", {}, {{"é/m", {2, 2}, OPT_F16, OPT_F32}}}},
          {{"ema_decay", 0.5},
           {"accumulate", 1},
           {"dynamic_loss_scale", 1},
           {"loss_scale", 4},
           {"seed", 7}}};
}

Trainer varied_run() {
  Trainer run(varied_model());
  run.schedule("lr", {{"warmup", 2, 0, 1}, {"cosine", 10, 1, 0.1}}, -1).set_note("epoch", "3");
  run.train(2).accumulate(2, 5);
  return run;
}

}  // namespace optstep::test
