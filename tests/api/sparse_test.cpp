// Gradients given as rows of a table.
#include <cmath>

#include "api/suites.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

using Rows = std::vector<int64_t>;

EACH_ISA_SUITE(Sparse);

constexpr size_t kRows = 6;
constexpr size_t kMostRows = 8;

bool needs_whole_tensors(const std::string &rule) {
  return testing::Value(rule, testing::AnyOf("lamb", "lars", "adafactor", "prodigy", "muon",
                                             "normuon", "soap", "lbfgs"));
}

std::vector<std::string> sparse_rules() {
  std::vector<std::string> rules = all_rules();
  std::erase_if(rules, needs_whole_tensors);
  return rules;
}

Model table(const std::string &rule, size_t width, const Options &handle_options = {},
            const Options &group_options = {}, opt_type type = OPT_F32) {
  const Tensor tensor{"table", {kRows, width}, type, type, OPT_ROW_MAJOR, kMostRows};
  return {{{"all", rule, group_options, {tensor}}}, handle_options};
}

opt_buffers sparse(Array &params, const Array &values, const Rows &rows) {
  opt_buffers entry = buffers(params, values);
  entry.rows = rows.data();
  entry.row_count = rows.size();
  return entry;
}

Outcome step_rows(Training &run, const Rows &rows, const std::vector<double> &values) {
  const Array grads(run.tensors[0].grad_type, values);
  return run.handle.step({sparse(run.params[0], grads, rows)});
}

// The parameters and the state of one row.
State row_progress(const Training &run, size_t row) {
  State state = run.tensor_progress(0);
  std::erase_if(state, [](const auto &entry) { return entry.second.size() < kRows; });
  for (auto &[name, values] : state) {
    const size_t width = values.size() / kRows;
    values = std::vector(&values[row * width], &values[row * width] + width);
  }
  return state;
}

TEST_P(Sparse, RowsThatAlwaysComeGetTheDenseStepAndTheRestStandStill) {
  const Rows rows = {5, 0, 2};
  for (const std::string &rule : sparse_rules()) {
    for (const opt_type type : {OPT_F32, OPT_F64, OPT_BF16, OPT_F16}) {
      for (const size_t width : {1, 3, 37, 4100}) {
        SCOPED_TRACE(rule + " " + name_of(type) + " " + std::to_string(width));
        Training run(table(rule, width, {{"clip_value", 0.75}}, {{"weight_decay", 0.1}}, type));
        Training dense(run.model);
        // This fills the copies of the weights, in every row.
        for (Training *training : {&run, &dense}) training->train(1);
        const State still = row_progress(run, 1);
        for (int step = 0; step < 2; ++step) {
          dense.train(1);
          std::vector<double> values;
          for (const int64_t row : rows) {
            for (size_t i = 0; i < width; ++i) values.push_back(dense.grads[0][row * width + i]);
          }
          ASSERT_OK(step_rows(run, rows, values));
        }
        for (const int64_t row : rows) {
          EXPECT_TRUE(same_bits(row_progress(run, row), row_progress(dense, row)));
        }
        EXPECT_TRUE(same_bits(row_progress(run, 1), still));
      }
    }
  }
}

// Enough rows for many batches on each thread, and a short batch last.
TEST_P(Sparse, ManyRowsInAnyOrderGetTheDenseStepOnAnyThreads) {
  constexpr size_t kHeight = 3001;
  constexpr size_t kWidth = 37;
  Rows rows(2003);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<int64_t>(i * 1237 % kHeight);
  const Tensor tensor{"table", {kHeight, kWidth}, OPT_F32, OPT_F32, OPT_ROW_MAJOR, rows.size()};
  const std::vector<double> values = random_doubles(rows.size() * kWidth, 1);
  std::vector<double> padded(kHeight * kWidth);
  for (size_t i = 0; i < values.size(); ++i) {
    padded[rows[i / kWidth] * kWidth + i % kWidth] = values[i];
  }
  for (const char *rule : {"sgd", "adagrad", "adam", "adamw", "rowwise_adagrad"}) {
    for (const double threads : {1, 2}) {
      // Without decay, rows whose gradient has always been zero stand still in a dense step too.
      Training run(Model{{{"all", rule, {{"weight_decay", 0}}, {tensor}}}, {{"threads", threads}}});
      Training dense(run.model);
      dense.grads = {Array(OPT_F32, padded)};
      for (int step = 0; step < 2; ++step) {
        ASSERT_OK(dense.handle.step(dense.buffers()));
        ASSERT_OK(step_rows(run, rows, values));
      }
      EXPECT_TRUE(same_bits(run.tensor_progress(0), dense.tensor_progress(0))) << rule;
    }
  }
}

