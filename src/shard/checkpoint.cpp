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
using Shares = std::vector<checkpoint::Share>;

// Every rank has all of two kinds of array, yet each element must be counted once. An array that no
// rank wants is split among them to be verified, and the rows of an empty tensor go to rank 0.
Shares disjoint(std::span<const checkpoint::Share> given, const Manifest &manifest,
                const Ranks &ranks) {
  Shares shares(given.begin(), given.end());
  for (auto &[array, memory, begin, count] : shares) {
    const checkpoint::Shape &shape = manifest.tensors[manifest.arrays[array].tensor].shape;
    if (memory.data == nullptr) {
      const std::size_t each = round_up(divide_up(count, ranks.size()), kChunk);
      begin = std::min(count, each * ranks.rank());
      count = std::min(each, count - begin);
    } else if (ranks.rank() != 0 && std::ranges::count(shape, 0) != 0) {
      count = 0;
    }
  }
  return shares;
}

void add_up(Council &council, Checksums &checksums) {
  Checksums all;
  council.together([&] { all.resize(council.ranks().size() * checksums.size()); });
  council.ranks().all_gather(checksums.data(), all.data(), std::span(checksums).size_bytes());
  std::ranges::fill(checksums, 0);
  for (std::size_t i = 0; i < all.size(); ++i) checksums[i % checksums.size()] += all[i];
}

// Whether the file holds what this rank wrote. Only rank 0 has a header.
bool reads_back(const std::string &path, const std::string &header, std::uint64_t header_bytes,
                const Manifest &manifest, Shares shares, const Checksums &checksums,
                const Optimizer &optimizer) {
  const checkpoint::InputFile file(path);
  file.drop_stale_cache();
  std::string stored(header.size(), '\0');
  file.source().read(0, std::as_writable_bytes(std::span(stored)));
  for (auto &share : shares) share.memory = {};
  return stored == header && checksums == read_shares(manifest, shares, file.source(), header_bytes,
                                                      optimizer.kernels(), optimizer.team());
}

Argument whether_given(BufferList buffers) {
  return {"buffers", buffers.count == 0 ? "empty" : "given"};
}

}  // namespace

void save_shards(const Optimizer &optimizer, const char *path, BufferList buffers) {
  Council &council = Shard::of(optimizer).council();
  const bool leads = council.ranks().rank() == 0;
  require_same_call(council, optimizer, "save", {{"path", path}, whether_given(buffers)});

  Manifest manifest;
  Shares shares;
  Checksums own_checksums;
  Checksums checksums;
  council.attempt([&] {
    auto snapshot =
        checkpoint::take_snapshot(optimizer, checkpoint::params_in(buffers, optimizer, true));
    manifest = std::move(snapshot.manifest);
    lay_out(manifest);
    shares = disjoint(snapshot.shares, manifest, council.ranks());
    checksums = own_checksums = hash_shares(manifest, shares, optimizer.team());
  });
  add_up(council, checksums);

  std::optional<checkpoint::Replacement> file;
  std::string header;
  std::string temporary_path;
  council.together([&] {
    if (!leads) return;
    for (std::size_t i = 0; i < checksums.size(); ++i) manifest.arrays[i].checksum = checksums[i];
    header = encode_header(to_header(manifest));
    file.emplace(path, checkpoint::Replacement::Naming::early);
    temporary_path = file->temporary_path();
  });
  temporary_path = council.announce(std::move(temporary_path));
  std::uint64_t header_bytes = header.size();
  council.ranks().broadcast(&header_bytes, sizeof header_bytes, 0);

  council.together([&] {
    checkpoint::contribute(temporary_path, [&](const checkpoint::Sink &sink) {
      sink(0, std::as_bytes(std::span(header)));
      write_shares(manifest, shares, sink, header_bytes);
    });
  });
  // Only now is every share on the disk. One machine's write may have undone another's.
  council.together([&] {
    if (!reads_back(temporary_path, header, header_bytes, manifest, shares, own_checksums,
                    optimizer)) {
      fail(Status::io, "cannot write ", Quoted{path},
           ": the file system did not keep what the ranks wrote side by side");
    }
  });
  council.together([&] {
    if (leads) file->commit();
  });
}

std::size_t load_shards(Optimizer &optimizer, const char *path, checkpoint::LoadMode mode,
                        BufferList buffers) {
  Shard &shard = Shard::of(optimizer);
  Council &council = shard.council();
  require_same_call(council, optimizer, "load",
                    {{"OPT_LOAD_STATE_ONLY", mode.is_state_only ? "set" : "clear"},
                     {"OPT_LOAD_MATCHING", mode.is_matching ? "set" : "clear"},
                     whether_given(buffers)});

  Manifest manifest;
  std::optional<checkpoint::Staging> staging;
  Checksums checksums;
  std::vector<Cargo> loaded;
  const std::size_t identity = council.attempt([&] {
    const std::vector<void *> params = checkpoint::params_in(buffers, optimizer, !mode.is_matching);
    const checkpoint::InputFile file(path);
    checkpoint::ParsedHeader parsed = read_header(file.source());
    const std::size_t hash = std::hash<std::string>()(encode_header(parsed.header));
    manifest = from_header(std::move(parsed.header));
    staging.emplace(optimizer, manifest, mode, params);
    checksums = read_shares(manifest, disjoint(staging->shares(), manifest, council.ranks()),
                            file.source(), parsed.bytes, optimizer.kernels(), optimizer.team());
    for (std::size_t i = 0; i < params.size(); ++i) {
      loaded.push_back(
          {staging->takes(i), {params[i], optimizer.model().tensors()[i].param_format}});
    }
    return hash;
  });
  if (!council.vote(identity)) fail(Status::mismatch, "the ranks opened different checkpoints");
  add_up(council, checksums);
  verify(manifest, checksums);

  const std::size_t taken = staging->commit(optimizer);
  if (!loaded.empty()) shard.exchange().gather(loaded);
  return taken;
}

}  // namespace optstep
