// What differs between systems, in portable terms: paths, replacing a file, threads and sizes.
#include <unistd.h>

#include <cfenv>
#include <filesystem>
#include <fstream>
#include <future>
#include <optstep/opt.hpp>
#include <random>

#include "api/training.hpp"
#include "support/isa.hpp"

namespace optstep::test {
namespace {

namespace fs = std::filesystem;

std::string utf8(const fs::path &path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

std::vector<uint8_t> contents(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

Outcome save(Training &run, const std::string &path) {
  const std::vector<opt_buffers> list = run.buffers_without_grads();
  return call(opt_save_file, run.raw(), path.c_str(), list.data(), list.size(), kBuffersSize);
}

std::vector<uint8_t> saved(Training &run) {
  const std::vector<opt_buffers> list = run.buffers_without_grads();
  std::vector<uint8_t> bytes(1 << 16);
  size_t length = 0;
  call(opt_save_memory, run.raw(), bytes.data(), bytes.size(), &length, list.data(), list.size(),
       kBuffersSize)
      .or_throw();
  bytes.resize(length);
  return bytes;
}

Outcome load(Training &run, const std::string &path) {
  const std::vector<opt_buffers> list = run.buffers_without_grads();
  return call(opt_load_file, run.raw(), path.c_str(), 0, list.data(), list.size(), kBuffersSize,
              nullptr);
}

// Every kind of number and array, and options whose shortest text takes each of its forms.
Model varied() {
  return {
      {{"wide", "adamw", {{"lr", 0.1 + 0.2}, {"eps", 1e-7}}, {{"a", {7, 41}, OPT_F64, OPT_F64}}},
       {"narrow", "adam", {{"state_bits", 8}, {"lr", 1e-3}}, {{"b", {300}, OPT_BF16, OPT_BF16}}},
       {"half", "lamb", {{"master_weights", 1}, {"lr", 1e-4}}, {{"c", {19}, OPT_F16, OPT_F32}}}},
      {{"clip_norm", 1e5}, {"clip_value", 123456}, {"ema_decay", 0.9}, {"seed", 0x1p53 - 1}}};
}

class System : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(fs::create_directory(folder_));
    run_.train(2);
  }
  void TearDown() override { fs::remove_all(folder_); }

  ptrdiff_t count_files() const { return std::distance(fs::directory_iterator(folder_), {}); }

  const fs::path folder_ =
      fs::temp_directory_path() / ("optstep-" + std::to_string(std::random_device()()));
  const fs::path path_ = folder_ / u8"ré 名 𝛼.safetensors";
  Training run_{varied()};
};

TEST_F(System, APathIsUtf8) {
  ASSERT_OK(save(run_, utf8(path_)));
  EXPECT_EQ(contents(path_), saved(run_));
  EXPECT_THAT(load(run_, utf8(path_) + "x"), fails(OPT_ERR_IO, "ré 名 𝛼"));

  optstep::Optimizer wrapped("adam", 3);
  wrapped.save(path_);
  wrapped.load(path_);
  EXPECT_EQ(count_files(), 1);
}

TEST_F(System, APathMayBeRelativeOrLong) {
  const fs::path before = fs::current_path();
  fs::current_path(folder_);
  const std::string name(240, 'n');  // with the folder, past Windows' usual 260
  EXPECT_OK(save(run_, name));
  EXPECT_OK(load(run_, utf8(folder_) + "/./" + name));
  std::remove(name.c_str());
  fs::current_path(before);
}

TEST_F(System, ABadPathIsRefusedAndLeavesNothing) {
  EXPECT_THAT(save(run_, utf8(folder_)), fails(OPT_ERR_IO, "is a directory"));
  EXPECT_THAT(load(run_, utf8(folder_)), fails(OPT_ERR_IO, "is a directory"));
  EXPECT_THAT(save(run_, utf8(folder_ / "absent" / "file")), fails(OPT_ERR_IO, "absent"));
  EXPECT_THAT(save(run_, ""), fails(OPT_ERR_IO));
  EXPECT_EQ(count_files(), 0);
}

TEST_F(System, AReadOnlyFileIsKept) {
  ASSERT_OK(save(run_, utf8(path_)));
  const std::vector<uint8_t> first = saved(run_);
  run_.train(1);
  fs::permissions(path_, fs::perms::owner_read);
  const Outcome outcome = save(run_, utf8(path_));
  fs::permissions(path_, fs::perms::owner_all);
#if !defined(_WIN32)
  if (geteuid() == 0) GTEST_SKIP() << "root may write any file";
#endif
  EXPECT_THAT(outcome, fails(OPT_ERR_IO));
  EXPECT_EQ(contents(path_), first);
}

TEST_F(System, ASaveReplacesAFileThatIsBeingLoaded) {
  ASSERT_OK(save(run_, utf8(path_)));
  for (int round = 0; round < 20; ++round) {
    auto loading = std::async(std::launch::async, [&] {
      Training other(varied());
      return load(other, utf8(path_));
    });
    run_.train(1);
    EXPECT_OK(save(run_, utf8(path_)));
    EXPECT_OK(loading.get());
  }
  EXPECT_EQ(contents(path_), saved(run_));
  EXPECT_EQ(count_files(), 1);
}

// OPTSTEP_EXCHANGE names a folder in which builds for several systems leave their checkpoints.
TEST_F(System, CheckpointsOfOtherSystemsAreTheSameAndResume) {
  const char *folder = std::getenv("OPTSTEP_EXCHANGE");
  if (folder == nullptr) GTEST_SKIP() << "OPTSTEP_EXCHANGE is not set";

  ASSERT_TRUE(has_fma(opt_isa(run_.raw()))) << "without FMA the bits are others";
  const fs::path own = fs::path(folder) / (SYSTEM_NAME + std::to_string(std::random_device()()));
  ASSERT_OK(save(run_, utf8(own)));
  run_.train(2);
  for (const fs::path &path : fs::directory_iterator(folder)) {
    SCOPED_TRACE(utf8(path));
    EXPECT_TRUE(contents(path) == contents(own));
    Training resumed(varied());
    ASSERT_OK(load(resumed, utf8(path)));
    resumed.train(2);
    EXPECT_TRUE(same_bits(resumed.progress(), run_.progress()));
  }
}

TEST(Threads, ChangeNoBit) {
  const auto train = [](double threads) {
    Training run(one_vector("lamb", 1 << 17, {{"threads", threads}}));
    run.train(1);
    return run.params[0];
  };
  EXPECT_TRUE(same_bits(train(3), train(1)));
}

TEST(FloatMode, OfTheHostIsNeitherFeltNorChanged) {
  Training usual(varied());
  Training upward(varied());
  ASSERT_OK(usual.step());
  std::fesetround(FE_UPWARD);
  const Outcome outcome = upward.step();
  const int after = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_OK(outcome);
  EXPECT_EQ(after, FE_UPWARD);
  EXPECT_TRUE(same_bits(upward.progress(), usual.progress()));
}

// Each would wrap around to a small number of elements or bytes.
TEST(Sizes, ThatDoNotFitAreRefused) {
  const auto is_refused =
      testing::AnyOf(fails(OPT_ERR_ARGUMENT), fails(OPT_ERR_VALUE), fails(OPT_ERR_MEMORY));
  for (const size_t part : {1, 2, 4, 8}) {
    EXPECT_THAT(try_create("adam", SIZE_MAX / part), is_refused) << part;
    EXPECT_THAT(try_create("adam", SIZE_MAX / part / 2 + 1, {{"swa", 1}, {"amsgrad", 1}}),
                is_refused)
        << part;
  }
  constexpr size_t kRoot = size_t{1} << (4 * sizeof(size_t));
  for (const char *rule : {"sgd", "adafactor", "muon"}) {
    EXPECT_THAT(try_build({{{"all", rule, {}, {{"w", {kRoot, kRoot}}}}}}), is_refused) << rule;
  }
  std::vector<Tensor> many;
  many.reserve(64);
  for (int i = 0; i < 64; ++i) many.push_back({std::to_string(i), {SIZE_MAX / 512 + 1}});
  EXPECT_THAT(try_build({{{"all", "adam", {}, many}}}), is_refused);
}

}  // namespace
}  // namespace optstep::test
