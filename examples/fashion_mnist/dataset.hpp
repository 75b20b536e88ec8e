// Fashion-MNIST, by Zalando Research: 28 x 28 grey pictures of ten kinds of clothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace fashion {

constexpr std::size_t kPixels = 28 * 28;
constexpr std::size_t kClasses = 10;

// Where Debian's dataset-fashion-mnist puts the files.
constexpr const char *kDefaultDirectory = "/usr/share/datasets/fashion-mnist";

struct Dataset {
  std::vector<std::uint8_t> pixels;  // kPixels for each example
  std::vector<std::uint8_t> labels;

  std::size_t size() const { return labels.size(); }
};

enum class Split { kTrain, kTest };

// Reads the first `limit` examples. Throws std::runtime_error, naming the file and its fault.
Dataset read_dataset(const std::filesystem::path &directory, Split split,
                     std::size_t limit = SIZE_MAX);

// The numbers below `size` in a random order. It needs no earlier epoch, so a run can resume.
std::vector<std::size_t> epoch_order(std::size_t size, std::uint32_t seed, std::uint32_t epoch);

}  // namespace fashion
