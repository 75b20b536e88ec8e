// What file.cpp needs of the OS. posix/ and windows/ each supply it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>

namespace optstep {

// All below fail with this. Its text is the cause alone.
struct FileError : std::runtime_error {
  using runtime_error::runtime_error;
};

class NativeFile {
 public:
  using Path = std::filesystem::path;

  NativeFile() = default;
  NativeFile(const NativeFile &) = delete;
  NativeFile &operator=(const NativeFile &) = delete;
  ~NativeFile() { close(); }

  // Only a regular file is accepted. Returns its size.
  std::uint64_t open_to_read(const Path &path);
  // False if there is no such file.
  bool open_to_write(const Path &path);
  // Unless `replaced` is null, the new file is open to no other user to whom that one is closed.
  void create(const Path &path, const Path *replaced);
  // As create, but the file ends with the process unless it is given its name. False if the file
  // system has no such files.
  bool create_unnamed(const Path &path, const Path *replaced);
  void give_name(const Path &path) const;
  void close();

  // These return the bytes moved. Threads may read at once.
  [[nodiscard]] std::size_t read_some(std::uint64_t offset, std::span<std::byte> out) const;
  [[nodiscard]] std::size_t write_some(std::uint64_t offset, std::span<const std::byte> in) const;

  // A hint to begin what sync will wait for.
  void start_sync(std::uint64_t offset, std::size_t bytes) const;
  void sync() const;

  // For a file that several machines write. Where there are no locks these do nothing.
  void lock(std::uint64_t offset, std::size_t bytes) const;
  void unlock(std::uint64_t offset, std::size_t bytes) const;
  void drop_stale_cache() const;

  // Gives this file the other's owner and permissions, or narrower ones where it cannot have those.
  void take_access_of(const Path &other) const;

 private:
  std::intptr_t handle_ = -1;
};

std::filesystem::path native_path(const std::string &utf8);
std::filesystem::path follow_links(std::filesystem::path path);

// Whether a file is there. Fails if it is not regular, or is read-only: a rename would go through,
// but a file is made read-only in order to keep it.
bool check_replaceable(const std::filesystem::path &path);

// At no time is there no file at `to`.
void rename_durably(const std::filesystem::path &from, const std::filesystem::path &to);

}  // namespace optstep
