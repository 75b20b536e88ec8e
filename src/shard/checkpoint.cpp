#include "shard/checkpoint.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/snapshot.hpp"
#include "checkpoint/staging.hpp"
#include "platform/file.hpp"
#include "shard/shard.hpp"

namespace optstep {
namespace {

using checkpoint::Checksums;
using checkpoint::Manifest;
using Slices = std::vector<checkpoint::ArraySlice>;

// Each element must be hashed by exactly one rank, but two kinds of array are whole on every rank.
// One that no rank wants is split among them to be verified. The per-row state of a tensor without
// elements is left to rank 0.
Slices disjoint(std::span<const checkpoint::ArraySlice> given, const Manifest &manifest,
                const Ranks &ranks) {
  Slices slices(given.begin(), given.end());
  for (auto &[array, memory, begin, count] : slices) {
    const checkpoint::Shape &shape = manifest.tensors[manifest.arrays[array].owner].shape;
    if (memory.data == nullptr) {
      const std::size_t each = round_up(divide_up(count, ranks.size()), kChunk);
      begin = std::min(count, each * ranks.rank());
      count = std::min(each, count - begin);
    } else if (ranks.rank() != 0 && std::ranges::count(shape, 0) != 0) {
      count = 0;
    }
  }
  return slices;
}

void add_up(Consensus &consensus, Checksums &checksums) {
  Checksums all;
  consensus.together([&] { all.resize(consensus.ranks().size() * checksums.size()); });
  consensus.ranks().all_gather(checksums.data(), all.data(), std::span(checksums).size_bytes());
  std::ranges::fill(checksums, 0);
  for (std::size_t i = 0; i < all.size(); ++i) checksums[i % checksums.size()] += all[i];
}

// Whether the file holds what this rank wrote. Only rank 0 has a header.
bool reads_back(const std::string &path, const std::string &header, std::uint64_t header_bytes,
                const Manifest &manifest, Slices slices, const Checksums &checksums,
                const Optimizer &optimizer) {
  const InputFile file(path);
  file.drop_stale_cache();
  std::string stored(header.size(), '\0');
  file.source().read(0, std::as_writable_bytes(std::span(stored)));
  for (auto &share : slices) share.memory = {};
  return stored == header && checksums == read_slices(manifest, slices, file.source(), header_bytes,
                                                      optimizer.kernels(), optimizer.team());
}

Argument whether_given(BufferList buffers) {
  return {"buffers", buffers.count == 0 ? "empty" : "given"};
}

}  // namespace

void save_shards(const Optimizer &optimizer, const char *path, BufferList buffers) {
  Consensus &consensus = Shard::of(optimizer).consensus();
  const bool leads = consensus.ranks().rank() == 0;
  require_same_call(consensus, optimizer, "save", {{"path", path}, whether_given(buffers)});

  std::optional<Loan> loan;
  Manifest manifest;
  Slices slices;
  Checksums own_checksums;
  Checksums checksums;
  consensus.attempt([&] {
    loan.emplace(optimizer, buffers, Use::params);
    auto snapshot =
        checkpoint::take_snapshot(optimizer, checkpoint::params_in(buffers, optimizer, true));
    manifest = std::move(snapshot.manifest);
    lay_out(manifest);
    slices = disjoint(snapshot.slices, manifest, consensus.ranks());
    checksums = own_checksums = hash_slices(manifest, slices, optimizer.team());
  });
  add_up(consensus, checksums);

  std::optional<Replacement> file;
  std::string header;
  std::string temporary_path;
  consensus.together([&] {
    if (!leads) return;
    for (std::size_t i = 0; i < checksums.size(); ++i) manifest.arrays[i].checksum = checksums[i];
    header = encode_header(to_header(manifest));
    file.emplace(path, Replacement::Naming::early);
    temporary_path = file->temporary_path();
  });
  temporary_path = consensus.announce(std::move(temporary_path));
  std::uint64_t header_bytes = header.size();
  consensus.ranks().broadcast(&header_bytes, sizeof header_bytes, 0);

  consensus.together([&] {
    contribute(temporary_path, [&](const Sink &sink) {
      sink(0, std::as_bytes(std::span(header)));
      write_slices(manifest, slices, sink, header_bytes);
    });
  });
  // Only now is every share on the disk. One machine's write may have undone another's.
  consensus.together([&] {
    if (!reads_back(temporary_path, header, header_bytes, manifest, slices, own_checksums,
                    optimizer)) {
      fail(Status::io, "cannot write ", Quoted{path},
           ": the file system did not keep what the ranks wrote side by side");
    }
  });
  consensus.together([&] {
    if (leads) file->commit();
  });
}

std::size_t load_shards(Optimizer &optimizer, const char *path, checkpoint::LoadMode mode,
                        BufferList buffers) {
  Shard &shard = Shard::of(optimizer);
  Consensus &consensus = shard.consensus();
  require_same_call(consensus, optimizer, "load",
                    {{"OPT_LOAD_STATE_ONLY", mode.is_state_only ? "set" : "clear"},
                     {"OPT_LOAD_MATCHING", mode.is_matching ? "set" : "clear"},
                     {"OPT_LOAD_HANDLE_ONLY", mode.is_handle_only ? "set" : "clear"},
                     whether_given(buffers)});

  std::optional<Loan> loan;
  Manifest manifest;
  std::optional<checkpoint::Staging> staging;
  Checksums checksums;
  std::vector<Payload> loaded;
  const std::size_t identity = consensus.attempt([&] {
    loan.emplace(optimizer, buffers, Use::params);
    const std::vector<void *> params =
        checkpoint::params_in(buffers, optimizer, mode.takes_every_tensor());
    const InputFile file(path);
    checkpoint::ParsedHeader parsed = checkpoint::read_header(file.source());
    const std::size_t hash = std::hash<std::string>()(encode_header(parsed.header));
    manifest = from_header(std::move(parsed.header));
    staging.emplace(optimizer, manifest, mode, params);
    checksums = read_slices(manifest, disjoint(staging->slices(), manifest, consensus.ranks()),
                            file.source(), parsed.bytes, optimizer.kernels(), optimizer.team());
    for (std::size_t i = 0; i < params.size(); ++i) {
      loaded.push_back(
          {staging->takes(i), {params[i], optimizer.model().tensors()[i].param_format}});
    }
    return hash;
  });
  if (!consensus.vote(identity)) fail(Status::mismatch, "the ranks opened different checkpoints");
  add_up(consensus, checksums);
  verify(manifest, checksums);

  const std::size_t taken = staging->commit(optimizer);
  if (!loaded.empty()) shard.exchange().gather(loaded);
  return taken;
}

}  // namespace optstep
