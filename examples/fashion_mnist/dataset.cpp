#include "dataset.hpp"

#include <arpa/inet.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

namespace fashion {
namespace {

// A gzipped IDX file of bytes: a magic number, big-endian extents, then the items.
class IdxFile {
 public:
  IdxFile(std::filesystem::path path, std::initializer_list<std::uint32_t> item_shape)
      : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
    if (!file_) {
      fail(std::strerror(errno) +
           std::string(". Install dataset-fashion-mnist, or name its directory with --data"));
    }
    constexpr std::uint32_t kBytesMagic = 0x800;  // plus the rank
    if (read_word() != kBytesMagic + 1 + item_shape.size()) fail("not the IDX file expected");
    count_ = read_word();
    if (count_ == 0) fail("the file holds no examples");
    for (const std::uint32_t extent : item_shape) {
      if (read_word() != extent) fail("the pictures are not 28 x 28");
      item_size_ *= extent;
    }
  }

  std::size_t count() const { return count_; }

  // Grows as it reads, so that a damaged count cannot ask for terabytes.
  std::vector<std::uint8_t> read_items(std::size_t limit) {
    constexpr std::size_t kChunk = 1 << 20;
    const std::size_t total = std::min(count_, limit) * item_size_;
    std::vector<std::uint8_t> items;
    while (items.size() < total) {
      const std::size_t size = std::min(kChunk, total - items.size());
      items.resize(items.size() + size);
      read(&items[items.size() - size], size);
    }
    if (limit >= count_) {
      // zlib compares the checksum on reaching the end.
      if (gzgetc(file_.get()) != -1) fail("the file is longer than its header says");
      check_stream();
    }
    return items;
  }

  [[noreturn]] void fail(const std::string &fault) const {
    throw std::runtime_error(path_.string() + ": " + fault);
  }

 private:
  void check_stream() const {
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_ERRNO) fail(std::strerror(errno));
    if (code != Z_OK) fail(code == Z_BUF_ERROR ? "the file is truncated" : "the file is damaged");
  }

  void read(void *out, std::size_t size) {
    if (gzfread(out, size, 1, file_.get()) == 1) return;
    check_stream();
    fail("the file is truncated");
  }

  std::uint32_t read_word() {
    std::uint32_t word = 0;
    read(&word, sizeof(word));
    return ntohl(word);
  }

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::size_t count_ = 0;
  std::size_t item_size_ = 1;
};

}  // namespace

Dataset read_dataset(const std::filesystem::path &directory, Split split, std::size_t limit) {
  const std::string prefix = split == Split::kTrain ? "train" : "t10k";
  IdxFile images(directory / (prefix + "-images-idx3-ubyte.gz"), {28, 28});
  IdxFile labels(directory / (prefix + "-labels-idx1-ubyte.gz"), {});
  if (labels.count() != images.count()) {
    labels.fail(std::to_string(labels.count()) + " labels for " + std::to_string(images.count()) +
                " pictures");
  }
  Dataset data{images.read_items(limit), labels.read_items(limit)};
  if (std::ranges::max(data.labels) >= kClasses) labels.fail("a label is above 9");
  return data;
}

std::vector<std::size_t> epoch_order(std::size_t size, std::uint32_t seed, std::uint32_t epoch) {
  std::vector<std::size_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::seed_seq seeds{seed, epoch};
  std::shuffle(order.begin(), order.end(), std::mt19937(seeds));
  return order;
}

}  // namespace fashion
