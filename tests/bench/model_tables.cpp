// What the layout, the formats and the values of a model do to AdamW's step and to memory.
#include <malloc.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "model.hpp"
#include "reference.hpp"

namespace bench {
namespace {

struct Format {
  std::string label;
  opt_type type;
  Options options;
};

std::vector<Format> formats() {
  const opt_option state16 = {"state_bits", 16};
  const opt_option state8 = {"state_bits", 8};
  const opt_option master = {"master_weights", 1};
  return {{"f64", OPT_F64},
          {"f32", OPT_F32},
          {"f32-16", OPT_F32, {state16}},
          {"f32-8", OPT_F32, {state8}},
          {"bf16", OPT_BF16},
          {"bf16-master", OPT_BF16, {master}},
          {"bf16-16", OPT_BF16, {state16}},
          {"bf16-8", OPT_BF16, {state8}},
          {"f16", OPT_F16},
          {"f16-master", OPT_F16, {master}},
          {"f16-16", OPT_F16, {state16}},
          {"f16-8", OPT_F16, {state8}}};
}

void add_input_table() {
  Table &table = add_table(
      {"input",
       "AdamW on awkward input, against as many elements in one aligned tensor with a dense "
       "gradient. Tensors are separate arrays unless flat.",
       {seconds("given"), seconds("one tensor"), ratio("given", "one tensor")}});
  const auto add_row = [&](const std::string &label, const Shapes &shapes, Storage storage = {}) {
    table.add_row(label, [=] {
      return race({Model(shapes, storage).entrant("given", Recipe{}),
                   Model(one_tensor(elements(shapes))).entrant("one tensor", Recipe{})});
    });
  };

  add_row("500x256/flat", Shapes(500, {256}), {.flat = true});
  add_row("500x251/flat", Shapes(500, {251}), {.flat = true});
  add_row("mlp", {{256, 784}, {256}, {128, 256}, {128}, {10, 128}, {10}});
  add_row("resnet50", resnet50());
  add_row("gpt2", gpt2());
  for (const size_t n : {kKi, 256 * kKi, 64 * kMi}) {
    add_row("misaligned/" + size_label(n), one_tensor(n), {.offset = 1});
  }
  for (const size_t n : {256 * kKi, 64 * kMi}) {
    add_row("scattered-zeros/" + size_label(n), one_tensor(n), {.zero_runs = 1});
    add_row("zero-rows/" + size_label(n), one_tensor(n), {.zero_runs = 768});
  }
}

void add_many_tensors_table() {
  Table &table = add_table({"tensors",
                            "AdamW on many small arrays, against as many elements in one. "
                            "The probe, a plain loop, shows what the layout itself costs.",
                            {seconds("many"), seconds("one"), ratio("many", "one"),
                             ratio("probe, many", "probe, one")}});
  for (const auto &[count, size] : {std::pair<size_t, size_t>{500, 256}, {500, 251}, {2000, 256}}) {
    table.add_row(std::to_string(count) + "x" + std::to_string(size),
                  [shapes = Shapes(count, {size})] {
                    const Model many(shapes);
                    const Model one(one_tensor(elements(shapes)));
                    return race({many.entrant("many", Recipe{}), one.entrant("one", Recipe{}),
                                 probe(many, "probe, many"), probe(one, "probe, one")});
                  });
  }
}

void add_real_shapes_table() {
  Table &table =
      add_table({"shapes",
                 "Each rule on ResNet-50's shapes, against as many elements in one square matrix.",
                 {seconds("resnet50"), seconds("matrix"), ratio("resnet50", "matrix")}});
  for (const auto &named : recipes()) {
    table.add_row(named.first, [recipe = named.second] {
      const auto side = static_cast<size_t>(std::sqrt(elements(resnet50())));
      return race({Model(resnet50()).entrant("resnet50", recipe),
                   Model({{side, side}}).entrant("matrix", recipe)});
    });
  }
}

void add_odd_length_table() {
  Table &table = add_table({"odd",
                            "AdamW on odd lengths, against the next multiple of 1,024.",
                            {seconds("odd"), seconds("rounded"), ratio("odd", "rounded")}});
  for (const size_t n : {1001, 4093, 262139, 1000003}) {
    table.add_row(size_label(n), [=] {
      return race({Model(one_tensor(n)).entrant("odd", Recipe{}),
                   Model(one_tensor((n / kKi + 1) * kKi)).entrant("rounded", Recipe{})});
    });
  }
}

void add_sparse_table() {
  Table &table =
      add_table({"sparse",
                 "4,096 random rows of a 1M x 64 table, and other rows at each step. Scatter is a "
                 "plain loop that only adds the gradient to those rows.",
                 {seconds("step"), seconds("scatter"), ratio("step", "scatter")}});
  for (const char *rule : {"sgd", "adagrad", "rowwise_adagrad", "adam"}) {
    table.add_row(rule, [=] {
      Model model({{kMi, 64}});
      model.make_sparse(4096);
      const auto step = [model, handle = model.create({rule})] {
        const opt_buffers buffers = model.with_next_rows();
        call(opt_step_tensors, handle.get(), &buffers, 1, sizeof buffers);
      };
      return race({{"step", step}, {"scatter", [model] { add_rows(model.with_next_rows()); }}});
    });
  }
}

void add_format_table() {
  Table &table = add_table(
      {"format",
       "AdamW by the type of parameters and gradients, and by state bits. The last two columns "
       "compare with unchecked fp32.",
       {seconds("default"), seconds("unchecked"), ratio("f32", "default"),
        ratio("f32", "unchecked")}});
  for (const size_t n : {256 * kKi, 64 * kMi}) {
    for (const Format &format : formats()) {
      table.add_row(format.label + "/" + size_label(n), [=] {
        const Model model(one_tensor(n), {.type = format.type});
        return race({model.entrant("default", {.group = format.options}),
                     model.entrant("unchecked", {.group = format.options, .handle = {kUnchecked}}),
                     Model(one_tensor(n)).entrant("f32", {.handle = {kUnchecked}})});
      });
    }
  }
}

double resident_bytes() {
  malloc_trim(0);  // or freed memory would be counted before it is reused
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

void add_memory_table() {
  Table &table = add_table(
      {"memory",
       "Bytes a parameter for AdamW on ResNet-50's shapes: the option `state_bytes`, and the "
       "growth of the process over creation and a step.",
       {number("declared"), number("resident"), number("excess in all, MB")}});
  for (const Format &format : formats()) {
    table.add_row(format.label, [=]() -> Trial {
      return [=, model = Model(resnet50(), {.type = format.type})] {
        const double before = resident_bytes();
        const Handle handle = model.create({.group = format.options});
        model.step(handle);
        const double growth = resident_bytes() - before;
        const auto n = static_cast<double>(elements(resnet50()));
        return Round{{"declared", state_bytes(handle) / n},
                     {"resident", growth / n},
                     {"excess in all, MB", (growth - state_bytes(handle)) / 1e6}};
      };
    });
  }
}

}  // namespace

void add_model_tables() {
  add_input_table();
  add_many_tensors_table();
  add_real_shapes_table();
  add_odd_length_table();
  add_sparse_table();
  add_format_table();
  add_memory_table();
}

}  // namespace bench
