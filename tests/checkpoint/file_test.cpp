// Whatever happens to a save, the path holds a whole checkpoint.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>

#include "checkpoint/trainer.hpp"

namespace {
int sync_error = 0;
}  // namespace

// Takes the place of the C library's. A network file system reports a full disk only here.
extern "C" int fsync(int fd) {
  if (sync_error == 0) return static_cast<int>(syscall(SYS_fsync, fd));
  errno = sync_error;
  return -1;
}

namespace optstep::test {
namespace {

namespace fs = std::filesystem;
using testing::UnorderedElementsAre;

pid_t start_child(const std::function<bool()> &work) {
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("fork failed");
  if (child == 0) _exit(work() ? 0 : 1);
  return child;
}

// 0 if the work returned true.
int wait_for(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

void limit(int resource, rlim_t most) {
  const rlimit both{most, most};
  setrlimit(resource, &both);
}

class File : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(directory_.data()), nullptr);
    path_ = in_directory("ré 名.safetensors");
    ASSERT_OK(run_.train(1).save_file(path_));
    first_ = run_.save();
    second_ = run_.train(1).save();
  }
  void TearDown() override { fs::remove_all(directory_); }

  std::string in_directory(const std::string &name) const { return fs::path(directory_) / name; }
  std::vector<std::string> listing() const {
    std::vector<std::string> paths;
    for (const auto &entry : fs::directory_iterator(directory_)) paths.push_back(entry.path());
    return paths;
  }
  std::string contents() const {
    std::ostringstream bytes;
    bytes << std::ifstream(path_, std::ios::binary).rdbuf();
    return bytes.str();
  }

  const Model model_ = model_of("adam", {}, {{"threads", 2}}, {{"w", {200000}}, {"b", {3}}});
  Trainer run_{model_};
  std::string directory_ = testing::TempDir() + "optstep-XXXXXX";
  std::string path_;
  std::string first_;   // what the file holds
  std::string second_;  // what a save would write
};

TEST_F(File, HoldsTheBytesOfASaveToMemory) {
  EXPECT_TRUE(contents() == first_);
  ASSERT_OK(run_.load_file(path_));
  EXPECT_TRUE(run_.save() == first_);
  EXPECT_THAT(listing(), UnorderedElementsAre(path_));
}

TEST_F(File, HoldsAHeaderThatIsWrittenInParts) {
  std::vector<Tensor> tensors;
  tensors.reserve(400);
  for (int i = 0; i < 400; ++i) tensors.push_back({std::to_string(i) + std::string(500, '"'), {2}});
  const Model model = model_of("adam", {}, {}, tensors);
  Trainer run(model);
  const std::string bytes = run.train(1).save();
  ASSERT_GT(bytes.size(), 1'000'000);
  ASSERT_OK(run.save_file(path_));
  EXPECT_TRUE(contents() == bytes);
  Trainer other(model);
  ASSERT_OK(other.load_file(path_));
  EXPECT_TRUE(other.save() == bytes);
}

TEST_F(File, TheShortFormLeavesParametersOut) {
  ASSERT_OK(call(opt_save, run_.raw(), path_.c_str()));
  EXPECT_TRUE(contents() == run_.save(Params::without));
  ASSERT_OK(call(opt_load, run_.train(1).raw(), path_.c_str()));
  EXPECT_EQ(run_.get("step"), 2);
}

TEST_F(File, SavesAndLoadsInAForkedChildByARelativePath) {
  EXPECT_EQ(0, wait_for(start_child([&] {
              const std::string name = fs::path(path_).filename();
              return chdir(directory_.c_str()) == 0 && run_.save_file(name).status == OPT_OK &&
                     Trainer(model_).load_file(name).status == OPT_OK;
            })));
  EXPECT_TRUE(contents() == second_);
}

TEST_F(File, SurvivesAFullDisk) {
  for (const size_t room : {size_t{0}, second_.size() / 2, second_.size() - 1}) {
    EXPECT_EQ(0, wait_for(start_child([&] {
                signal(SIGXFSZ, SIG_IGN);
                limit(RLIMIT_FSIZE, room);
                return fails(OPT_ERR_IO, "too large").Matches(run_.save_file(path_));
              })));
  }
  sync_error = ENOSPC;
  EXPECT_THAT(run_.save_file(path_), fails(OPT_ERR_IO, "No space left"));
  sync_error = 0;
  EXPECT_TRUE(contents() == first_);
  EXPECT_THAT(listing(), UnorderedElementsAre(path_));
}

