#include "shard/checkpoint.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/manifest_writer.hpp"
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
Slices disjoint(std::span<const checkpoint::ArraySlice> given, checkpoint::ArrayRecords arrays,
                const Model &model, const Ranks &ranks) {
  Slices slices(given.begin(), given.end());
  for (auto &[array, memory, begin, count] : slices) {
    if (memory.data == nullptr) {
      const std::size_t each = round_up(divide_up(count, ranks.size()), kChunk);
      begin = std::min(count, each * ranks.rank());
      count = std::min(each, count - begin);
    } else if (ranks.rank() != 0 && count != 0 &&
               model.tensors()[model.find_tensor(arrays[array].owner_name)].size == 0) {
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

// Whether the file holds what this rank wrote. Only rank 0 wrote the header.
bool reads_back(const std::string &path, const Optimizer &optimizer,
                const checkpoint::Snapshot &snapshot, bool wrote_header, std::uint64_t header_bytes,
                const Checksums &checksums) {
  const InputFile file(path);
  file.drop_stale_cache();
  bool is_same = true;
  if (wrote_header) {
    write_manifest(optimizer, snapshot, [&](std::uint64_t offset, std::span<const std::byte> own) {
      std::vector<std::byte> stored(own.size());
      file.source().read(offset, stored);
      is_same = is_same && std::ranges::equal(stored, own);
    });
  }
  Slices slices = snapshot.slices;
  for (auto &slice : slices) slice.memory = {};
  return is_same && checksums == read_slices(snapshot.arrays, slices, file.source(), header_bytes,
                                             optimizer.kernels(), optimizer.team());
}

// Entries may be there for their state alone, so their count does not tell.
Argument whether_given(const std::vector<void *> &params) {
  return {"params", params.empty() ? "left out" : "given"};
}

}  // namespace

void save_shards(const Optimizer &optimizer, const char *path, BufferList buffers) {
  Consensus &consensus = Shard::of(optimizer).consensus();
  const bool leads = consensus.ranks().rank() == 0;
  std::optional<Loan> loan;
  const std::vector<void *> params = consensus.attempt([&] {
    loan.emplace(optimizer, buffers, Use::params);
    return checkpoint::params_in(buffers, optimizer, true);
  });
  require_same_call(consensus, optimizer, "save", {{"path", path}, whether_given(params)});

  checkpoint::Snapshot snapshot;
  Checksums own_checksums;
  Checksums checksums;
  consensus.attempt([&] {
    snapshot = checkpoint::take_snapshot(optimizer, params, true);
    snapshot.slices =
        disjoint(snapshot.slices, snapshot.arrays, optimizer.model(), consensus.ranks());
    checksums = own_checksums = hash_slices(snapshot.arrays, snapshot.slices, optimizer.team());
  });
  add_up(consensus, checksums);
  snapshot.set_checksums(checksums);

  std::optional<Replacement> file;
  std::uint64_t header_bytes = 0;
  std::string temporary_path;
  consensus.together([&] {
    if (!leads) return;
    header_bytes = measure_manifest(optimizer, snapshot);
    file.emplace(path, Replacement::Naming::early);
    temporary_path = file->temporary_path();
  });
  temporary_path = consensus.announce(std::move(temporary_path));
  consensus.ranks().broadcast(&header_bytes, sizeof header_bytes, 0);

  consensus.together([&] {
    contribute(temporary_path, [&](const Sink &sink) {
      if (leads) write_manifest(optimizer, snapshot, sink);
      write_slices(snapshot.arrays, snapshot.slices, sink, header_bytes);
    });
  });
  // Only now is every share on the disk. One machine's write may have undone another's.
  consensus.together([&] {
    if (!reads_back(temporary_path, optimizer, snapshot, leads, header_bytes, own_checksums)) {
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
  std::optional<Loan> loan;
  const std::vector<void *> params = consensus.attempt([&] {
    loan.emplace(optimizer, buffers, Use::params);
    return checkpoint::params_in(buffers, optimizer, mode.takes_every_tensor());
  });
  require_same_call(consensus, optimizer, "load",
                    {{"OPT_LOAD_STATE_ONLY", mode.is_state_only ? "set" : "clear"},
                     {"OPT_LOAD_MATCHING", mode.is_matching ? "set" : "clear"},
                     {"OPT_LOAD_HANDLE_ONLY", mode.is_handle_only ? "set" : "clear"},
                     whether_given(params)});

  Manifest manifest;
  std::optional<checkpoint::Staging> staging;
  Checksums checksums;
  std::vector<Payload> loaded;
  const std::size_t identity = consensus.attempt([&] {
    const InputFile file(path);
    checkpoint::Header header = checkpoint::read_header(file.source());
    const std::uint64_t header_bytes = header.bytes;
    const std::size_t hash =
        std::hash<std::string_view>()({header.strings.data(), header.strings.size()});
    manifest = parse_manifest(std::move(header));
    staging.emplace(optimizer, manifest, mode, params);
    const Slices slices =
        disjoint(staging->slices(), manifest.arrays, optimizer.model(), consensus.ranks());
    checksums = read_slices(manifest.arrays, slices, file.source(), header_bytes,
                            optimizer.kernels(), optimizer.team());
    for (std::size_t i = 0; i < params.size(); ++i) {
      loaded.push_back(
          {staging->takes(i), {params[i], optimizer.model().tensors()[i].param_format}});
    }
    return hash;
  });
  if (!consensus.vote(identity)) fail(Status::mismatch, "the ranks opened different checkpoints");
  add_up(consensus, checksums);
  verify(manifest.arrays, checksums);

  const std::size_t taken = staging->commit(optimizer);
  if (!loaded.empty()) shard.exchange().gather(loaded);
  return taken;
}

}  // namespace optstep
