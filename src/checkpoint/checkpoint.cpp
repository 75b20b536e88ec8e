#include "checkpoint/checkpoint.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "checkpoint/manifest_writer.hpp"
#include "checkpoint/snapshot.hpp"
#include "checkpoint/staging.hpp"
#include "platform/file.hpp"

namespace optstep::checkpoint {
namespace {

// In memory, a handle whose caller keeps the state may be saved alone.
bool saves_state(const Optimizer &optimizer, BufferList buffers) {
  return buffers.count != 0 || optimizer.settings()["external_state"] == 0;
}

// Good for as long as the state is lent.
Snapshot snapshot_of(const Optimizer &optimizer, BufferList buffers, bool has_state) {
  optimizer.require_between_steps("save");
  if (!has_state && optimizer.progress().accumulator.is_pending()) {
    fail(Status::sequence,
         "the handle cannot be saved alone in the middle of a batch; pass the state too");
  }
  return take_snapshot(optimizer, params_in(buffers, optimizer, true), has_state);
}

void write(const Optimizer &optimizer, Snapshot &snapshot, const Sink &sink) {
  snapshot.set_checksums(hash_slices(snapshot.arrays, snapshot.slices, optimizer.team()));
  write_slices(snapshot.arrays, snapshot.slices, sink, write_manifest(optimizer, snapshot, sink));
}

std::size_t length_of(const Optimizer &optimizer, const Snapshot &snapshot) {
  const std::uint64_t length = measure_manifest(optimizer, snapshot) + snapshot.data_bytes;
  if (!std::in_range<std::size_t>(length))
    fail(Status::memory, "the checkpoint is larger than the address space; save it to a file");
  return length;
}

std::size_t load(Optimizer &optimizer, const Source &source, LoadMode mode, BufferList buffers) {
  optimizer.require_between_steps("load");
  const Loan loan(optimizer, buffers, Use::params);
  const std::vector<void *> params = params_in(buffers, optimizer, mode.takes_every_tensor());
  Header header = read_header(source);
  const std::uint64_t header_bytes = header.bytes;
  const Manifest manifest = parse_manifest(std::move(header));
  Staging staging(optimizer, manifest, mode, params);
  verify(manifest.arrays, read_slices(manifest.arrays, staging.slices(), source, header_bytes,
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
  const Loan loan(optimizer, buffers, Use::params);
  Snapshot snapshot = snapshot_of(optimizer, buffers, true);
  Replacement file(path);
  write(optimizer, snapshot, file.sink());
  file.commit();
}

std::size_t measure(const Optimizer &optimizer, BufferList buffers) {
  const Loan loan(optimizer, buffers, Use::params);
  return length_of(optimizer, snapshot_of(optimizer, buffers, saves_state(optimizer, buffers)));
}

std::size_t save_memory(const Optimizer &optimizer, std::span<std::byte> out, BufferList buffers) {
  const Loan loan(optimizer, buffers, Use::params);
  Snapshot snapshot = snapshot_of(optimizer, buffers, saves_state(optimizer, buffers));
  const std::size_t length = length_of(optimizer, snapshot);
  if (length > out.size()) {
    fail(Status::argument, "the checkpoint has ", length, " bytes, but capacity is ", out.size());
  }
  write(optimizer, snapshot, [out](std::uint64_t offset, std::span<const std::byte> bytes) {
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
