// Edits a sound checkpoint, before and after its checksums are computed, and loads it. A load must
// fail and change nothing, or leave a handle that steps, saves and loads again.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <iostream>
#include <iterator>

#include "checkpoint/document.hpp"
#include "checkpoint/trainer.hpp"

namespace optstep::test {
namespace {

struct Seed {
  Model model;
  Document document;
};

const std::vector<Seed> &seeds() {
  static const std::vector<Seed> all = [] {
    std::vector<Seed> list{{varied_model(), Document(varied_run().save())}};
    for (const Model &model : {model_of("sgd"), model_of("sgd", {{"momentum", 0.9}}, {{"swa", 1}}),
                               model_of("rmsprop", {{"centered", 1}, {"state_bits", 16}}),
                               model_of("rmsprop"), model_of("prodigy")}) {
      list.push_back({model, Document(Trainer(model).train(2).save())});
    }
    return list;
  }();
  return all;
}

void require(bool holds, const Outcome &outcome) {
  if (holds) return;
  std::cerr << outcome << '\n';
  std::abort();
}

template <class Items>
auto &pick(FuzzedDataProvider &input, Items &items) {
  return *std::next(items.begin(), input.ConsumeIntegralInRange<size_t>(0, items.size() - 1));
}

// Replaces a few bytes with a few others.
void splice(FuzzedDataProvider &input, std::string &text) {
  const auto at = input.ConsumeIntegralInRange<size_t>(0, text.size());
  const auto removed = input.ConsumeIntegralInRange<size_t>(0, 32);
  text.replace(at, removed, input.ConsumeRandomLengthString(32));
}

void set_some_field(FuzzedDataProvider &input, Document &document) {
  const auto &[key, text] = pick(input, document.metadata);
  const size_t begin = text.rfind(' ', input.ConsumeIntegralInRange<size_t>(0, text.size())) + 1;
  document.set_field(
      key, text.substr(begin, text.find('=', begin) - begin),
      input.PickValueInArray({"0", "1", "2", "-1", "0.5", "1e18", "1e308", "1e-320", "nan", "inf",
                              "9007199254740992", "18446744073709551615", "", "step"}));
}

void edit(FuzzedDataProvider &input, Document &document) {
  auto [key, value] = std::pair<std::string, std::string>(pick(input, document.metadata));
  auto &[name, entry] = pick(input, document.entries);
  switch (input.ConsumeIntegralInRange(0, 6)) {
    case 0:
      return splice(input, document.metadata[key]);
    case 1:
      if (document.metadata.size() > 1 && input.ConsumeBool()) document.metadata.erase(key);
      splice(input, key);
      document.metadata[key] = value;
      return;
    case 2:
      entry.dtype = input.PickValueInArray({"F64", "F32", "BF16", "F16", "U16", "I8", "U8", ""});
      entry.data.resize(input.ConsumeIntegral<uint8_t>());
      return;
    case 3:
      entry.shape.resize(input.ConsumeIntegralInRange(0, 9), input.ConsumeIntegral<size_t>());
      return;
    case 4:
      key = name;
      splice(input, key);
      document.entries[key] = entry;
      return;
    case 5:
      entry.data = input.ConsumeBytesAsString(entry.data.size());
      return;
    default:
      return set_some_field(input, document);
  }
}

void run(FuzzedDataProvider input) {
  const Seed &seed = pick(input, seeds());
  Trainer handle(input.ConsumeBool() ? pick(input, seeds()).model : seed.model);
  const auto flags = input.ConsumeIntegralInRange<uint32_t>(0, 3);
  const Params params = input.ConsumeBool() ? Params::with : Params::without;
  Document document = seed.document;
  while (input.ConsumeBool()) edit(input, document);
  std::string bytes = document.seal().bytes();
  while (input.ConsumeBool()) splice(input, bytes);

  const std::string before = handle.train(1).save();
  const Outcome outcome = handle.load(bytes, flags, params);
  if (outcome.status != OPT_OK) {
    return require(outcome.status >= OPT_ERR_CORRUPT && outcome.status <= OPT_ERR_MISMATCH &&
                       handle.save() == before,
                   outcome);
  }
  const std::string loaded = handle.save();
  const Outcome again = handle.load(loaded);
  require(again.status == OPT_OK && handle.save() == loaded, again);
  if (handle.step(handle.list()).status == OPT_OK) handle.train(1);
}

}  // namespace
}  // namespace optstep::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  optstep::test::run({data, size});
  return 0;
}