// Short rows are packed, runs are swept and scattered rows are fetched, all to the same end.
TEST_P(Sparse, SortedShuffledAndFullSizeRowsAgreeAtAnyDensity) {
  constexpr size_t kHeight = 9001;
  for (const auto &[width, type] : {std::pair<size_t, opt_type>{1, OPT_F32},
                                    {8, OPT_F32},
                                    {31, OPT_F64},
                                    {9, OPT_BF16},
                                    {40, OPT_F32}}) {
    for (const double share : {0.02, 0.6, 0.97, 1.0}) {
      const Tensor tensor{"table", {kHeight, width}, type, type, OPT_ROW_MAJOR, kHeight + 1};
      Training dense(
          Model{{{"all", "rmsprop", {{"momentum", 0.9}, {"weight_decay", 0.1}}, {tensor}}}});
      Array expected = dense.params[0];
      dense.train(1);
      const std::vector<double> draws = random_doubles(kHeight, 3, 0, 1);
      Array full = dense.grads[0];
      Rows rows;
      for (size_t i = 0; i < tensor.size(); ++i) {
        const bool is_listed = draws[i / width] <= share;
        if (is_listed) expected.set(i, dense.params[0][i]);
        if (!is_listed) full.set(i, kNan);
        if (is_listed && i % width == 0) rows.push_back(static_cast<int64_t>(i / width));
      }
      for (const bool is_sorted : {true, false}) {
        if (!is_sorted) std::reverse(rows.begin() + 3, rows.end());
        std::vector<double> values;
        for (size_t i = 0; i < rows.size() * width; ++i)
          values.push_back(full[rows[i / width] * width + i % width]);
        Training compact(dense.model);
        ASSERT_OK(step_rows(compact, rows, values));
        EXPECT_TRUE(same_bits(compact.params[0], expected)) << width << " " << share;

        Training listed(dense.model);
        if (!is_sorted) rows.push_back(rows[0]);
        opt_buffers entry = sparse(listed.params[0], full, rows);
        entry.flags = OPT_GRADS_FULL_SIZE;
        ASSERT_OK(listed.handle.step({entry}));
        EXPECT_TRUE(same_bits(listed.progress(), compact.progress()));
        EXPECT_EQ(listed.handle.get("grad_norm"), compact.handle.get("grad_norm"));
      }
    }
  }
}

TEST_P(Sparse, AccumulatesTheRowsOfAnyPieceAndResumesInMidBatch) {
  const std::vector<Rows> pieces = {{4, 1, 4}, {}, {2, 1}};
  for (const bool ends_dense : {false, true}) {
    Training run(table("adam", 3, {{"accumulate", 1}}, {{"weight_decay", 0.1}}));
    Training dense(run.model);
    // An earlier batch leaves momentum in every row, and old values in the mean's array.
    for (Training *training : {&run, &dense}) {
      ASSERT_OK(training->accumulate());
      ASSERT_OK(training->step_accumulated());
    }
    const State still = row_progress(run, 0);
    for (const Rows &rows : pieces) {
      const Array values(OPT_F32, random_doubles(3 * rows.size(), rows.size()));
      dense.grads[0] = Array(OPT_F32, 3 * kRows, 0);
      for (size_t i = 0; i < values.size(); ++i) {
        const size_t at = rows[i / 3] * 3 + i % 3;
        dense.grads[0].set(at, dense.grads[0][at] + values[i]);
      }
      ASSERT_OK(dense.accumulate(2));
      ASSERT_OK(run.accumulate({sparse(run.params[0], values, rows)}, 2));
      const std::vector<uint8_t> bytes = run.checkpoint();
      run.handle = Handle(run.model);
      ASSERT_OK(
          call(opt_load_memory, run.raw(), bytes.data(), bytes.size(), 0, nullptr, 0, 0, nullptr));
    }
    for (Training *training : {&run, &dense}) {
      training->draw(7);
      if (ends_dense) training->accumulate().or_throw();
      ASSERT_OK(training->step_accumulated());
    }
    for (const size_t row : {1, 2, 4})
      EXPECT_TRUE(same_bits(row_progress(run, row), row_progress(dense, row)));
    EXPECT_TRUE(same_bits(row_progress(run, 0), ends_dense ? row_progress(dense, 0) : still));
  }
}

