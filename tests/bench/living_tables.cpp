// State in the caller's memory, sparse rows by their share of a table, and remapping rows.
#include <array>
#include <random>

#include "model.hpp"

namespace bench {
namespace {

constexpr size_t kBuffersSize = sizeof(opt_buffers);

using Rows = std::vector<int64_t>;

Entrant on_external_state(const Model &model) {
  struct Lent {
    std::vector<Array> arrays;
    std::vector<std::vector<opt_state_buffer>> lists;
    std::vector<opt_buffers> entries;
  };
  const Handle handle = model.create({.handle = {{"external_state", 1}}});
  const auto lent = std::make_shared<Lent>();
  for (opt_buffers entry : model.buffers()) {
    const size_t tensor = lent->entries.size();
    std::vector<opt_state_buffer> &list = lent->lists.emplace_back();
    for (opt_state_info info;;) {
      call(opt_state_layout, handle.get(), tensor, OPT_OF_TENSOR, list.size(), &info, sizeof info);
      if (info.name == nullptr) break;
      const bool is_large = info.bytes >= kKi * kKi;
      lent->arrays.push_back(is_large ? plain_state(info.bytes / sizeof(float), list.size())
                                      : Array(info.bytes));
      list.push_back({lent->arrays.back().as<std::byte>().data(), info.bytes});
    }
    entry.state = list.data();
    entry.state_count = list.size();
    call(opt_init_state, handle.get(), tensor, &lent->entries.emplace_back(entry), kBuffersSize);
  }
  return {"external", [model, handle, lent] {
            call(opt_step_tensors, handle.get(), lent->entries.data(), lent->entries.size(),
                 kBuffersSize);
          }};
}

Handle sparse_adamw(size_t height, size_t width) {
  const std::array shape{height, width};
  const opt_tensor table{
      .name = "table", .shape = shape.data(), .rank = 2, .max_sparse_rows = height};
  opt_builder *builder = nullptr;
  call(opt_builder_create, &builder);
  const std::unique_ptr<opt_builder, decltype(&opt_builder_destroy)> owner(builder,
                                                                           opt_builder_destroy);
  call(opt_builder_add_group, builder, "all", "adamw", nullptr, 0);
  call(opt_builder_add_tensor, builder, &table, sizeof table);
  opt_optimizer *opt = nullptr;
  call(opt_builder_build, builder, nullptr, 0, &opt);
  return {opt, opt_destroy};
}

Rows random_rows(size_t height, double share) {
  std::mt19937 engine(1);
  std::bernoulli_distribution is_listed(share);
  Rows rows;
  for (size_t row = 0; row < height; ++row) {
    if (is_listed(engine)) rows.push_back(static_cast<int64_t>(row));
  }
  return rows;
}

Trial by_share(size_t height, size_t width, double share) {
  const Model model(Shapes{{height, width}});
  const Handle handle = sparse_adamw(height, width);
  const auto rows = std::make_shared<Rows>(random_rows(height, share));
  const auto on_rows = [=](const char *name, uint64_t flags) -> Entrant {
    opt_buffers entry = model.buffers()[0];
    entry.rows = rows->data();
    entry.row_count = rows->size();
    entry.grad_count = flags == 0 ? rows->size() * width : entry.grad_count;
    entry.flags = flags;
    return {name, [handle, rows, entry] {
              call(opt_step_tensors, handle.get(), &entry, 1, kBuffersSize);
            }};
  };
  return race({model.entrant("dense", handle), on_rows("rows", 0),
               on_rows("full size", OPT_GRADS_FULL_SIZE)});
}

// A splat model that drops a twentieth of its rows at random, and clones as many.
Trial remapping(size_t height) {
  Shapes shapes;
  for (const size_t width : {3, 3, 45, 1, 3, 4}) shapes.push_back({height, width});
  Rows sources = random_rows(height, 0.95);
  for (size_t i = 0; sources.size() < height; i += 19) sources.push_back(sources[i]);
  const Model model(shapes);
  const Handle handle = model.create({});
  return race({model.entrant("step", handle), {"remap", [=, tensors = shapes.size()] {
                                                 for (size_t i = 0; i < tensors; ++i)
                                                   call(opt_remap_rows, handle.get(), i,
                                                        sources.data(), sources.size(), nullptr,
                                                        nullptr, 0);
                                               }}});
}

}  // namespace

void add_living_tables() {
  Table &external =
      add_table({"external",
                 "AdamW on state of the handle's, and of the caller's.",
                 {seconds("owned"), seconds("external"), ratio("external", "owned")}});
  for (const auto &[label, shapes] : {std::pair{"500x64", Shapes(500, {64})},
                                      {"256k", one_tensor(256 * kKi)},
                                      {"16M", one_tensor(16 * kKi * kKi)}}) {
    external.add_row(label, [described = shapes] {
      const Model model(described);
      return race({model.entrant("owned", Recipe{}), on_external_state(model)});
    });
  }

  Table &shares =
      add_table({"share",
                 "AdamW on sorted rows of a table of 16M floats, by their width and share.",
                 {seconds("dense"), ratio("rows", "dense"), ratio("full size", "dense")}});
  for (const size_t width : {2, 8, 45}) {
    for (const int percent : {10, 60, 95}) {
      shares.add_row(std::to_string(width) + "/" + std::to_string(percent) + "%",
                     [=] { return by_share(16 * kKi * kKi / width, width, percent / 100.0); });
    }
  }

  add_table({"remap",
             "Remapping every row of six AdamW tensors, 59 floats a row in all.",
             {seconds("step"), seconds("remap"), ratio("remap", "step")}})
      .add_row("1M", [] { return remapping(kKi * kKi); });
}

}  // namespace bench
