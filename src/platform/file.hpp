// Files that are read at any offset, and replaced atomically. Paths are UTF-8.
#pragma once

#include <filesystem>
#include <string>

#include "base/io.hpp"
#include "platform/native_file.hpp"

namespace optstep {

class InputFile {
 public:
  explicit InputFile(std::string path);

  // Has reads see what other machines have written, in place of what this one has cached.
  void drop_stale_cache() const { file_.drop_stale_cache(); }

  // Valid while the file is.
  [[nodiscard]] Source source() const;

 private:
  std::string path_;
  NativeFile file_;
  std::uint64_t size_ = 0;
};

// A new file that takes the place of `path` when committed, and otherwise leaves no trace. A link
// is followed, and a file that is replaced passes on who may access it.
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

  // Absolute, for other processes.
  [[nodiscard]] std::string temporary_path() const;
  // Valid while the replacement is.
  [[nodiscard]] Sink sink() const;
  void commit();

 private:
  std::string path_;
  std::filesystem::path target_;  // the path, with links followed
  std::filesystem::path temporary_;
  NativeFile file_;
  bool has_name_ = false;
};

// Has `write` add to a replacement that other processes are adding to, and returns once that is on
// the disk. Their ranges must not overlap.
void contribute(const std::string &temporary_path, const std::function<void(const Sink &)> &write);

}  // namespace optstep