TEST_F(File, SurvivesAKillHalfWayThroughWriting) {
  const int status = wait_for(start_child([&] {
    signal(SIGXFSZ, SIG_DFL);  // which ends the process inside the write
    limit(RLIMIT_CORE, 0);
    limit(RLIMIT_FSIZE, second_.size() / 2);
    return run_.save_file(path_).status == OPT_OK;
  }));
  EXPECT_TRUE(WIFSIGNALED(status));
  EXPECT_TRUE(contents() == first_);

  const int unnamed = open(directory_.c_str(), O_WRONLY | O_TMPFILE, 0600);
  if (unnamed < 0) GTEST_SKIP() << "no O_TMPFILE here, so a temporary file may be left";
  close(unnamed);
  EXPECT_THAT(listing(), UnorderedElementsAre(path_));
}

TEST_F(File, SurvivesRivalSavesThatAreKilledAtAnyTime) {
  const auto keep_saving = [&] {
    while (run_.save_file(path_).status == OPT_OK) {
    }
    return false;
  };
  for (int round = 0; round < 10; ++round) {
    for (const pid_t child : {start_child(keep_saving), start_child(keep_saving)}) {
      usleep(1000 * round);
      kill(child, SIGKILL);
      EXPECT_TRUE(WIFSIGNALED(wait_for(child)));
      const std::string bytes = contents();
      EXPECT_TRUE(bytes == first_ || bytes == second_);
    }
  }
}

TEST_F(File, FollowsLinksAndKeepsPermissions) {
  const auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  fs::permissions(path_, mode);
  const std::string link = in_directory("latest");
  fs::create_symlink(fs::path(path_).filename(), link);
  ASSERT_OK(run_.save_file(link));
  EXPECT_EQ(fs::status(path_).permissions(), mode);
  EXPECT_TRUE(contents() == second_);

  fs::remove(path_);
  const mode_t mask = umask(027);
  EXPECT_OK(run_.save_file(link));
  umask(mask);
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms{0640});
  EXPECT_TRUE(fs::is_symlink(link));
}

TEST_F(File, KeepsOneThatIsReadOnly) {
  constexpr uid_t kNobody = 65534;  // since root may write any file
  fs::permissions(directory_, fs::perms::all);
  fs::permissions(path_, fs::perms{0444});
  EXPECT_EQ(0, wait_for(start_child([&] {
              return (geteuid() != 0 || setuid(kNobody) == 0) &&
                     fails(OPT_ERR_IO, "Permission denied").Matches(run_.save_file(path_));
            })));
  EXPECT_TRUE(contents() == first_);
}

TEST_F(File, NamesWhatIsWrongWithAPath) {
  const std::string fifo = in_directory("fifo");
  const std::string loop = in_directory("loop");
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  fs::create_symlink(loop, loop);
  const std::string deep = in_directory(std::string(200, 'a').append("/").append(200, 'b'));
  const std::vector<std::pair<std::string, const char *>> cases{
      {directory_, "is a directory"},    {fifo, "not a regular file"},
      {loop, "symbolic links"},          {"", "No such file"},
      {path_ + "/x", "Not a directory"}, {deep, "bbb': No such file"}};
  for (const auto &[path, cause] : cases) {
    EXPECT_THAT(run_.save_file(path), fails(OPT_ERR_IO, cause));
    EXPECT_THAT(run_.load_file(path), fails(OPT_ERR_IO, cause));
  }
  EXPECT_THAT(listing(), UnorderedElementsAre(path_, fifo, loop));
  EXPECT_OK(run_.save_file(in_directory(std::string(255, 'n'))));
}

TEST_F(File, IgnoresALocaleWithADecimalComma) {
  std::ofstream(in_directory("comma.def"))
      << "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n";
  // It warns of the categories left out, and so its status says nothing.
  wait_for(start_child([&] {
    return chdir(directory_.c_str()) == 0 && execlp("localedef", "localedef", "--quiet", "-c", "-i",
                                                    "./comma.def", "./comma", nullptr) == 0;
  }));
  setenv("LOCPATH", directory_.c_str(), 1);
  const bool has_comma = std::setlocale(LC_NUMERIC, "comma") != nullptr;
  unsetenv("LOCPATH");
  if (!has_comma) GTEST_SKIP() << "localedef could not make a locale";
  EXPECT_STREQ(std::localeconv()->decimal_point, ",");
  EXPECT_OK(run_.load_file(path_));
  EXPECT_TRUE(run_.save() == first_);
  std::setlocale(LC_NUMERIC, "C");
}

}  // namespace
}  // namespace optstep::test
