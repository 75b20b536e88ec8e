#include "platform/native_file.hpp"

#include <windows.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

namespace optstep {
namespace {

namespace fs = std::filesystem;

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// The system's words for the last error, in UTF-8.
[[noreturn]] void fail_last() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 256> wide{};
  const DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                      nullptr, code, 0, wide.data(), wide.size(), nullptr);
  std::string text(3 * length, '\0');
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), length, text.data(), text.size(),
                                  nullptr, nullptr));
  text.erase(text.find_last_not_of(". \r\n") + 1);
  throw FileError(text.empty() ? "Windows error " + std::to_string(code) : text);
}

void require(bool succeeded) {
  if (!succeeded) fail_last();
}

HANDLE handle_of(std::intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }

// -1 if it fails. A folder opens too, so that the message can say what it is.
std::intptr_t open_existing(const fs::path &path, DWORD access) {
  return reinterpret_cast<std::intptr_t>(CreateFileW(path.c_str(), access, kShareAll, nullptr,
                                                     OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS,
                                                     nullptr));
}

BY_HANDLE_FILE_INFORMATION require_regular(std::intptr_t file) {
  if (GetFileType(handle_of(file)) != FILE_TYPE_DISK) throw FileError("it is not a regular file");
  BY_HANDLE_FILE_INFORMATION status{};
  require(GetFileInformationByHandle(handle_of(file), &status));
  if (status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) throw FileError("it is a directory");
  return status;
}

// A file that is open for one question.
struct Opened {
  Opened(const fs::path &path, DWORD access) : handle(open_existing(path, access)) {}
  Opened(const Opened &) = delete;
  Opened &operator=(const Opened &) = delete;
  ~Opened() {
    if (handle != -1) CloseHandle(handle_of(handle));
  }

  std::intptr_t handle;
};

// Calls get(buffer, capacity), which returns the length, or the capacity that it needs.
template <class Get>
std::wstring get_path(const Get &get) {
  std::wstring path(get(nullptr, 0), L'\0');
  const DWORD length = get(path.data(), path.size());
  path.resize(length < path.size() ? length : 0);
  return path;
}

// Empty if the file is gone, or its file system has no ACLs.
std::vector<std::byte> read_security(const fs::path &path, SECURITY_INFORMATION parts) {
  DWORD bytes = 0;
  GetFileSecurityW(path.c_str(), parts, nullptr, 0, &bytes);
  std::vector<std::byte> descriptor(bytes);
  if (GetFileSecurityW(path.c_str(), parts, descriptor.data(), bytes, &bytes)) return descriptor;
  // Without the old ACL, the folder's might open the file to more users.
  require(GetLastError() != ERROR_ACCESS_DENIED);
  return {};
}

bool set_deleted_on_close(std::intptr_t file, bool is_deleted) {
  FILE_DISPOSITION_INFO disposition{is_deleted};
  return SetFileInformationByHandle(handle_of(file), FileDispositionInfo, &disposition,
                                    sizeof disposition);
}

OVERLAPPED at(std::uint64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32U);
  return place;
}

DWORD at_most_a_call(std::size_t bytes) { return std::min<std::size_t>(bytes, 1U << 30U); }

}  // namespace

std::uint64_t NativeFile::open_to_read(const Path &path) {
  handle_ = open_existing(path, GENERIC_READ);
  require(handle_ != -1);
  const BY_HANDLE_FILE_INFORMATION status = require_regular(handle_);
  return std::uint64_t{status.nFileSizeHigh} << 32U | status.nFileSizeLow;
}

bool NativeFile::open_to_write(const Path &path) {
  handle_ = open_existing(path, GENERIC_WRITE);
  if (handle_ != -1) return true;
  require(GetLastError() == ERROR_FILE_NOT_FOUND || GetLastError() == ERROR_PATH_NOT_FOUND);
  return false;
}

