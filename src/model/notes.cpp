#include "model/notes.hpp"

#include "model/model.hpp"

namespace optstep {

void Notes::set(std::string_view key, std::string_view value) {
  constexpr std::size_t kMaxBytes = 1UZ << 20U;
  if (key.empty() || key.size() > Model::kMaxNameBytes || value.size() > kMaxBytes) {
    fail(Status::argument, "a note needs a key of 1 to ", Model::kMaxNameBytes,
         " bytes and a value of at most ", kMaxBytes, ", not ", key.size(), " and ", value.size());
  }
  check_text("a note's key", key);
  check_text("a note's value", value);
  notes_.insert_or_assign(std::string(key), std::string(value));
}

void Notes::remove(std::string_view key) {
  if (const auto found = notes_.find(key); found != notes_.end()) notes_.erase(found);
}

const std::string &Notes::at(std::string_view key) const {
  if (const auto found = notes_.find(key); found != notes_.end()) return found->second;
  fail_unknown_key("note", key, notes_);
}

}  // namespace optstep
