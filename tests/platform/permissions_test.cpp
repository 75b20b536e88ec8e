// A save gives nobody a right that they lacked to the file that it replaces.
#include <grp.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <filesystem>

#include "support/handle.hpp"

namespace optstep::test {
namespace {

constexpr const char *kAccess = "system.posix_acl_access";
constexpr const char *kDefault = "system.posix_acl_default";
constexpr uid_t kGuest = 1234;

enum Tag : uint16_t { owner = 1, user = 2, group = 4, named_group = 8, mask = 16, others = 32 };

struct Entry {
  Tag tag;
  uint16_t rights;
  uint32_t id = UINT32_MAX;
};

// As the kernel holds it.
std::string acl(const std::vector<Entry> &entries) {
  return std::string("\2\0\0\0", 4)
      .append(reinterpret_cast<const char *>(entries.data()), entries.size() * sizeof(Entry));
}

bool set(const std::string &path, const char *name, const std::string &value) {
  return setxattr(path.c_str(), name, value.data(), value.size(), 0) == 0;
}

class Permissions : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    path_ = folder_ + "/state";
    ASSERT_OK(save());
    if (getxattr(path_.c_str(), kAccess, nullptr, 0) < 0 && errno == ENOTSUP) {
      GTEST_SKIP() << "this file system has no ACLs";
    }
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  Outcome save() const { return call(opt_save, handle_.raw(), path_.c_str()); }

  // The guest is not in the file's group, and so cannot pass that on.
  bool save_as_guest() const {
    chmod(folder_.c_str(), 0777);
    const pid_t child = fork();
    if (child == 0) {
      const bool is_guest =
          setgroups(0, nullptr) == 0 && setgid(kGuest) == 0 && setuid(kGuest) == 0;
      _exit(is_guest && save().status == OPT_OK ? 0 : 1);
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  std::string stored_acl() const {
    std::string value(1024, '\0');
    value.resize(std::max<ssize_t>(0, getxattr(path_.c_str(), kAccess, value.data(), 1024)));
    return value;
  }
  struct stat status() const {
    struct stat out{};
    stat(path_.c_str(), &out);
    return out;
  }
  mode_t mode() const { return status().st_mode & 0777U; }

  const std::string guest_only_ =
      acl({{owner, 6}, {user, 6, kGuest}, {group, 0}, {mask, 6}, {others, 0}});
  const Handle handle_{"adam", 3};
  std::string folder_ = testing::TempDir() + "optstep-XXXXXX";
  std::string path_;
};

TEST_F(Permissions, AnAclIsKept) {
  ASSERT_TRUE(set(path_, kAccess, guest_only_));
  ASSERT_OK(save());
  EXPECT_EQ(stored_acl(), guest_only_);
}

TEST_F(Permissions, TheFoldersDefaultIsForANewFileAlone) {
  ASSERT_TRUE(set(folder_, kDefault, guest_only_));
  chmod(path_.c_str(), 0640);
  ASSERT_OK(save());
  EXPECT_EQ(stored_acl(), "");
  EXPECT_EQ(mode(), 0640U);

  const std::string another = acl({{owner, 6}, {user, 4, 77}, {group, 0}, {mask, 4}, {others, 0}});
  ASSERT_TRUE(set(path_, kAccess, another));
  ASSERT_OK(save());
  EXPECT_EQ(stored_acl(), another);

  unlink(path_.c_str());
  ASSERT_OK(save());
  EXPECT_EQ(stored_acl(), guest_only_);
}

TEST_F(Permissions, RootKeepsTheOwnerAndGroup) {
  if (geteuid() != 0) GTEST_SKIP() << "only root may give a file away";
  ASSERT_EQ(chown(path_.c_str(), kGuest, 77), 0);
  ASSERT_OK(save());
  EXPECT_EQ(status().st_uid, kGuest);
  EXPECT_EQ(status().st_gid, 77U);
}

TEST_F(Permissions, UnderAnotherGroupNeitherGroupGains) {
  if (geteuid() != 0) GTEST_SKIP() << "only root may become another user";
  for (const auto &[before, after] : {std::pair(0664U, 0644U), std::pair(0604U, 0600U)}) {
    ASSERT_EQ(chown(path_.c_str(), kGuest, 77), 0);
    chmod(path_.c_str(), before);
    ASSERT_TRUE(save_as_guest());
    EXPECT_EQ(mode(), after);
  }
  const auto with = [](uint16_t of_group, uint16_t of_others) {
    return acl({{owner, 6},
                {user, 6, kGuest},
                {group, of_group},
                {named_group, 4, 88},
                {mask, 6},
                {others, of_others}});
  };
  ASSERT_EQ(chown(path_.c_str(), 0, 77), 0);
  ASSERT_TRUE(set(path_, kAccess, with(6, 6)));
  ASSERT_TRUE(save_as_guest());
  EXPECT_EQ(stored_acl(), with(4, 4));
}

}  // namespace
}  // namespace optstep::test
