// Files in the source tree that a test checks, and rewrites if OPTSTEP_UPDATE is set.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

namespace optstep::test {

class CommittedFile {
 public:
  explicit CommittedFile(const std::string &path) : path_(OPTSTEP_SOURCE_DIR "/" + path) {}

  std::string read() const {
    std::ostringstream text;
    text << std::ifstream(path_).rdbuf();
    return text.str();
  }

  void expect(const std::string &text) const {
    if (std::getenv("OPTSTEP_UPDATE") != nullptr) std::ofstream(path_) << text;
    EXPECT_EQ(read(), text)
        << "If the change is meant, build the target update_expected to rewrite " << path_;
  }

 private:
  std::string path_;
};

}  // namespace optstep::test
