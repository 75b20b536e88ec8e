#include "platform/file.hpp"

#include <algorithm>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.hpp"

namespace optstep {
namespace {

namespace fs = std::filesystem;

// A long path loses its beginning, so that the file's name and the cause fit in the message.
[[noreturn]] void fail_io(std::string_view verb, std::string_view path, std::string_view cause) {
  constexpr std::size_t kShownBytes = 160;
  const std::size_t cut =
      utf8_prefix(path, path.size() - std::min(path.size(), kShownBytes)).size();
  fail(Status::io, "cannot ", verb, cut == 0 ? " '" : " '...", path.substr(cut), "': ", cause);
}

// Runs `work`, and names the file in its failure.
template <class Work>
void attempt(std::string_view verb, std::string_view path, const Work &work) {
  try {
    work();
  } catch (const FileError &error) {
    fail_io(verb, path, error.what());
  }
}

// Repeats a read or a write until all of the bytes have moved.
template <class Byte, class Move>
void move_all(const NativeFile &file, Move move, std::uint64_t offset, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t moved = (file.*move)(offset, bytes);
    if (moved == 0) throw FileError("it ended early");
    bytes = bytes.subspan(moved);
    offset += moved;
  }
}

// The disk starts on each stretch while the next is copied, which leaves little for the sync.
void write_all(const NativeFile &file, std::uint64_t offset, std::span<const std::byte> bytes) {
  constexpr std::size_t kStretch = std::size_t{2} << 20U;
  while (!bytes.empty()) {
    const auto size = std::min<std::size_t>(bytes.size(), kStretch - offset % kStretch);
    move_all(file, &NativeFile::write_some, offset, bytes.first(size));
    bytes = bytes.subspan(size);
    offset += size;
    if (offset % kStretch == 0) file.start_sync(offset - kStretch, kStretch);
  }
}

std::string temporary_name() {
  std::random_device device;
  return concatenate(".optstep-", std::uniform_int_distribution<std::uint64_t>()(device), ".tmp");
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  attempt("read", path_, [&] { size_ = file_.open_to_read(native_path(path_)); });
}

Source InputFile::source() const {
  return {size_, [this](std::uint64_t offset, std::span<std::byte> out) {
            attempt("read", path_, [&] { move_all(file_, &NativeFile::read_some, offset, out); });
          }};
}

Replacement::Replacement(std::string path, Naming naming) : path_(std::move(path)) {
  attempt("write", path_, [&] {
    const fs::path given = native_path(path_);
    const fs::path *replaced = check_replaceable(given) ? &given : nullptr;
    target_ = follow_links(given);
    temporary_ = (target_.has_parent_path() ? target_.parent_path() : ".") / temporary_name();
    if (naming == Naming::late && file_.create_unnamed(temporary_, replaced)) return;
    file_.create(temporary_, replaced);
    has_name_ = true;
  });
}

Replacement::~Replacement() {
  file_.close();
  std::error_code ignored;
  if (has_name_) fs::remove(temporary_, ignored);
}

std::string Replacement::temporary_path() const {
  const std::u8string path = fs::absolute(temporary_).u8string();
  return {path.begin(), path.end()};
}

Sink Replacement::sink() const {
  return [this](std::uint64_t offset, std::span<const std::byte> bytes) {
    attempt("write", path_, [&] { write_all(file_, offset, bytes); });
  };
}

void Replacement::commit() {
  attempt("write", path_, [&] {
    file_.take_access_of(target_);
    file_.sync();
    if (!has_name_) file_.give_name(temporary_);
    has_name_ = true;
    file_.close();
    rename_durably(temporary_, target_);
    has_name_ = false;
  });
}

void contribute(const std::string &temporary_path, const std::function<void(const Sink &)> &write) {
  attempt("write", temporary_path, [&] {
    NativeFile file;
    if (!file.open_to_write(native_path(temporary_path))) {
      throw FileError("the ranks do not share this folder");
    }
    write([&](std::uint64_t offset, std::span<const std::byte> bytes) {
      if (bytes.empty()) return;
      file.lock(offset, bytes.size());
      write_all(file, offset, bytes);
      file.unlock(offset, bytes.size());
    });
    file.sync();
  });
}

}  // namespace optstep