TEST_P(Sparse, DuplicatesActAsTheirSum) {
  for (const std::string &rule : sparse_rules()) {
    Training twice(table(rule, 2, {{"clip_norm", 1}}));
    Training summed(twice.model);
    ASSERT_OK(step_rows(twice, {0}, {1, 2}));
    ASSERT_OK(step_rows(summed, {0}, {1, 2}));
    const State first_row = row_progress(twice, 0);
    ASSERT_OK(step_rows(twice, {1, 1}, {1, -3, 2, 7}));
    ASSERT_OK(step_rows(summed, {1}, {3, 4}));
    EXPECT_EQ(twice.handle.get("grad_norm"), 5);
    EXPECT_TRUE(same_bits(twice.progress(), summed.progress())) << rule;
    EXPECT_TRUE(same_bits(row_progress(twice, 0), first_row)) << rule;
  }
}

TEST_P(Sparse, DuplicatesAreSummedInInputOrder) {
  Training run(table("sgd", 1, {}, {{"lr", 1}}));
  run.params[0] = Array(OPT_F32, kRows, 0);
  ASSERT_OK(step_rows(run, {3, 1, 3, 1, 3, 1}, {1e18, 1, -1e18, 1e18, 1, -1e18}));
  EXPECT_THAT(run.params[0].values(), testing::ElementsAre(0, 0, 0, -1, 0, 0));
}

TEST_P(Sparse, RowsShareTheNormOfDenseTensorsWholeOrInParts) {
  Model model = table("sgd", 1, {{"clip_norm", 2.5}, {"loss_scale", 2}}, {{"lr", 1}});
  model.groups[0].tensors.push_back({"dense", {1}});
  for (const bool in_parts : {false, true}) {
    Training run(model);
    run.params = {Array(OPT_F32, kRows, 0), Array(OPT_F32, 1, 0)};
    run.grads = {Array(OPT_F32, {2, 4}), Array(OPT_F32, 1, 8)};
    const Rows rows = {4, 4};
    const std::vector entries = {sparse(run.params[0], run.grads[0], rows), run.buffers()[1]};
    ASSERT_OK(in_parts ? run.step_in_parts(entries) : run.handle.step(entries));
    EXPECT_EQ(run.handle.get("grad_norm"), 5);
    EXPECT_THAT(join(run.params).values(), testing::ElementsAre(0, 0, 0, 0, -1.5, 0, -2));
  }
}

TEST_P(Sparse, TheRowsOfAColumnMajorTableAreItsLastDimension) {
  Training run(Model{
      {{"all", "sgd", {{"lr", 1}}, {{"table", {2, 3}, OPT_F32, OPT_F32, OPT_COLUMN_MAJOR, 1}}}}});
  run.params[0] = Array(OPT_F32, 6, 0);
  ASSERT_OK(step_rows(run, {2}, {1, 2}));
  EXPECT_THAT(run.params[0].values(), testing::ElementsAre(0, 0, 0, 0, -1, -2));
}

TEST_P(Sparse, NarrowStateAndMasterWeightsOfOtherRowsStandStill) {
  Training run(table("adam", 37, {}, {{"state_bits", 16}, {"master_weights", 1}}, OPT_BF16));
  const Array start = run.params[0];
  ASSERT_OK(step_rows(run, {2}, random_doubles(37, 1)));
  const State before = row_progress(run, 2);
  ASSERT_OK(step_rows(run, {1, 3}, random_doubles(74, 2)));
  EXPECT_TRUE(same_bits(row_progress(run, 2), before));
  EXPECT_TRUE(all_near(run.handle.state()["master"], start.values(), 1.1e-3));
}

