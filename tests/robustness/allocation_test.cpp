// A step allocates nothing, and any other call survives the failure of any allocation.
#include <filesystem>

#include "api/builder.hpp"
#include "api/lent.hpp"
#include "api/suites.hpp"
#include "robustness/allocator.hpp"

namespace optstep::test {
namespace {

using Call = std::function<opt_status(Training &, opt_error *)>;

EACH_RULE_SUITE(AllocationByRule);

void expect_no_allocation(const char *what, const std::function<bool()> &steps) {
  bool succeeded = false;
  EXPECT_EQ(count_allocations([&] { succeeded = steps(); }), 0U) << what;
  EXPECT_TRUE(succeeded) << what;
}

bool step_whole(opt_optimizer *opt, const std::vector<opt_buffers> &entries) {
  return opt_step_tensors(opt, entries.data(), entries.size(), kBuffersSize, nullptr) == OPT_OK;
}

bool step_in_parts(opt_optimizer *opt, const std::vector<opt_buffers> &entries) {
  for (const auto part : {opt_measure, opt_update}) {
    for (size_t i = 0; i < entries.size(); ++i) {
      if (part(opt, i, &entries[i], kBuffersSize, nullptr) != OPT_OK) return false;
    }
  }
  return opt_finish(opt, nullptr) == OPT_OK;
}

// Names are long so that a copy of one would allocate.
Model everything(const std::string &rule) {
  return {{{"a group with a long name",
            rule,
            {{"master_weights", 1}},
            {{"a matrix with a long name", {9, 40}, OPT_BF16, OPT_F16}}},
           {"narrow", "adam", {{"state_bits", 8}}, {{"vector", {300}}, {"scalar", {}}}},
           {"wide", rule, {}, {{"doubles", {3, 3}, OPT_F64, OPT_F64}}}},
          {{"clip_norm", 1}, {"ema_decay", 0.9}, {"accumulate", 1}, {"dynamic_loss_scale", 1}}};
}

TEST_P(AllocationByRule, NoKindOfStepAllocates) {
  Training run(everything(rule()));
  ASSERT_OK(set_schedule(run.handle, "weight_decay", {{"cosine", 9, 1, 0}}, 0, "narrow"));
  opt_optimizer *opt = run.raw();
  const std::vector<opt_buffers> entries = run.buffers();
  const std::vector<opt_buffers> without_grads = run.buffers_without_grads();
  for (const char *outcome : {"taken", "skipped"}) {
    for (const auto step : {step_whole, step_in_parts}) {
      expect_no_allocation(outcome, [&] {
        return step(opt, entries) &&
               opt_accumulate(opt, entries.data(), entries.size(), kBuffersSize, 1, nullptr) ==
                   OPT_OK &&
               step(opt, without_grads);
      });
    }
    run.grads[1].set(0, kInf);
  }
  EXPECT_EQ(run.handle.get("step"), 4);
}

TEST(Allocation, NoSparseStepAllocates) {
  Training run(Model{
      {{"all", "adam", {}, {{"a table with a long name", {600, 2}, OPT_F32, OPT_F32, {}, 600}}}}});
  std::vector<int64_t> rows(600);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<int64_t>(i * i % rows.size());
  std::vector<opt_buffers> entries = run.buffers();
  entries[0].rows = rows.data();
  entries[0].row_count = rows.size();
  expect_no_allocation("whole", [&] { return step_whole(run.raw(), entries); });
  expect_no_allocation("in parts", [&] { return step_in_parts(run.raw(), entries); });
}

TEST(Allocation, NoStepOnTheCallersStateAllocates) {
  Lent run(everything("prodigy"));
  const std::vector<opt_buffers> entries = run.entries();
  expect_no_allocation("whole", [&] { return step_whole(run.raw(), entries); });
  expect_no_allocation("accumulating", [&] {
    return opt_accumulate(run.raw(), entries.data(), entries.size(), kBuffersSize, 1, nullptr) ==
           OPT_OK;
  });
}

TEST(Allocation, NoStepOfASearchAllocates) {
  Handle handle("lbfgs", 30000, {{"history_size", 3}, {"threads", 2}});
  std::vector<float> params(30000, 1);
  std::vector<float> grads(params.size());
  std::vector<float> large(1 << 17);
  // OpenMP starts its threads.
  ASSERT_OK(Handle("sgd", large.size(), {{"threads", 2}}).step(large, std::vector(large)));
  expect_no_allocation("lbfgs", [&] {
    for (int step = 0; step < 30; ++step) {
      double loss = 0;
      for (size_t i = 0; i < params.size(); ++i) {
        grads[i] = static_cast<float>(1 + i % 9) * params[i];
        loss += grads[i] * params[i] / 2;
      }
      if (opt_set(handle.raw(), "loss", step == 5 ? kInf : loss, nullptr) != OPT_OK ||
          opt_step(handle.raw(), params.data(), grads.data(), params.size(), nullptr) != OPT_OK)
        return false;
    }
    return true;
  });
}

TEST(Allocation, NoFlatThreadedStepAllocates) {
  constexpr size_t kSize = 1 << 19;
  std::vector<float> params(2 * kSize);
  const std::vector<float> grads(2 * kSize, 1);
  // One tensor has work for only some of the threads.
  const Model model{{{"all", "lamb", {}, {{"a", {70000}}, {"b", {2 * kSize - 70000}}}}},
                    {{"threads", 8}}};
  ASSERT_OK(Handle(model).step(params, grads));  // OpenMP starts its threads
  const Handle handle(model);
  expect_no_allocation("flat", [&] {
    return opt_step(handle.raw(), params.data(), grads.data(), params.size(), nullptr) == OPT_OK;
  });
}

// Fails each allocation of `function` in turn, first alone and then with all that follow it.
void expect_survival(const char *what, const Call &function, opt_status usual = OPT_OK) {
  SCOPED_TRACE(what);
  Training run(everything("adafactor"));
  run.train(2);
  const State before = run.snapshot();
  opt_status status = OPT_ERR_MEMORY;
  opt_error error;
  const std::function<void()> action = [&] { status = function(run, &error); };
  for (size_t first = 0;; ++first) {
    for (const size_t last : {first, SIZE_MAX}) {
      error = {};
      if (count_allocations(action, first, last) <= first) {
        EXPECT_EQ(status, usual) << error.message;
        EXPECT_GT(first, 0U) << "nothing was allocated";
        return;
      }
      ASSERT_EQ(status, OPT_ERR_MEMORY) << "allocation " << first << ": " << error.message;
      ASSERT_STRNE(error.message, "");
      ASSERT_TRUE(same_bits(run.snapshot(), before)) << "allocation " << first;
    }
  }
}

TEST(AllocationFailure, InCreation) {
  for (const std::string &rule : stochastic_rules()) {
    const Builder builder = new_builder();
    const std::array<size_t, 2> shape = {4, 4};
    ASSERT_OK(add_group(builder, "all", rule));
    ASSERT_OK(add_tensor(builder, {.name = "matrix",
                                   .shape = shape.data(),
                                   .rank = 2,
                                   .max_sparse_rows = rule == "adam" ? 4U : 0U}));
    expect_survival(rule.c_str(), [&](Training &run, opt_error *error) {
      opt_optimizer *opt = run.raw();
      const opt_status status = opt_builder_build(builder.get(), nullptr, 0, &opt, error);
      if (status == OPT_OK) opt_destroy(opt);
      return status == OPT_OK || opt == nullptr ? status : OPT_ERR_INTERNAL;
    });
  }
  expect_survival("opt_create", [](Training &, opt_error *error) {
    const std::array<opt_option, 2> options = {{{"amsgrad", 1}, {"swa", 1}}};
    opt_optimizer *opt = nullptr;
    const opt_status status = opt_create("adam", 5000, options.data(), 2, &opt, error);
    opt_destroy(opt);
    return status;
  });
  expect_survival("opt_builder_create", [](Training &, opt_error *error) {
    opt_builder *builder = nullptr;
    const opt_status status = opt_builder_create(&builder, error);
    opt_builder_destroy(builder);
    return status;
  });
}

TEST(AllocationFailure, InChangingTheModel) {
  expect_survival("opt_add_group", [](Training &run, opt_error *error) {
    return opt_add_group(run.raw(), "more", "adam", nullptr, 0, error);
  });
  expect_survival("opt_add_tensors", [](Training &run, opt_error *error) {
    const opt_tensor scalar{.name = "a scalar with a long name"};
    return opt_add_tensors(run.raw(), &scalar, 1, sizeof scalar, error);
  });
  expect_survival("opt_remove_tensors", [](Training &run, opt_error *error) {
    const size_t tensor = 2;
    return opt_remove_tensors(run.raw(), &tensor, 1, error);
  });
  expect_survival("opt_remap_rows", [](Training &run, opt_error *error) {
    const std::array<int64_t, 3> sources{4, 4, 0};
    return opt_remap_rows(run.raw(), 0, sources.data(), sources.size(), nullptr, nullptr, 0, error);
  });
}

// A name that a failed call had left behind would be refused at the next attempt.
TEST(AllocationFailure, InTheBuilder) {
  const Builder builder = new_builder();
  expect_survival("opt_builder_add_group", [&](Training &, opt_error *error) {
    return opt_builder_add_group(builder.get(), "a group with a long name", "sgd", nullptr, 0,
                                 error);
  });
  expect_survival("opt_builder_add_tensor", [&](Training &, opt_error *error) {
    const size_t extent = 3;
    const opt_tensor tensor{.name = "a tensor with a long name", .shape = &extent, .rank = 1};
    return opt_builder_add_tensor(builder.get(), &tensor, sizeof tensor, error);
  });
  opt_optimizer *opt = nullptr;
  ASSERT_OK(call(opt_builder_build, builder.get(), nullptr, 0, &opt));
  std::vector<float> params(3);
  EXPECT_OK(call(opt_eval_params, opt, params.data(), params.data(), 3));
  opt_destroy(opt);
}

TEST(AllocationFailure, OnALiveHandle) {
  expect_survival("opt_set_schedule", [](Training &run, opt_error *error) {
    const opt_segment segment{"linear", 9, 0.5, 0};
    return opt_set_schedule(run.raw(), nullptr, "lr", &segment, 1, sizeof segment, 0, error);
  });
  expect_survival("opt_set_note", [](Training &run, opt_error *error) {
    return opt_set_note(run.raw(), "a key with a long name", "a value that is long too", error);
  });
  expect_survival("opt_write_state", [](Training &run, opt_error *error) {
    const double step = 7;
    return opt_write_state(run.raw(), 0, "step", &step, OPT_F64, 1, error);
  });
  expect_survival(
      "wording an error",
      [](Training &run, opt_error *error) { return opt_set(run.raw(), "clipnorm", 1, error); },
      OPT_ERR_NAME);
}

TEST(AllocationFailure, InCheckpoints) {
  Training other(everything("adafactor"));
  ASSERT_OK(set_schedule(other.handle, "lr", {{"cosine", 9, 1, 0}}));
  ASSERT_OK(call(opt_set_note, other.raw(), "a key with a long name", "a value that is long too"));
  other.train(1);
  const std::vector<opt_buffers> entries = other.buffers();
  const std::vector<uint8_t> bytes = other.checkpoint();
  std::vector<uint8_t> room(2 * bytes.size());
  expect_survival("opt_save_memory", [&](Training &run, opt_error *error) {
    size_t length = 0;
    return opt_save_memory(run.raw(), room.data(), room.size(), &length, nullptr, 0, 0, error);
  });
  for (const uint32_t flags : {0, OPT_LOAD_STATE_ONLY | OPT_LOAD_MATCHING}) {
    expect_survival("opt_load_memory", [&](Training &run, opt_error *error) {
      return opt_load_memory(run.raw(), bytes.data(), bytes.size(), flags, nullptr, 0, 0, nullptr,
                             error);
    });
  }

  std::string folder = testing::TempDir() + "optstep-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string path = folder + "/checkpoint";
  expect_survival("opt_save_file", [&](Training &, opt_error *error) {
    return opt_save_file(other.raw(), path.c_str(), entries.data(), entries.size(), kBuffersSize,
                         error);
  });
  expect_survival("opt_load_file", [&](Training &run, opt_error *error) {
    std::array<opt_buffers, 4> own{};
    for (size_t i = 0; i < own.size(); ++i) own.at(i) = buffers(run.params[i], run.grads[i]);
    return opt_load_file(run.raw(), path.c_str(), 0, own.data(), own.size(), kBuffersSize, nullptr,
                         error);
  });
  EXPECT_EQ(std::filesystem::remove_all(folder), 2U) << "a temporary file was left";
}

}  // namespace
}  // namespace optstep::test
