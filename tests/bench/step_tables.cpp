// One tensor's step, against plain loops and across threads and ISAs.
#include <benchmark/benchmark.h>
#include <optstep/opt.hpp>

#include <cmath>
#include <cstdlib>
#include <optional>
#include <set>
#include <utility>

#include "model.hpp"
#include "reference.hpp"

namespace bench {
namespace {

Entrant limit(const Model &model, size_t slots) {
  const std::span grads = model.grads().as<const uint32_t>();
  std::vector<Array> arrays = {model.params()};
  for (size_t slot = 0; slot < slots; ++slot) arrays.push_back(plain_state(grads.size(), slot));
  std::vector<uint32_t *> streams(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) streams[i] = arrays[i].as<uint32_t>().data();
  return {"limit", [model, arrays, grads, streams] { move_bytes(grads, streams); }};
}

Entrant bare_read(const Model &model) {
  return {"read", [grads = model.grads()] {
            benchmark::DoNotOptimize(read_bytes(grads.as<const uint32_t>()));
          }};
}

// AdamW through the short form of the API. Its step count is kept in the thousands, since bias
// correction costs nothing once a benchmark's millions of steps have made it 1.
Entrant short_form(std::string name, const Model &model, const Options &options) {
  return {std::move(name),
          [model, handle = model.create({.handle = options}), p = model.params().as<float>(),
           g = model.grads().as<float>(), calls = size_t{0}]() mutable {
            constexpr double kStep = 4096;
            if (calls++ % 4096 == 0)
              call(opt_write_state, handle.get(), 0, "step", &kStep, OPT_F64, 1);
            call(opt_step, handle.get(), p.data(), g.data(), p.size());
          }};
}

Trial against_limit(const Recipe &recipe, size_t side) {
  const Model model({{side, side}});
  const Handle checked = model.create(recipe);
  const auto slots = std::lround(state_bytes(checked) / static_cast<double>(side * side * 4));
  return race({model.entrant("default", checked),
               model.entrant("unchecked", {recipe.rule, recipe.group, {kUnchecked}}),
               limit(model, slots), bare_read(model)});
}

void add_limit_tables() {
  const Column check = {"check / read", Unit::kNumber, [](const Round &round) {
                          return (round.at("default") - round.at("unchecked")) / round.at("read");
                        }};
  const std::vector columns = {seconds("default"), seconds("unchecked"),        seconds("limit"),
                               seconds("read"),    ratio("limit", "unchecked"), check};
  Table &elementwise = add_table(
      {"elementwise",
       "Elementwise rules, fp32. The limit moves the same bytes with no arithmetic; read is one "
       "pass over the gradient; check is default minus unchecked.",
       columns});
  Table &summing = add_table(
      {"summing", "Rules with sums over a row, tensor or group, against a limit of one pass.",
       columns});
  const std::set<std::string> with_sums = {"adafactor", "adamw+cautious", "lamb",
                                           "lars",      "prodigy",        "rowwise_adagrad"};
  for (const Table *table : {&elementwise, &summing}) {
    for (const size_t side : {512, 8192}) {
      for (const auto &named : recipes()) {
        if (with_sums.contains(named.first) != (table == &summing)) continue;
        table->add_row(named.first + "/" + size_label(side * side),
                       [=] { return against_limit(named.second, side); });
      }
    }
  }
}

void add_size_table() {
  Table &table = add_table(
      {"size",
       "AdamW through `opt_step`. The probe is a plain vectorised AdamW loop; at 16 elements the "
       "difference is the cost of a call, and at 0 no kernel runs.",
       {seconds("default"), seconds("unchecked"), seconds("probe"), seconds("limit"),
        ratio("default", "probe"), ratio("unchecked", "probe"), difference("default", "probe")}});
  for (const size_t n : {size_t{0}, size_t{16}, kKi, 4 * kKi, 16 * kKi, 64 * kKi, 256 * kKi, kMi,
                         4 * kMi, 64 * kMi}) {
    table.add_row(size_label(n), [=] {
      const Model model(one_tensor(n));
      return race({short_form("default", model, {}), short_form("unchecked", model, {kUnchecked}),
                   probe(model), limit(model, 2)});
    });
  }
}

void add_wrapper_table() {
  Table &table = add_table({"wrapper",
                            "AdamW on one handle through opt.hpp and through C.",
                            {seconds("C++"), seconds("C"), difference("C++", "C")}});
  for (const size_t n : {size_t{16}, kKi, kMi}) {
    table.add_row(size_label(n), [=] {
      const Model model(one_tensor(n));
      const auto optimizer = std::make_shared<optstep::Optimizer>("adamw", n);
      const std::span params = model.params().as<float>();
      const std::span grads = model.grads().as<const float>();
      return race({{"C++", [model, optimizer, params, grads] { optimizer->step(params, grads); }},
                   {"C", [=, handle = optimizer->handle()] {
                      call(opt_step, handle, params.data(), grads.data(), n);
                    }}});
    });
  }
}

void add_fusion_table() {
  Table &table = add_table(
      {"fusion",
       "Check, clip, AdamW and a weight average in one step, against the limit and a read.",
       {seconds("fused"),
        seconds("limit"),
        seconds("read"),
        {"(limit + read) / fused", Unit::kNumber, [](const Round &round) {
           return (round.at("limit") + round.at("read")) / round.at("fused");
         }}}});
  for (const size_t n : {kKi, 256 * kKi, kMi, 64 * kMi}) {
    table.add_row(size_label(n), [=] {
      const Model model(one_tensor(n));
      return race({short_form("fused", model, {{"clip_norm", 0.1}, {"ema_decay", 0.999}}),
                   limit(model, 3), bare_read(model)});
    });
  }
}

void add_thread_table() {
  Table &table = add_table({"threads",
                            "AdamW by the option `threads`.",
                            {seconds("one"), seconds("two"), seconds("automatic"),
                             ratio("one", "two"), ratio("one", "automatic")}});
  for (const size_t n : {8 * kKi, 16 * kKi, 32 * kKi, 64 * kKi, 256 * kKi, kMi, 64 * kMi}) {
    table.add_row(size_label(n), [=] {
      const Model model(one_tensor(n));
      return race({short_form("one", model, {{"threads", 1}}),
                   short_form("two", model, {{"threads", 2}}), short_form("automatic", model, {})});
    });
  }
}

// Empty if the CPU lacks the ISA.
Handle create_on(const std::string &isa, const Model &model, const Recipe &recipe) {
  constexpr const char *kCap = "OPTSTEP_ISA";
  const char *outer = std::getenv(kCap);
  const auto saved = outer == nullptr ? std::nullopt : std::optional<std::string>(outer);
  setenv(kCap, isa.c_str(), 1);
  const Handle handle = model.create(recipe);
  saved ? setenv(kCap, saved->c_str(), 1) : unsetenv(kCap);
  return isa == opt_isa(handle.get()) ? handle : nullptr;
}

void add_isa_table() {
#ifdef __x86_64__
  const std::vector<std::string> isas = {"sse2", "avx2", "avx512"};
#else
  const std::vector<std::string> isas = {"neon"};
#endif
  std::vector<Column> columns(isas.size());
  std::transform(isas.begin(), isas.end(), columns.begin(), seconds);
  Table &table = add_table({"isa", "AdamW on each ISA, by type and state bits.", columns});
  const auto add_rows = [&](const std::string &label, opt_type type, double bits) {
    for (const size_t n : {kKi, 256 * kKi, 64 * kMi}) {
      table.add_row(label + "/" + size_label(n), [=] {
        const Model model(one_tensor(n), {.type = type});
        std::vector<Entrant> entrants;
        for (const std::string &isa : isas) {
          const Handle handle = create_on(isa, model, {.group = {{"state_bits", bits}}});
          if (handle) entrants.push_back(model.entrant(isa, handle));
        }
        return race(entrants);
      });
    }
  };
  add_rows("f32", OPT_F32, 32);
  add_rows("bf16-16", OPT_BF16, 16);
  add_rows("bf16-8", OPT_BF16, 8);
}

}  // namespace

void add_step_tables() {
  add_limit_tables();
  add_size_table();
  add_wrapper_table();
  add_fusion_table();
  add_thread_table();
  add_isa_table();
}

}  // namespace bench
