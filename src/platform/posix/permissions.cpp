#include "platform/posix/permissions.hpp"

#include <sys/stat.h>
#include <unistd.h>

#if defined(__linux__)
#include <sys/xattr.h>
#elif defined(__APPLE__)
#include <sys/acl.h>
#endif

#include <cerrno>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace optstep {
namespace {

struct Old {
  const char *path;
  mode_t mode;
  bool passes_group;
};

// Under another group, members of either group move between "group" and "others". Both classes then
// get only what both had.
bool copy_mode(const Old &old, int file) {
  const mode_t common = (old.mode >> 3U) & old.mode & S_IRWXO;
  const mode_t narrowed = (old.mode & S_IRWXU) | common << 3U | common;
  return fchmod(file, old.passes_group ? old.mode : narrowed) == 0;
}

#if defined(__linux__)
constexpr const char *kPosixAcl = "system.posix_acl_access";
constexpr const char *kNfsAcl = "system.nfs4_acl";

// An ACL as words. Empty if the file has none, and nothing if it cannot be read.
template <class Get, class File>
std::optional<std::vector<std::uint16_t>> read_acl(Get get, File file, const char *name) {
  constexpr std::size_t kMaxBytes = 65536;  // of any attribute
  std::vector<std::uint16_t> words(kMaxBytes / 2);
  const ssize_t bytes = get(file, name, words.data(), kMaxBytes);
  if (bytes < 0 && errno != ENODATA && errno != ENOTSUP) return std::nullopt;
  words.resize(bytes < 0 ? 0 : bytes / 2);
  return words;
}

bool write_acl(int file, const char *name, std::span<const std::uint16_t> words) {
  return fsetxattr(file, name, words.data(), words.size_bytes(), 0) == 0;
}

// As copy_mode narrows a mode. After two words of version, each entry has four: its tag, its rights
// and an id.
void narrow_for_another_group(std::span<std::uint16_t> acl) {
  constexpr unsigned kOwningGroup = 0x04;
  constexpr unsigned kNamedGroup = 0x08;
  constexpr unsigned kMask = 0x10;
  constexpr unsigned kOthers = 0x20;
  std::uint16_t common = 07;
  for (std::size_t i = 2; i + 1 < acl.size(); i += 4) {
    if ((acl[i] & (kOwningGroup | kNamedGroup | kMask | kOthers)) != 0) common &= acl[i + 1];
  }
  for (std::size_t i = 2; i + 1 < acl.size(); i += 4) {
    if ((acl[i] & (kOwningGroup | kOthers)) != 0) acl[i + 1] = common;
  }
}

// NFS 4 has a kind of its own, which a change of mode rewrites.
bool copy_nfs_acl(const Old &old, int file) {
  const auto acl = read_acl(getxattr, old.path, kNfsAcl);
  if (!acl) return false;
  if (acl->empty() || acl == read_acl(fgetxattr, file, kNfsAcl)) return true;
  return old.passes_group && write_acl(file, kNfsAcl, *acl);
}

bool copy_mode_and_acl(const Old &old, int file) {
  auto acl = read_acl(getxattr, old.path, kPosixAcl);
  if (!acl) return false;
  if (!acl->empty()) {
    if (!old.passes_group) narrow_for_another_group(*acl);
    return write_acl(file, kPosixAcl, *acl);  // which sets the mode too
  }
  // The folder's default ACL gave the file one, which the mode would bring into force.
  const auto inherited = read_acl(fgetxattr, file, kPosixAcl);
  if (!inherited || (!inherited->empty() && fremovexattr(file, kPosixAcl) != 0)) return false;
  return copy_mode(old, file) && copy_nfs_acl(old, file);
}
#elif defined(__APPLE__)
// Here an ACL stands beside the mode. An empty one removes what the folder passed down.
bool copy_mode_and_acl(const Old &old, int file) {
  acl_t acl = acl_get_file(old.path, ACL_TYPE_EXTENDED);
  if (acl == nullptr) acl = acl_init(0);
  if (acl == nullptr) return false;
  const bool is_set = acl_set_fd_np(file, acl, ACL_TYPE_EXTENDED) == 0 || errno == ENOTSUP;
  acl_free(acl);
  return is_set && copy_mode(old, file);
}
#else
bool copy_mode_and_acl(const Old &old, int file) { return copy_mode(old, file); }
#endif

}  // namespace

void copy_permissions(const char *old, int file) {
  struct stat status{};
  if (stat(old, &status) != 0) return;
  // Only root may give a file away, and a user only to a group of their own.
  const bool passes_group = fchown(file, status.st_uid, status.st_gid) == 0 ||
                            fchown(file, static_cast<uid_t>(-1), status.st_gid) == 0;
  const mode_t mode = status.st_mode & 0777U;
  if (!copy_mode_and_acl({old, mode, passes_group}, file)) fchmod(file, mode & S_IRWXU);
}

}  // namespace optstep
