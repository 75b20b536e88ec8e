#include "checkpoint/transfer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <exception>
#include <mutex>
#include <tuple>

#include "base/chunk.hpp"
#include "base/hash.hpp"
#include "platform/compiler.hpp"
#include "state/convert.hpp"

namespace optstep::checkpoint {
namespace {

static_assert(kChunk == 4096 && kBlock == 256, "the format fixes both");

// So much is moved at a time: enough to hide a system call, and still in L2 when it is hashed.
constexpr std::size_t kPieceBytes = std::size_t{256} << 10U;
// Transfers below this size go through a buffer, to share a system call with their neighbours.
constexpr std::size_t kDirectBytes = std::size_t{32} << 10U;

Array advanced(const Array &array, std::size_t elements) {
  if (array.data == nullptr) return array;
  return {array.at(elements), array.format,
          array.bases == nullptr ? nullptr : array.bases + elements / kBlock};
}

// `stored` holds the slice as the file does.
std::uint64_t hash(const ArraySlice &slice, const Array &stored) {
  std::uint64_t sum = 0;
  for_each_chunk(0, slice.count, [&](std::size_t first, std::size_t count) {
    const Array chunk = advanced(stored, first);
    const std::uint64_t seed = (slice.begin + first) / kChunk;
    sum += XXH3_64bits_withSeed(chunk.data, count * size_of(chunk.format), seed);
    if (chunk.bases != nullptr) sum += XXH3_64bits_withSeed(chunk.bases, bases_bytes(count), seed);
  });
  return sum;
}

// A slice of at most kPieceBytes.
struct Piece {
  ArraySlice slice;
  std::uint64_t offset;
  std::size_t work_before = 0;
  std::uint64_t checksum = 0;
};

// In the order of the file.
std::vector<Piece> cut_into_pieces(ArrayRecords arrays, std::span<const ArraySlice> slices) {
  std::vector<Piece> pieces;
  pieces.reserve(slices.size());
  for (const ArraySlice &slice : slices) {
    const ArrayRecord &array = arrays[slice.array];
    const std::size_t width = size_of(array.format);
    for (std::size_t done = 0; done < slice.count; done += kPieceBytes / width) {
      pieces.push_back({{slice.array, advanced(slice.memory, done), slice.begin + done,
                         std::min(kPieceBytes / width, slice.count - done)},
                        array.offset + (slice.begin + done) * width});
    }
  }
  std::ranges::sort(pieces, {}, &Piece::offset);
  return pieces;
}

// Gives each thread a stretch of the pieces, for `work` to set their checksums. `work` may throw.
template <class Work>
Checksums share_pieces(ArrayRecords arrays, std::span<const ArraySlice> slices, const Team &team,
                       const Work &work) {
  std::vector<Piece> pieces = cut_into_pieces(arrays, slices);
  // In blocks, since a file may have more elements than a 32-bit size can count.
  std::size_t blocks = 0;
  std::size_t elements = 0;  // saturates
  for (Piece &piece : pieces) {
    piece.work_before = std::exchange(blocks, blocks + divide_up(piece.slice.count, kBlock));
    elements = size_sum(elements, piece.slice.count);
  }
  std::mutex mutex;
  std::exception_ptr failure;
  team.share(blocks, elements, [&](std::size_t begin, std::size_t end) {
    try {
      work(std::span(std::ranges::lower_bound(pieces, begin, {}, &Piece::work_before),
                     std::ranges::lower_bound(pieces, end, {}, &Piece::work_before)));
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  Checksums checksums(arrays.size());
  for (const Piece &piece : pieces) checksums[piece.slice.array] += piece.checksum;
  return checksums;
}

class BufferedWriter {
 public:
  explicit BufferedWriter(const Sink &sink) : sink_(sink) {}

  void write(std::uint64_t offset, const void *data, std::size_t size) {
    const std::span bytes(static_cast<const std::byte *>(data), size);
    if (size >= kDirectBytes) return sink_(offset, bytes);
    if (offset != offset_ + buffer_.size() || buffer_.size() + size > kPieceBytes) {
      flush();
      offset_ = offset;
    }
    buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
  }

  void flush() {
    if (!buffer_.empty()) sink_(offset_, buffer_);
    buffer_.clear();
  }

 private:
  const Sink &sink_;
  std::uint64_t offset_ = 0;
  std::vector<std::byte> buffer_;
};

class BufferedReader {
 public:
  explicit BufferedReader(const Source &source) : source_(source) {}

  void read(std::uint64_t offset, void *out, std::size_t size) {
    const bool is_buffered = offset >= offset_ && offset + size <= offset_ + buffer_.size();
    if (!is_buffered) {
      // Reading ahead pays only while reads follow each other.
      if (size >= kDirectBytes || offset != next_) {
        next_ = offset + size;
        return source_.read(offset, {static_cast<std::byte *>(out), size});
      }
      buffer_.resize(std::min<std::uint64_t>(2 * kDirectBytes, source_.size - offset));
      source_.read(offset_ = offset, buffer_);
    }
    std::memcpy(out, &buffer_[offset - offset_], size);
    next_ = offset + size;
  }

 private:
  const Source &source_;
  std::uint64_t offset_ = 0;  // of the buffer
  std::uint64_t next_ = 0;    // where the last read ended
  std::vector<std::byte> buffer_;
};

// Room for a piece that is converted, or only hashed.
class ConversionBuffer {
 public:
  Array as(Format format) {
    values_.resize(kPieceBytes / sizeof(double));
    return {values_.data(), format, size_of(format) == 1 ? bases_.data() : nullptr};
  }

  [[nodiscard]] bool overflows_float(std::size_t count) const {
    return std::ranges::any_of(std::span(values_).first(count), [](double value) {
      return std::isfinite(value) && std::abs(value) > kSaturated<float>;
    });
  }

 private:
  std::vector<double> values_;
  std::array<std::uint16_t, kPieceBytes / kBlock> bases_{};
};

}  // namespace

Checksums hash_slices(ArrayRecords arrays, std::span<const ArraySlice> slices, const Team &team) {
  return share_pieces(arrays, slices, team, [](std::span<Piece> pieces) {
    for (Piece &piece : pieces) piece.checksum = hash(piece.slice, piece.slice.memory);
  });
}

void write_slices(ArrayRecords arrays, std::span<const ArraySlice> slices, const Sink &sink,
                  std::uint64_t header_bytes) {
  std::vector<std::tuple<std::uint64_t, const void *, std::size_t>> parts;
  for (const auto &[index, memory, begin, count] : slices) {
    const ArrayRecord &array = arrays[index];
    const std::size_t width = size_of(array.format);
    if (count == 0) continue;
    parts.emplace_back(array.offset + begin * width, memory.data, count * width);
    if (!array.has_bases()) continue;
    parts.emplace_back(array.bases_offset + bases_bytes(begin), memory.bases, bases_bytes(count));
  }
  std::ranges::sort(parts);
  BufferedWriter writer(sink);
  for (const auto &[offset, data, size] : parts) writer.write(header_bytes + offset, data, size);
  writer.flush();
}

Checksums read_slices(ArrayRecords arrays, std::span<const ArraySlice> slices, const Source &source,
                      std::uint64_t header_bytes, const Kernels &kernels, const Team &team) {
  return share_pieces(arrays, slices, team, [&](std::span<Piece> pieces) {
    BufferedReader elements(source);
    BufferedReader bases(source);
    ConversionBuffer conversion;
    for (Piece &piece : pieces) {
      const auto &[index, memory, begin, count] = piece.slice;
      const ArrayRecord &array = arrays[index];
      const bool is_direct = memory.data != nullptr && memory.format == array.format;
      const Array stored = is_direct ? memory : conversion.as(array.format);
      elements.read(header_bytes + piece.offset, stored.data, count * size_of(array.format));
      if (array.has_bases()) {
        bases.read(header_bytes + array.bases_offset + bases_bytes(begin), stored.bases,
                   bases_bytes(count));
      }
      piece.checksum = hash(piece.slice, stored);
      if (is_direct || memory.data == nullptr) continue;
      if (array.format == Format::f64 && conversion.overflows_float(count)) {
        fail(Status::mismatch, array.in_words(), " is too large for float state");
      }
      convert(kernels, stored, memory, 0, count);
    }
  });
}

void verify(ArrayRecords arrays, const Checksums &checksums) {
  for (std::size_t i = 0; i < checksums.size(); ++i) {
    const ArrayRecord &array = arrays[i];
    if (checksums[i] != array.checksum) fail_damaged(array.in_words(), " fails its checksum");
  }
}

}  // namespace optstep::checkpoint
