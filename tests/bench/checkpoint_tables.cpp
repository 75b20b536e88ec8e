// Saving and loading, and how a handle's whole life grows with the number of tensors.
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <system_error>

#include "model.hpp"

namespace bench {
namespace {

// A path in the temporary directory, whose file goes with the last copy.
using ScratchPath = std::shared_ptr<const std::filesystem::path>;

ScratchPath scratch_path(const std::string &name) {
  const std::string unique = "optstep-bench-" + std::to_string(getpid()) + "-" + name;
  return {new auto(std::filesystem::temp_directory_path() / unique), [](const auto *path) {
            std::error_code ignored;
            std::filesystem::remove(*path, ignored);
            delete path;
          }};
}

void require(bool done, const ScratchPath &path) {
  if (!done) throw std::system_error(errno, std::generic_category(), path->string());
}

std::shared_ptr<FILE> open_file(const ScratchPath &path, const char *mode) {
  FILE *file = std::fopen(path->c_str(), mode);
  require(file != nullptr, path);
  return {file, std::fclose};
}

void plain_write(const ScratchPath &path, const Array &array) {
  const std::span bytes = array.as<char>();
  const auto file = open_file(path, "wb");
  require(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
              std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0,
          path);
}

void plain_read(const ScratchPath &path, const Array &array) {
  const std::span bytes = array.as<char>();
  require(std::fread(bytes.data(), 1, bytes.size(), open_file(path, "rb").get()) == bytes.size(),
          path);
}

// The entrants "save" and "load", for a handle that has taken a step.
std::vector<Entrant> save_and_load(const Model &model, const ScratchPath &path) {
  const Handle handle = model.create({});
  model.step(handle);
  const auto save = [=] { call(opt_save, handle.get(), path->c_str()); };
  save();
  return {{"save", save}, {"load", [=] { call(opt_load, handle.get(), path->c_str()); }}};
}

Trial against_plain_files(const Shapes &shapes) {
  const ScratchPath checkpoint = scratch_path("checkpoint");
  std::vector<Entrant> entrants = save_and_load(Model(shapes), checkpoint);
  const size_t size = std::filesystem::file_size(*checkpoint);
  const ScratchPath path = scratch_path("plain");
  const Array bytes(size);
  plain_read(checkpoint, bytes);
  entrants.push_back({"write", [=] { plain_write(path, bytes); }});
  entrants.push_back({"read", [=] { plain_read(path, Array(size)); }});
  entrants.push_back({"reread", [=] { plain_read(path, bytes); }});
  return race(entrants, {{"MB", static_cast<double>(size) / 1e6}});
}

void add_file_table() {
  Table &table = add_table(
      {"file",
       "AdamW checkpoints against plain files of as many bytes. Both writes are synced. Reads "
       "come from the page cache: read into new memory, reread into memory already mapped.",
       {number("MB"), seconds("save"), seconds("load"), ratio("write", "save"),
        ratio("read", "load"), ratio("reread", "load")}});
  table.add_row("1M", [] { return against_plain_files(one_tensor(kMi)); });
  table.add_row("resnet50", [] { return against_plain_files(resnet50()); });
}

Trial whole_life(size_t tensors) {
  const auto model = std::make_shared<const Model>(Shapes(tensors, {64}));
  const auto fresh = std::make_shared<Handle>();
  const auto create = [=] { *fresh = model->create({}); };
  std::vector<Entrant> entrants = save_and_load(*model, scratch_path("checkpoint"));
  entrants.push_back({"create", create, [=] { fresh->reset(); }});
  entrants.push_back({"first step", [=] { model->step(*fresh); }, create});
  entrants.push_back(model->entrant("step", Recipe{}));
  return race(entrants, {{"tensors", static_cast<double>(tensors)}});
}

void add_growth_table() {
  std::vector<Column> columns;
  for (const char *name : {"create", "first step", "step", "save", "load"}) {
    columns.push_back({name, Unit::kSeconds, ratio(name, "tensors").value});
  }
  Table &table =
      add_table({"growth", "Time per tensor, by the number of tensors of 64 elements.", columns});
  for (const size_t tensors : {1000, 10000, 100000}) {
    table.add_row(std::to_string(tensors), [=] { return whole_life(tensors); });
  }
}

}  // namespace

void add_checkpoint_tables() {
  add_file_table();
  add_growth_table();
}

}  // namespace bench