TEST_P(Sparse, BadRowsChangeNothing) {
  Training run(table("adam", 2));
  ASSERT_OK(step_rows(run, {0}, {1, 2}));
  const State before = run.snapshot();
  for (const int64_t row : Rows{-1, kRows, INT64_MAX, INT64_MIN, int64_t{1} << 32}) {
    EXPECT_THAT(step_rows(run, {0, row}, {1, 2, 3, 4}),
                fails(OPT_ERR_ARGUMENT, std::to_string(row)));
  }
  EXPECT_THAT(step_rows(run, {0, 1}, {1, 2, 3}), fails(OPT_ERR_ARGUMENT, "table"));
  EXPECT_THAT(step_rows(run, Rows(kMostRows + 1), std::vector<double>(2 * (kMostRows + 1))),
              fails(OPT_ERR_ARGUMENT, "max_sparse_rows"));
  EXPECT_THAT(step_rows(run, {0, 1}, {1, 2, 3, kNan}), fails(OPT_ERR_NONFINITE, "table"));
  EXPECT_THAT(step_rows(run, {1, 1}, {1e19, 0, 1e19, 0}), fails(OPT_ERR_NONFINITE, "table"));
  EXPECT_THAT(step_rows(run, {1, 1}, {3e38, 0, 3e38, 0}), fails(OPT_ERR_NONFINITE, "summed"));
  EXPECT_THAT(step_rows(run, {1, 2, 1}, {1, 1, kInf, 1, 1, 1}).message,
              testing::EndsWith("index 4 is Inf"));
  EXPECT_TRUE(same_bits(run.snapshot(), before));
  EXPECT_OK(step_rows(run, Rows(kMostRows), std::vector<double>(2 * kMostRows)));

  Training dense(one_vector("adam", 4));
  EXPECT_THAT(step_rows(dense, {0}, {1}), fails(OPT_ERR_ARGUMENT, "max_sparse_rows"));
}

TEST_P(Sparse, NoRowsMoveNothing) {
  Training run(table("adamw", 2));
  const Array before = run.params[0];
  const Rows unused = {0};
  opt_buffers entry = sparse(run.params[0], run.grads[0], unused);
  entry.row_count = entry.grad_count = 0;
  ASSERT_OK(run.handle.step({entry}));
  EXPECT_TRUE(same_bits(run.params[0], before));
}

TEST_P(Sparse, AnOverflowIsSkippedUnderDynamicScaling) {
  Training run(table("adagrad", 1, {{"dynamic_loss_scale", 1}}, {}, OPT_F16));
  const State before = run.progress();
  ASSERT_OK(step_rows(run, {1, 2}, {1, kInf}));
  EXPECT_EQ(run.handle.get("skipped"), 1);
  EXPECT_TRUE(same_bits(run.progress(), before));
}

TEST(SparseDescription, WhatDoesNotCombineIsRefusedAtCreation) {
  for (const std::string &rule : all_rules()) {
    EXPECT_THAT(try_build(table(rule, 2)),
                needs_whole_tensors(rule) ? fails(OPT_ERR_UNSUPPORTED, rule) : succeeds());
  }
  for (const opt_option &option : Options{{"ema_decay", 0.9}, {"swa", 1}}) {
    EXPECT_THAT(try_build(table("adam", 2, {option})), fails(OPT_ERR_UNSUPPORTED, "sparse"));
  }
  EXPECT_THAT(try_build(table("adam", 2, {}, {{"state_bits", 8}})),
              fails(OPT_ERR_UNSUPPORTED, "sparse"));
  Handle nag(table("nag", 2));
  EXPECT_THAT(nag.set("momentum", 0.5), fails(OPT_ERR_UNSUPPORTED, "absent"));
  EXPECT_THAT(set_schedule(nag, "momentum", {{"linear", 9, 1, 0.5}}),
              fails(OPT_ERR_UNSUPPORTED, "absent"));

  Model vast = table("adam", 4);
  vast.groups[0].tensors[0].max_sparse_rows = SIZE_MAX;
  EXPECT_NE(try_build(vast).status, OPT_OK);
}

}  // namespace
}  // namespace optstep::test
