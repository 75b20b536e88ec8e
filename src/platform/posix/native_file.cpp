#include "platform/native_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "platform/posix/permissions.hpp"

namespace optstep {
namespace {

namespace fs = std::filesystem;

static_assert(sizeof(off_t) == 8, "build with _FILE_OFFSET_BITS=64");

constexpr const char *kOwnDescriptors = "/proc/self/fd/";

void require(bool succeeded) {
  if (!succeeded) throw FileError(std::generic_category().message(errno));
}

void require_regular(const struct stat &status) {
  if (S_ISREG(status.st_mode)) return;
  throw FileError(S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
}

template <class Call>
auto despite_signals(const Call &call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

int open_file(const char *path, int flags, mode_t mode = 0) {
  return despite_signals([&] { return open(path, flags | O_CLOEXEC | O_NOCTTY, mode); });
}

// A replacement is private until it is complete. This mode also masks a folder's default ACL.
mode_t first_mode(const fs::path *replaced) { return replaced == nullptr ? 0666 : 0600; }

// A length of 0 reaches to the end.
bool set_lock(int file, short type, std::uint64_t offset, std::size_t bytes) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(offset);
  range.l_len = static_cast<off_t>(bytes);
  return despite_signals([&] { return fcntl(file, F_SETLKW, &range); }) == 0;
}

}  // namespace

std::uint64_t NativeFile::open_to_read(const Path &path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  handle_ = open_file(path.c_str(), O_RDONLY | O_NONBLOCK);
  struct stat status{};
  require(handle_ >= 0 && fstat(handle_, &status) == 0);
  require_regular(status);
  return status.st_size;
}

bool NativeFile::open_to_write(const Path &path) {
  handle_ = open_file(path.c_str(), O_WRONLY);
  require(handle_ >= 0 || errno == ENOENT);
  return handle_ >= 0;
}

void NativeFile::create(const Path &path, const Path *replaced) {
  handle_ = open_file(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, first_mode(replaced));
  require(handle_ >= 0);
}

bool NativeFile::create_unnamed([[maybe_unused]] const Path &path,
                                [[maybe_unused]] const Path *replaced) {
#if defined(O_TMPFILE)
  if (access(kOwnDescriptors, X_OK) != 0) return false;
  handle_ = open_file(path.parent_path().c_str(), O_WRONLY | O_TMPFILE, first_mode(replaced));
#endif
  return handle_ >= 0;
}

void NativeFile::give_name(const Path &path) const {
  const std::string self = kOwnDescriptors + std::to_string(handle_);
  require(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0);
}

void NativeFile::close() {
  if (handle_ >= 0) ::close(handle_);
  handle_ = -1;
}

std::size_t NativeFile::read_some(std::uint64_t offset, std::span<std::byte> out) const {
  const ssize_t moved =
      despite_signals([&] { return pread(handle_, out.data(), out.size(), offset); });
  require(moved >= 0);
  return moved;
}

std::size_t NativeFile::write_some(std::uint64_t offset, std::span<const std::byte> in) const {
  const ssize_t moved =
      despite_signals([&] { return pwrite(handle_, in.data(), in.size(), offset); });
  require(moved >= 0);
  return moved;
}

void NativeFile::start_sync([[maybe_unused]] std::uint64_t offset,
                            [[maybe_unused]] std::size_t bytes) const {
#if defined(SYNC_FILE_RANGE_WRITE)
  sync_file_range(handle_, offset, bytes, SYNC_FILE_RANGE_WRITE);  // sync reports any error
#endif
}

void NativeFile::sync() const {
#if defined(F_FULLFSYNC)
  // On macOS fsync leaves the data in the drive's cache. Not every file system has this call.
  if (fcntl(handle_, F_FULLFSYNC) == 0) return;
#endif
  require(despite_signals([&] { return fsync(handle_); }) == 0);
}

// Unless a range is locked, Linux's NFS client widens a write to its whole page, and so puts stale
// bytes over those of another machine.
void NativeFile::lock(std::uint64_t offset, std::size_t bytes) const {
  set_lock(handle_, F_WRLCK, offset, bytes);
}

void NativeFile::unlock(std::uint64_t offset, std::size_t bytes) const {
  set_lock(handle_, F_UNLCK, offset, bytes);
}

// Taking a lock has an NFS client forget the file's pages, and costs a local disk nothing.
void NativeFile::drop_stale_cache() const {
  if (set_lock(handle_, F_RDLCK, 0, 0)) return;
#if defined(POSIX_FADV_DONTNEED)
  posix_fadvise(handle_, 0, 0, POSIX_FADV_DONTNEED);
#endif
}

void NativeFile::take_access_of(const Path &other) const {
  copy_permissions(other.c_str(), handle_);
}

fs::path native_path(const std::string &utf8) { return utf8; }

// The last link may point to a file that is yet to be made.
fs::path follow_links(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code not_a_link;
  for (int i = 0; i < kMaxLinks; ++i) {
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

bool check_replaceable(const fs::path &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    require(errno == ENOENT && path.has_filename());
    return false;
  }
  require_regular(status);
  // Android refuses AT_EACCESS.
  require(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0 ||
          (errno == EINVAL && access(path.c_str(), W_OK) == 0));
  return true;
}

void rename_durably(const fs::path &from, const fs::path &to) {
  const fs::path folder = from.parent_path();
  require(std::rename(from.c_str(), to.c_str()) == 0);
  // The file is replaced, so it is too late to fail; and not every folder can be synced.
  const int opened = open_file(folder.c_str(), O_RDONLY | O_DIRECTORY);
  if (opened < 0) return;
  fsync(opened);
  close(opened);
}

}  // namespace optstep