void NativeFile::create(const Path &path, const Path *replaced) {
  std::vector<std::byte> acl;
  if (replaced != nullptr) acl = read_security(*replaced, DACL_SECURITY_INFORMATION);
  SECURITY_ATTRIBUTES security{sizeof security, acl.empty() ? nullptr : acl.data(), FALSE};
  handle_ = reinterpret_cast<std::intptr_t>(
      CreateFileW(path.c_str(), GENERIC_WRITE | DELETE | WRITE_DAC, kShareAll, &security,
                  CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
  require(handle_ != -1);
}

// The file has its name, but is marked to go when it is closed.
bool NativeFile::create_unnamed(const Path &path, const Path *replaced) {
  create(path, replaced);
  if (set_deleted_on_close(handle_, true)) return true;
  close();
  DeleteFileW(path.c_str());
  return false;
}

void NativeFile::give_name(const Path & /*path*/) const {
  require(set_deleted_on_close(handle_, false));
}

void NativeFile::close() {
  if (handle_ != -1) CloseHandle(handle_of(handle_));
  handle_ = -1;
}

std::size_t NativeFile::read_some(std::uint64_t offset, std::span<std::byte> out) const {
  OVERLAPPED place = at(offset);
  DWORD moved = 0;
  require(ReadFile(handle_of(handle_), out.data(), at_most_a_call(out.size()), &moved, &place) ||
          GetLastError() == ERROR_HANDLE_EOF);
  return moved;
}

std::size_t NativeFile::write_some(std::uint64_t offset, std::span<const std::byte> in) const {
  OVERLAPPED place = at(offset);
  DWORD moved = 0;
  require(WriteFile(handle_of(handle_), in.data(), at_most_a_call(in.size()), &moved, &place));
  return moved;
}

void NativeFile::start_sync(std::uint64_t /*offset*/, std::size_t /*bytes*/) const {}

void NativeFile::sync() const { require(FlushFileBuffers(handle_of(handle_))); }

// SMB stops caching a file as soon as a second machine opens it.
void NativeFile::lock(std::uint64_t /*offset*/, std::size_t /*bytes*/) const {}
void NativeFile::unlock(std::uint64_t /*offset*/, std::size_t /*bytes*/) const {}
void NativeFile::drop_stale_cache() const {}

// Creation may have added the folder's entries to the ACL. This call adds none.
void NativeFile::take_access_of(const Path &other) const {
  std::vector<std::byte> acl = read_security(other, DACL_SECURITY_INFORMATION);
  if (acl.empty()) return;
  SetKernelObjectSecurity(handle_of(handle_), DACL_SECURITY_INFORMATION, acl.data());
}

fs::path native_path(const std::string &utf8) {
  std::wstring wide(utf8.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, utf8.data(), utf8.size(),
                                  wide.data(), wide.size()));
  if (wide.empty()) throw FileError(utf8.empty() ? "it is empty" : "it is not valid UTF-8");
  const std::wstring full = get_path([&](wchar_t *out, DWORD capacity) {
    return GetFullPathNameW(wide.c_str(), capacity, out, nullptr);
  });
  require(!full.empty());
  // The prefix lifts the limit of 260 characters. A device's path has one already.
  if (full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

fs::path follow_links(fs::path path) {
  const DWORD attributes = GetFileAttributesW(path.c_str());
  if (attributes == INVALID_FILE_ATTRIBUTES || !(attributes & FILE_ATTRIBUTE_REPARSE_POINT)) {
    return path;
  }
  const Opened file(path, FILE_READ_ATTRIBUTES);
  require(file.handle != -1);
  const std::wstring target = get_path([&](wchar_t *out, DWORD capacity) {
    return GetFinalPathNameByHandleW(handle_of(file.handle), out, capacity, 0);
  });
  require(!target.empty());
  return target;
}

bool check_replaceable(const fs::path &path) {
  const Opened file(path, FILE_READ_ATTRIBUTES);
  if (file.handle == -1) {
    require(GetLastError() == ERROR_FILE_NOT_FOUND);
    return false;
  }
  if (require_regular(file.handle).dwFileAttributes & FILE_ATTRIBUTE_READONLY) {
    throw FileError("it is read-only");
  }
  const Opened writable(path, FILE_WRITE_DATA);
  require(writable.handle != -1 || GetLastError() == ERROR_SHARING_VIOLATION);
  return true;
}

// A file that is open cannot be replaced. A virus scanner or a load holds it only briefly.
void rename_durably(const fs::path &from, const fs::path &to) {
  constexpr DWORD kFlags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
  for (DWORD milliseconds = 1; !MoveFileExW(from.c_str(), to.c_str(), kFlags); milliseconds *= 2) {
    require(GetLastError() == ERROR_ACCESS_DENIED || GetLastError() == ERROR_SHARING_VIOLATION);
    if (milliseconds > 1024) throw FileError("another program has it open, or access is denied");
    Sleep(milliseconds);
  }
}

}  // namespace optstep
