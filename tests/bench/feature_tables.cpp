// The calls that a training run makes besides the plain step.
#include "model.hpp"

namespace bench {
namespace {

constexpr size_t kSize = sizeof(opt_buffers);

Entrant in_parts(const Model &model) {
  return {"in parts", [model, handle = model.create({})] {
            const std::span buffers = model.buffers();
            for (const auto part : {opt_measure, opt_update}) {
              for (size_t i = 0; i < buffers.size(); ++i)
                call(part, handle.get(), i, &buffers[i], kSize);
            }
            call(opt_finish, handle.get());
          }};
}

Entrant accumulating(const Model &model) {
  return {"accumulate", [model, handle = model.create({.handle = {{"accumulate", 1}}})] {
            call(opt_accumulate, handle.get(), model.buffers().data(), model.buffers().size(),
                 kSize, 1.0);
          }};
}

Entrant evaluating(const Model &model, const Model &out) {
  const Handle handle = model.create({.handle = {{"ema_decay", 0.999}}});
  model.step(handle);
  return {"evaluate", [=] {
            for (size_t i = 0; const opt_buffers &buffers : model.buffers()) {
              call(opt_eval_tensor, handle.get(), i, buffers.params, out.buffers()[i].params,
                   OPT_F32, buffers.param_count);
              ++i;
            }
          }};
}

Entrant with_everything(const Model &model) {
  const Handle handle = model.create(
      {.handle = {{"clip_norm", 1e-9}, {"dynamic_loss_scale", 1}, {"ema_decay", 0.999}}});
  const opt_segment cosine = {.curve = "cosine", .steps = 1000, .from = 1, .restarts = OPT_FOREVER};
  call(opt_set_schedule, handle.get(), nullptr, "lr", &cosine, 1, sizeof cosine, 0);
  return model.entrant("everything", handle);
}

Trial all_calls(const Shapes &shapes) {
  const Model model(shapes);
  const auto fresh = std::make_shared<Handle>();
  const auto create = [=] { *fresh = model.create({}); };
  return race({model.entrant("step", Recipe{}),
               in_parts(model),
               with_everything(model),
               accumulating(model),
               evaluating(model, Model(shapes)),
               {"create", create, [=] { fresh->reset(); }},
               {"first step", [=] { model.step(*fresh); }, create}});
}

}  // namespace

void add_feature_tables() {
  Table &table = add_table(
      {"calls",
       "AdamW. Everything is a step with a schedule, clipping, dynamic loss scaling and a weight "
       "average. Accumulate adds one micro-batch, and evaluate writes out the average.",
       {seconds("step"), seconds("in parts"), seconds("everything"), seconds("accumulate"),
        seconds("evaluate"), seconds("create"), seconds("first step")}});
  table.add_row("1k", [] { return all_calls(one_tensor(kKi)); });
  table.add_row("500x256", [] { return all_calls(Shapes(500, {256})); });
  table.add_row("resnet50", [] { return all_calls(resnet50()); });
  table.add_row("gpt2", [] { return all_calls(gpt2()); });
}

}  // namespace bench
