#include "platform/file.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "checkpoint/fields.hpp"

namespace optstep::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char *kOwnDescriptors = "/proc/self/fd/";

// A long path loses its beginning, so that the file's name and the cause fit in the message.
[[noreturn]] void fail_io(std::string_view verb, std::string_view path, std::string_view cause) {
  constexpr std::size_t kShownBytes = 160;
  const std::size_t cut =
      utf8_prefix(path, path.size() - std::min(path.size(), kShownBytes)).size();
  fail(Status::io, "cannot ", verb, cut == 0 ? " '" : " '...", path.substr(cut), "': ", cause);
}

void require(bool succeeded, std::string_view verb, std::string_view path) {
  if (!succeeded) fail_io(verb, path, std::generic_category().message(errno));
}

void require_regular(const struct stat &status, std::string_view verb, std::string_view path) {
  if (S_ISREG(status.st_mode)) return;
  fail_io(verb, path, S_ISDIR(status.st_mode) ? "it is a directory" : "it is not a regular file");
}

// Repeats pread or pwrite until all of the bytes have moved.
template <class Byte, class Call>
void move_all(Call call, const Descriptor &file, std::span<Byte> bytes, std::uint64_t offset,
              std::string_view verb, std::string_view path) {
  while (!bytes.empty()) {
    const ssize_t moved =
        call(file.number(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (moved < 0 && errno == EINTR) continue;
    require(moved >= 0, verb, path);
    if (moved == 0) fail_io(verb, path, "it ended early");
    bytes = bytes.subspan(moved);
    offset += moved;
  }
}

Sink sink_of(const Descriptor &file, const std::string &path) {
  return [&file, &path](std::uint64_t offset, std::span<const std::byte> bytes) {
    // The disk starts on each stretch while the next is copied, which leaves little for fsync.
    constexpr std::size_t kStretch = std::size_t{2} << 20U;
    while (!bytes.empty()) {
      const std::size_t size = std::min(bytes.size(), kStretch - offset % kStretch);
      move_all(pwrite, file, bytes.first(size), offset, "write", path);
      bytes = bytes.subspan(size);
      offset += size;
      if (offset % kStretch != 0) continue;
      sync_file_range(file.number(), static_cast<off_t>(offset - kStretch), kStretch,
                      SYNC_FILE_RANGE_WRITE);  // a hint; fsync reports any error
    }
  };
}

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

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool Descriptor::open(const char *path, int flags, mode_t mode) {
  number_ = TEMP_FAILURE_RETRY(::open(path, flags | O_CLOEXEC | O_NOCTTY, mode));
  return number_ >= 0;
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  struct stat status {};
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  require(file_.open(path_.c_str(), O_RDONLY | O_NONBLOCK) && fstat(file_.number(), &status) == 0,
          "read", path_);
  require_regular(status, "read", path_);
  size_ = status.st_size;
}

Source InputFile::source() const {
  return {size_, [this](std::uint64_t offset, std::span<std::byte> out) {
            move_all(pread, file_, out, offset, "read", path_);
          }};
}

Replacement::Replacement(std::string path, Naming naming)
    : path_(std::move(path)),
      target_(follow_links(path_)),
      directory_(target_.has_parent_path() ? target_.parent_path() : ".") {
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  require(exists || (errno == ENOENT && target_.has_filename()), "write", path_);
  if (exists) {
    require_regular(old, "write", path_);
    // A rename would go through, but a file is made read-only in order to keep it.
    require(faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) == 0, "write", path_);
  }

  std::uint64_t random = 0;
  require(getentropy(&random, sizeof random) == 0, "write", path_);
  temporary_ = directory_ / concatenate(".optstep-", hexadecimal(random), ".tmp");
  const mode_t mode = exists ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  if (naming == Naming::early || access(kOwnDescriptors, X_OK) != 0 ||
      !file_.open(directory_.c_str(), O_WRONLY | O_TMPFILE, mode)) {
    require(file_.open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL, mode), "write", path_);
    has_name_ = true;
  }
  if (!exists) return;
  // Only root may give a file away. The old group's rights are not passed to another group.
  const bool keeps_group = fchown(file_.number(), old.st_uid, old.st_gid) == 0 ||
                           fchown(file_.number(), static_cast<uid_t>(-1), old.st_gid) == 0;
  const mode_t as_others = (old.st_mode & ~S_IRWXG) | (old.st_mode & S_IRWXO) << 3U;
  fchmod(file_.number(), (keeps_group ? old.st_mode : as_others) & ACCESSPERMS);  // FAT has none
}

Replacement::~Replacement() {
  if (has_name_) unlink(temporary_.c_str());
}

Sink Replacement::sink() const { return sink_of(file_, path_); }

void Replacement::commit() {
  require(TEMP_FAILURE_RETRY(fsync(file_.number())) == 0, "write", path_);
  if (!has_name_) {
    const std::string self = concatenate(kOwnDescriptors, file_.number());
    require(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0,
            "write", path_);
    has_name_ = true;
  }
  require(rename(temporary_.c_str(), target_.c_str()) == 0, "write", path_);
  has_name_ = false;
  // The file is replaced, so it is too late to fail; and not every directory can be synced.
  Descriptor directory;
  if (directory.open(directory_.c_str(), O_RDONLY | O_DIRECTORY)) fsync(directory.number());
}

void contribute(const std::string &temporary_path, const std::function<void(const Sink &)> &write) {
  Descriptor file;
  const bool is_open = file.open(temporary_path.c_str(), O_WRONLY);
  if (!is_open && errno == ENOENT)
    fail_io("write", temporary_path, "the ranks do not share this folder");
  require(is_open, "write", temporary_path);
  write(sink_of(file, temporary_path));
  require(TEMP_FAILURE_RETRY(fsync(file.number())) == 0, "write", temporary_path);
}

}  // namespace optstep::checkpoint
