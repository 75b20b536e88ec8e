// Ranks write and read the file that one process would.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "api/lent.hpp"
#include "mpi/world.hpp"

namespace {
std::function<void(int file, off_t offset, size_t bytes)> after_write;
}  // namespace

// Takes the place of the C library's, to play a network file system.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" ssize_t pwrite(int file, const void *data, size_t bytes, off_t offset) {
  const ssize_t written = syscall(SYS_pwrite64, file, data, bytes, offset);
  if (after_write && written > 0) after_write(file, offset, written);
  return written;
}

namespace optstep::test {
namespace {

namespace fs = std::filesystem;

std::string contents(const std::string &path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

// A handle with its parameters: sharded, or whole without a Build. Every rank has the same
// gradients, so that runs agree in every bit.
struct ShardedTraining {
  ShardedTraining(Model described, const Build &build, int steps = 0)
      : model(std::move(described)),
        is_sharded(build),
        handle(model, build ? build : opt_builder_build) {
    for (int number = 0; number < steps; ++number) advance(number);
  }

  void advance(int number) {
    const Arrays grads = grads_of(model, number, 0);
    EXPECT_OK(is_sharded ? step(handle, buffers_of(params, grads))
                         : handle.step(buffers_of(params, grads)));
  }

  Outcome save(const std::string &path) {
    const std::vector<opt_buffers> list = buffers_of(params, {});
    return call(is_sharded ? opt_mpi_save : opt_save_file, handle.raw(), path.c_str(), list.data(),
                list.size(), sizeof list[0]);
  }

  Outcome load(const std::string &path, uint32_t flags = 0, bool with_params = true) {
    const std::vector<opt_buffers> list = buffers_of(params, {});
    return call(is_sharded ? opt_mpi_load : opt_load_file, handle.raw(), path.c_str(), flags,
                list.data(), with_params ? list.size() : 0, sizeof list[0], &loaded);
  }

  void expect_share_of(const ShardedTraining &whole) const {
    EXPECT_TRUE(same_bits(flat(params), flat(whole.params)));
    EXPECT_TRUE(holds_share_of(handle, whole.handle, model));
    EXPECT_EQ(handle.get("step"), whole.handle.get("step"));
  }

  Model model;
  bool is_sharded;
  Handle handle;
  Arrays params = params_of(model);
  size_t loaded = 0;
};

// Writing past it raises SIGXFSZ, and fails if that is ignored.
void limit_file_size(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  EXPECT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

class Checkpoint : public InSharedFolder {
 protected:
  std::string path = folder + "/shared";
  std::string own_path = folder + "/own" + std::to_string(rank());
  Model adam = mixed_sizes("adam");
};

TEST_F(Checkpoint, IsByteForByteOneProcesssAndResumes) {
  // The norm is in the file, and its last bit depends on the ranks, so it is not measured.
  const Options unmeasured{{"check_finite", 0}, {"ema_decay", 0.9}, {"threads", 1}};
  std::vector<Model> models{mixed_sizes("adamw", {{"state_bits", 8}}, unmeasured, OPT_BF16),
                            mixed_sizes("nadam", {{"master_weights", 1}}, unmeasured, OPT_F16),
                            mixed_sizes("schedule_free_adamw", {}, unmeasured, OPT_F64, OPT_F64),
                            mixed_sizes("rowwise_adagrad", {}, unmeasured),
                            mixed_sizes("adafactor", {}, unmeasured)};
  for (const Model &model : models) {
    SCOPED_TRACE(model.groups[0].rule);
    ShardedTraining sharded(model, in_pieces(), 2);
    ShardedTraining whole(model, {}, 2);
    EXPECT_OK(sharded.save(path));
    EXPECT_OK(whole.save(own_path));
    EXPECT_TRUE(contents(path) == contents(own_path));

    ShardedTraining resumed(model, in_pieces());
    EXPECT_OK(resumed.load(own_path));
    EXPECT_EQ(resumed.loaded, 8);
    for (ShardedTraining *run : {&resumed, &whole}) run->advance(2);
    resumed.expect_share_of(whole);
  }
}

TEST_F(Checkpoint, MovesBetweenAnyNumbersOfRanks) {
  const Model model{{mixed_sizes("adamw").groups[0], {"whole", "lamb", {}, {{"m", {70, 90}}}}}};
  ShardedTraining whole(model, {}, 1);
  if (rank() == 0) {
    EXPECT_OK(whole.save(path));
  }
  int number = 1;
  for (const int size : {ranks(), 2, 3, 1, ranks()}) {
    MPI_Comm some = MPI_COMM_NULL;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, rank() < size ? 0 : MPI_UNDEFINED, 0, &some);
    whole.advance(++number);
    if (some == MPI_COMM_NULL) continue;
    ShardedTraining run(model, on(some));
    MPI_Comm_free(&some);
    EXPECT_OK(run.load(path));
    run.advance(number);
    run.expect_share_of(whole);
    EXPECT_OK(run.save(path));
  }
  ShardedTraining alone(model, {});
  EXPECT_OK(alone.load(path));
  EXPECT_TRUE(same_bits(flat(alone.params), flat(whole.params)));
}

TEST_F(Checkpoint, KeepsOptionsAHalfMadeBatchAndRank0sNotes) {
  const Model model = mixed_sizes("prodigy", {}, {{"accumulate", 1}});
  ShardedTraining saved(model, in_pieces(), 1);
  EXPECT_OK(saved.handle.set("lr", 0.25));
  EXPECT_OK(call(opt_set_note, saved.handle.raw(), "by", rank() == 0 ? "0" : "another"));
  EXPECT_OK(accumulate(saved.handle, buffers_of(saved.params, grads_of(model, 1)), 3));
  EXPECT_OK(saved.save(path));

  ShardedTraining resumed(model, in_pieces());
  EXPECT_OK(resumed.load(path));
  for (ShardedTraining *run : {&saved, &resumed})
    EXPECT_OK(step(run->handle, buffers_of(run->params, {}), 0));
  EXPECT_TRUE(same_bits(flat(resumed.params), flat(saved.params)));
  EXPECT_TRUE(same_bits(resumed.handle.state(), saved.handle.state()));
  EXPECT_EQ(resumed.handle.get("lr"), 0.25);
  EXPECT_EQ(resumed.handle.get("threads"), saved.handle.get("threads"));
  std::string note(8, '\0');
  size_t length = 0;
  EXPECT_OK(call(opt_get_note, resumed.handle.raw(), "by", note.data(), note.size(), &length));
  EXPECT_STREQ(note.c_str(), "0");
}

TEST_F(Checkpoint, LoadsInPartAndIntoNarrowerStateAsOneProcessDoes) {
  EXPECT_OK(ShardedTraining(adam, in_pieces(), 3).save(path));
  Model other = mixed_sizes("adam", {{"state_bits", 8}});
  other.groups[0].tensors[0].name = "new";
  for (const bool with_params : {false, true}) {
    ShardedTraining sharded(other, in_pieces(), 1);
    ShardedTraining whole(other, {}, 1);
    EXPECT_THAT(sharded.load(path), fails(OPT_ERR_MISMATCH));
    const uint32_t flags = OPT_LOAD_MATCHING | (with_params ? 0 : OPT_LOAD_STATE_ONLY);
    for (ShardedTraining *run : {&sharded, &whole}) EXPECT_OK(run->load(path, flags, with_params));
    EXPECT_EQ(sharded.loaded, 7);
    sharded.expect_share_of(whole);
  }
}

TEST_F(Checkpoint, ABadFileChangesNothingOnAnyRank) {
  ShardedTraining run(adam, in_pieces(), 1);
  EXPECT_OK(ShardedTraining(adam, {}, 2).save(own_path));
  EXPECT_THAT(run.load(is_last() ? path : own_path),
              fails(OPT_ERR_IO, from_last() + "cannot read"));

  std::string bytes = contents(own_path);
  bytes[bytes.size() / 2] ^= 1;
  std::ofstream(own_path) << bytes;
  EXPECT_THAT(run.load(own_path), fails(OPT_ERR_CORRUPT, "checksum"));
  EXPECT_THAT(run.load(own_path, 0, false), fails(OPT_ERR_CORRUPT, "checksum"));

  if (ranks() > 1) {
    EXPECT_OK(ShardedTraining(adam, {}, is_last() ? 2 : 3).save(own_path));
    EXPECT_THAT(run.load(own_path), fails(OPT_ERR_MISMATCH, "different checkpoints"));
    EXPECT_THAT(run.load(own_path, 0, is_last()), fails(OPT_ERR_MISMATCH, "params is given"));
    EXPECT_THAT(run.save(own_path), fails(OPT_ERR_MISMATCH, "path is"));
  }
  run.expect_share_of(ShardedTraining(adam, {}, 1));
}

TEST_F(Checkpoint, RanksThatKeepTheirStateMustAgreeOnItAndOnTheParameters) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  const Model model = one_tensor("adam", 20'000);
  Handle handle(with_external_state(model), in_pieces());
  Arrays params = params_of(model);
  StateArrays state(handle.raw(), 0, OPT_OF_TENSOR);
  StateArrays group(handle.raw(), 0, OPT_OF_GROUP);
  opt_buffers entry = buffers_of(params, {})[0];
  lend(state, group, entry);
  EXPECT_OK(call(opt_init_state, handle.raw(), 0, &entry, sizeof entry));
  const auto save = [&] {
    return call(opt_mpi_save, handle.raw(), path.c_str(), &entry, 1, sizeof entry);
  };
  EXPECT_OK(save());

  if (is_last()) entry.params = nullptr;
  EXPECT_THAT(save(), fails(OPT_ERR_MISMATCH, "params is left out"));
  EXPECT_THAT(call(opt_mpi_load, handle.raw(), path.c_str(), 0, &entry, 1, sizeof entry, nullptr),
              fails(OPT_ERR_MISMATCH, "params is left out"));

  entry.params = nullptr;
  const double steps = 3;
  if (is_last()) std::memcpy(entry.state[0].data, &steps, sizeof steps);
  EXPECT_THAT(save(), fails(OPT_ERR_MISMATCH, "step of tensor"));
}

TEST_F(Checkpoint, RanksMustAgreeOnTheAveragesLag) {
  if (ranks() == 1) GTEST_SKIP() << "needs two ranks";
  ShardedTraining run(one_tensor("adam", 20'000, {{"ema_decay", 0.5}}), in_pieces(), 1);
  const double lag = is_last() ? 0.5 : 0;
  EXPECT_OK(call(opt_write_state, run.handle.raw(), 0, "average_lag", &lag, OPT_F64, 1));
  EXPECT_THAT(run.save(path), fails(OPT_ERR_MISMATCH, "average_lag of tensor"));
}

TEST_F(Checkpoint, OneRanksFullDiskLeavesThePreviousSaveAndNothingElse) {
  ShardedTraining run(one_tensor("adam", 100'003), in_pieces(),
                      1);  // enough for every rank to write
  EXPECT_OK(run.save(path));
  const std::string before = contents(path);
  run.advance(1);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  if (is_last()) limit_file_size(before.size() / 2);
  const Outcome outcome = run.save(path);
  limit_file_size(RLIM_INFINITY);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(outcome, fails(OPT_ERR_IO, from_last() + "cannot write"));
  EXPECT_THAT(run.save(folder + "/absent/file"), fails(OPT_ERR_IO, "rank 0: cannot write"));
  EXPECT_TRUE(contents(path) == before);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

TEST_F(Checkpoint, IsWrittenUnderLocksOfRanges) {
  ShardedTraining run(one_tensor("adam", 100'003), in_pieces(), 1);
  int writes = 0;
  after_write = [&](int file, off_t offset, size_t bytes) {
    // This kind of query sees the process's own locks.
    flock held{F_WRLCK, SEEK_SET, offset, 1};
    ASSERT_EQ(fcntl(file, F_OFD_GETLK, &held), 0);
    EXPECT_EQ(held.l_type, F_WRLCK);
    EXPECT_GE(held.l_start + held.l_len, offset + static_cast<off_t>(bytes));
    ++writes;
  };
  EXPECT_OK(run.save(path));
  after_write = nullptr;
  EXPECT_GT(writes, 0);
}

TEST_F(Checkpoint, AWriteThatIsLostLeavesThePreviousSave) {
  ShardedTraining run(one_tensor("adam", 100'003), in_pieces(), 1);
  EXPECT_OK(run.save(path));
  const std::string before = contents(path);
  run.advance(1);
  for (const bool in_header : {true, false}) {
    after_write = [&](int file, off_t offset, size_t bytes) {
      constexpr off_t kJsonOffset = 8;
      if (in_header ? offset != kJsonOffset : offset <= kJsonOffset || !is_last()) return;
      const std::array<char, 4> stale{};
      syscall(SYS_pwrite64, file, stale.data(), stale.size(), offset + bytes - stale.size());
    };
    const Outcome outcome = run.save(path);
    after_write = nullptr;
    EXPECT_THAT(outcome, fails(OPT_ERR_IO, "did not keep"));
    EXPECT_TRUE(contents(path) == before);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

// killed_save.sh runs these two as separate jobs.
TEST(Killed, InItsSecondSave) {
  ShardedTraining run(mixed_sizes("adam"), in_pieces(), 1);
  EXPECT_OK(run.save("state"));
  run.advance(1);
  if (is_last()) {
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    limit_file_size(fs::file_size("state") / 2);
  }
  EXPECT_OK(run.save("state"));
}

TEST(Killed, AndTheFirstLoads) {
  ShardedTraining run(mixed_sizes("adam"), in_pieces());
  EXPECT_OK(run.load("state"));
  run.expect_share_of(ShardedTraining(run.model, {}, 1));
}

}  // namespace
}  // namespace optstep::test
