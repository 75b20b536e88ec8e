#include "checkpoint/checkpoint.hpp"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/snapshot.hpp"
#include "checkpoint/staging.hpp"
#include "platform/file.hpp"

namespace optstep::checkpoint {
namespace {

// In memory, a handle whose caller keeps the state may be saved alone.
bool saves_state(const Optimizer &optimizer, BufferList buffers) {
  return buffers.count != 0 || optimizer.settings()["external_state"] == 0;
}

class Saving {
 public:
  Saving(const Optimizer &optimizer, BufferList buffers, bool has_state)
      : loan_(optimizer, buffers, Use::params) {
    optimizer.require_between_steps("save");
    if (!has_state && optimizer.progress().accumulator.is_pending()) {
      fail(Status::sequence,
           "the handle cannot be saved alone in the middle of a batch; pass the state too");
    }
    snapshot_ = take_snapshot(optimizer, params_in(buffers, optimizer, true), has_state);
    data_bytes_ = lay_out(snapshot_.manifest);
  }

  void add_checksums(const Team &team) {
    const Checksums checksums = hash_slices(snapshot_.manifest, snapshot_.slices, team);
    for (std::size_t i = 0; i < checksums.size(); ++i)
      snapshot_.manifest.arrays[i].checksum = checksums[i];
  }

  // Returns the length of the whole checkpoint.
  std::size_t encode() {
    header_ = encode_header(to_header(snapshot_.manifest));
    return header_.size() + data_bytes_;
  }

  void write(const Sink &sink) const {
    sink(0, std::as_bytes(std::span(header_)));
    write_slices(snapshot_.manifest, snapshot_.slices, sink, header_.size());
  }

 private:
  Loan loan_;
  Snapshot snapshot_;
  std::uint64_t data_bytes_ = 0;
  std::string header_;
};

std::size_t load(Optimizer &optimizer, const Source &source, LoadMode mode, BufferList buffers) {
  optimizer.require_between_steps("load");
  const Loan loan(optimizer, buffers, Use::params);
  const std::vector<void *> params = params_in(buffers, optimizer, mode.takes_every_tensor());
  ParsedHeader parsed = read_header(source);
  const Manifest manifest = from_header(std::move(parsed.header));
  Staging staging(optimizer, manifest, mode, params);
  verify(manifest, read_slices(manifest, staging.slices(), source, parsed.bytes,
                               optimizer.kernels(), optimizer.team()));
  return staging.commit(optimizer);
}

}  // namespace

std::vector<void *> params_in(BufferList buffers, const Optimizer &optimizer, bool needs_all) {
  std::vector<void *> params;
  if (buffers.count == 0) return params;
  const BufferChecker checker(optimizer.model(), optimizer.store().whole_tensors(), Use::params);
  checker.for_each(buffers, [&](std::size_t /*index*/, const Buffers &checked) {
    params.push_back(checked.params);
  });
  // Such entries are there for their state.
  if (optimizer.settings()["external_state"] != 0 &&
      std::ranges::count(params, nullptr) == std::ssize(params))
    return {};
  for (std::size_t i = 0; needs_all && i < params.size(); ++i)
    checker.require_params(i, {.params = params[i]});
  return params;
}

void save_file(const Optimizer &optimizer, const char *path, BufferList buffers) {
  Saving saving(optimizer, buffers, true);
  Replacement file(path);
  saving.add_checksums(optimizer.team());
  saving.encode();
  saving.write(file.sink());
  file.commit();
}

std::size_t measure(const Optimizer &optimizer, BufferList buffers) {
  return Saving(optimizer, buffers, saves_state(optimizer, buffers)).encode();
}

std::size_t save_memory(const Optimizer &optimizer, std::span<std::byte> out, BufferList buffers) {
  Saving saving(optimizer, buffers, saves_state(optimizer, buffers));
  saving.add_checksums(optimizer.team());
  const std::size_t length = saving.encode();
  if (length > out.size()) {
    fail(Status::argument, "the checkpoint has ", length, " bytes, but capacity is ", out.size());
  }
  saving.write([out](std::uint64_t offset, std::span<const std::byte> bytes) {
    std::ranges::copy(bytes, out.subspan(offset).begin());
  });
  return length;
}

std::size_t load_file(Optimizer &optimizer, const char *path, LoadMode mode, BufferList buffers) {
  return load(optimizer, InputFile(path).source(), mode, buffers);
}

std::size_t load_memory(Optimizer &optimizer, std::span<const std::byte> data, LoadMode mode,
                        BufferList buffers) {
  return load(optimizer, source_of(data), mode, buffers);
}

}  // namespace optstep::checkpoint
