// Files that are read at any offset, and replaced atomically.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

#include "base/io.hpp"

namespace optstep::checkpoint {

class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor &) = delete;
  Descriptor(Descriptor &&) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  Descriptor &operator=(Descriptor &&) = delete;
  ~Descriptor();

  // False, with errno set, if it fails.
  bool open(const char *path, int flags, mode_t mode = 0);
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_ = -1;
};

class InputFile {
 public:
  explicit InputFile(std::string path);

  // Valid while the file is.
  [[nodiscard]] Source source() const;

 private:
  std::string path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

// A new file that takes the place of `path` when committed, and otherwise leaves no trace. A link
// is followed, and a file that is replaced passes on its permissions.
class Replacement {
 public:
  // Where the file system allows, the new file has no name until the commit, so that even a kill
  // leaves nothing behind. Other processes can only open one that has a name from the start.
  enum class Naming { late, early };

  explicit Replacement(std::string path, Naming naming = Naming::late);
  Replacement(const Replacement &) = delete;
  Replacement(Replacement &&) = delete;
  Replacement &operator=(const Replacement &) = delete;
  Replacement &operator=(Replacement &&) = delete;
  ~Replacement();

  [[nodiscard]] const std::filesystem::path &temporary_path() const { return temporary_; }
  // Valid while the replacement is.
  [[nodiscard]] Sink sink() const;
  void commit();

 private:
  std::string path_;
  std::filesystem::path target_;  // the path, with links followed
  std::filesystem::path directory_;
  std::filesystem::path temporary_;
  Descriptor file_;
  bool has_name_ = false;
};

// Has `write` add to another process's replacement, and returns once that is on the disk.
void contribute(const std::string &temporary_path, const std::function<void(const Sink &)> &write);

}  // namespace optstep::checkpoint
