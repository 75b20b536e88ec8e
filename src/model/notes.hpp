// The caller's own strings, which a handle keeps and saves.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace optstep {

class Notes {
 public:
  // Fails for text that is too long, or that a checkpoint could not hold.
  void set(std::string_view key, std::string_view value);
  void remove(std::string_view key);
  // Fails for an unknown key.
  [[nodiscard]] const std::string &at(std::string_view key) const;

  [[nodiscard]] auto begin() const { return notes_.begin(); }
  [[nodiscard]] auto end() const { return notes_.end(); }

 private:
  std::map<std::string, std::string, std::less<>> notes_;
};

}  // namespace optstep
