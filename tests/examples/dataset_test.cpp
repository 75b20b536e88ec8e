#include "dataset.hpp"

#include <gmock/gmock.h>
#include <zlib.h>

#include "scratch.hpp"

namespace fashion {
namespace {

using testing::HasSubstr;

constexpr const char *kImages = "train-images-idx3-ubyte.gz";
constexpr const char *kLabels = "train-labels-idx1-ubyte.gz";

void write_idx(const char *path, std::initializer_list<std::uint32_t> header,
               const std::string &items) {
  gzFile file = gzopen(path, "wb");
  for (const std::uint32_t word : header) {
    for (const int shift : {24, 16, 8, 0}) gzputc(file, word >> shift & 0xff);
  }
  gzwrite(file, items.data(), items.size());
  gzclose(file);
}

// Starts from two good examples.
struct DatasetFiles : InScratchDirectory {
  DatasetFiles() {
    write_idx(kImages, {0x803, 2, 28, 28}, std::string(2 * kPixels, 7));
    write_idx(kLabels, {0x801, 2}, {3, 9});
  }

  static void expect_fault(const std::string &file, const std::string &fault) {
    EXPECT_THAT([] { read_dataset(".", Split::kTrain); },
                testing::ThrowsMessage<std::runtime_error>(HasSubstr(file + ": " + fault)));
  }
};

TEST_F(DatasetFiles, ReadsAllOrTheFirstFew) {
  EXPECT_THAT(read_dataset(".", Split::kTrain).labels, testing::ElementsAre(3, 9));
  EXPECT_EQ(read_dataset(".", Split::kTrain, 1).pixels, std::vector<std::uint8_t>(kPixels, 7));
}

TEST_F(DatasetFiles, NamesAMissingFile) {
  std::filesystem::remove(kLabels);
  expect_fault(kLabels, "No such file");
}

TEST_F(DatasetFiles, NoticesTruncationAnywhere) {
  for (auto size = std::filesystem::file_size(kImages); size-- > 0;) {
    SCOPED_TRACE(size);
    std::filesystem::resize_file(kImages, size);
    expect_fault(kImages, "the file is truncated");
  }
}

TEST_F(DatasetFiles, NoticesAWrongChecksum) {
  std::string bytes = contents(kImages);
  bytes[bytes.size() - 8] ^= 1;
  std::ofstream(kImages) << bytes;
  expect_fault(kImages, "the file is damaged");
}

TEST_F(DatasetFiles, RefusesWhatIsNotThisDataSet) {
  write_idx(kLabels, {0x801, 2}, {3, 10});
  expect_fault(kLabels, "a label is above 9");
  write_idx(kLabels, {0x801, 1}, {3});
  expect_fault(kLabels, "1 labels for 2 pictures");
  write_idx(kImages, {0x803, 1, 32, 32}, "");
  expect_fault(kImages, "the pictures are not 28 x 28");
  std::ofstream(kImages) << "<html>Not found</html>";
  expect_fault(kImages, "not the IDX file");
}

TEST_F(DatasetFiles, DoesNotTrustAHugeCount) {
  write_idx(kImages, {0x803, UINT32_MAX, 28, 28}, "");
  write_idx(kLabels, {0x801, UINT32_MAX}, "");
  expect_fault(kImages, "the file is truncated");
}

TEST(EpochOrder, IsAPermutationFixedBySeedAndEpoch) {
  EXPECT_THAT(epoch_order(20, 1, 0), testing::UnorderedElementsAreArray(epoch_order(20, 1, 1)));
  EXPECT_EQ(epoch_order(20, 1, 0), epoch_order(20, 1, 0));
  EXPECT_NE(epoch_order(20, 1, 0), epoch_order(20, 1, 1));
  EXPECT_NE(epoch_order(20, 1, 0), epoch_order(20, 2, 0));
}

}  // namespace
}  // namespace fashion
