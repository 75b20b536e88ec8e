// A fixture that runs each test in an empty directory of its own.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

class InScratchDirectory : public testing::Test {
 protected:
  InScratchDirectory() {
    std::filesystem::create_directory(scratch_);
    std::filesystem::current_path(scratch_);
  }
  ~InScratchDirectory() override {
    std::error_code ignored;
    std::filesystem::current_path(origin_, ignored);
    std::filesystem::remove_all(scratch_, ignored);
  }

  static std::string contents(const std::string &path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path).rdbuf();
    return bytes.str();
  }

 private:
  std::filesystem::path origin_ = std::filesystem::current_path();
  std::filesystem::path scratch_ =
      testing::TempDir() + "optstep_examples_" + std::to_string(getpid());
};
