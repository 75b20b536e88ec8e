// Fits a picture with round Gaussians that are cloned and pruned as they train:
//
//   gaussians [STEPS [CHECKPOINT [PICTURE.pgm]]]
//
// It goes on from the checkpoint if that exists, and saves to it at the end. Each step sees one
// patch of the picture, and updates only the Gaussians that reach into it.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optstep/opt.hpp>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace {

constexpr int kSide = 64;  // of the picture, in pixels
constexpr int kPatch = 24;
constexpr float kReach = 3;  // in standard deviations
constexpr std::size_t kMostGaussians = 600;
constexpr int kStepsBetweenClones = 100;

// A row of each tensor is one Gaussian.
enum TensorIndex : std::size_t { kCentre, kWidth, kBrightness, kTensors };
constexpr std::array<std::size_t, kTensors> kColumns{2, 1, 1};
using Tensors = std::array<std::vector<float>, kTensors>;

// A ring around a cross, on a slope.
float target(int x, int y) {
  const double dx = x - kSide / 2.0;
  const double dy = y - kSide / 2.0;
  const double radius = std::hypot(dx, dy);
  const bool is_lit =
      std::abs(radius - 22) < 4 || (radius < 13 && std::min(std::abs(dx), std::abs(dy)) < 3);
  return is_lit ? 0.9F : 0.2F * static_cast<float>(x) / kSide;
}

struct Patch {
  int left, top, side;
};

// Calls visit(pixel, dx, dy, value) where a Gaussian reaches into the patch. The offsets are in
// standard deviations.
template <class Visit>
void for_each_pixel(const Tensors &params, std::size_t i, Patch patch, const Visit &visit) {
  const float width = params[kWidth][i];
  const auto range = [&](float centre, int start) {
    return std::pair(std::max(start, static_cast<int>(centre - kReach * width)),
                     std::min(start + patch.side, static_cast<int>(centre + kReach * width) + 1));
  };
  const float cx = params[kCentre][2 * i];
  const float cy = params[kCentre][2 * i + 1];
  for (auto [y, bottom] = range(cy, patch.top); y < bottom; ++y) {
    for (auto [x, right] = range(cx, patch.left); x < right; ++x) {
      const float dx = (x - cx) / width;
      const float dy = (y - cy) / width;
      visit((y - patch.top) * patch.side + x - patch.left, dx, dy,
            std::exp(-(dx * dx + dy * dy) / 2));
    }
  }
}

std::vector<float> render(const Tensors &params, Patch patch) {
  std::vector<float> pixels(patch.side * patch.side);
  for (std::size_t i = 0; i < params[kWidth].size(); ++i) {
    for_each_pixel(params, i, patch, [&](int pixel, float, float, float value) {
      pixels[pixel] += params[kBrightness][i] * value;
    });
  }
  return pixels;
}

std::vector<float> misses_in(const Tensors &params, Patch patch) {
  std::vector<float> misses = render(params, patch);
  for (int i = 0; i < patch.side * patch.side; ++i)
    misses[i] -= target(patch.left + i % patch.side, patch.top + i / patch.side);
  return misses;
}

// Of half the squared error. Returns the rows that it has written.
std::vector<std::int64_t> backward(const Tensors &params, Patch patch, Tensors &grads) {
  const std::vector<float> misses = misses_in(params, patch);
  std::vector<std::int64_t> visible;
  for (std::size_t i = 0; i < params[kWidth].size(); ++i) {
    std::array<float, 4> sums{};
    bool is_visible = false;
    for_each_pixel(params, i, patch, [&](int pixel, float dx, float dy, float value) {
      const float pull = misses[pixel] * value;
      sums = {sums[0] + pull * dx, sums[1] + pull * dy, sums[2] + pull * (dx * dx + dy * dy),
              sums[3] + pull};
      is_visible = true;
    });
    if (!is_visible) continue;
    visible.push_back(static_cast<std::int64_t>(i));
    const float scale = params[kBrightness][i] / params[kWidth][i];
    grads[kCentre][2 * i] = scale * sums[0];
    grads[kCentre][2 * i + 1] = scale * sums[1];
    grads[kWidth][i] = scale * sums[2];
    grads[kBrightness][i] = sums[3];
  }
  return visible;
}

// Drops the dark Gaussians, and splits those whose centres are pulled hardest.
void clone_and_prune(optstep::Optimizer &opt, Tensors &params) {
  std::vector<float> pull(params[kCentre].size());
  opt.read_state(kCentre, "exp_avg_sq", pull);
  std::vector<std::int64_t> sources(params[kWidth].size());
  std::iota(sources.begin(), sources.end(), 0);
  std::erase_if(sources, [&](std::int64_t i) { return params[kBrightness][i] < 0.005F; });
  std::ranges::stable_sort(sources, {},
                           [&](std::int64_t i) { return -pull[2 * i] - pull[2 * i + 1]; });
  const std::size_t kept = sources.size();
  for (std::size_t i = 0; i < std::min(kept / 4, kMostGaussians - kept); ++i)
    sources.push_back(sources[i]);

  for (std::size_t t = 0; t < kTensors; ++t) {
    std::vector<float> rows;
    for (const std::int64_t source : sources) {
      rows.insert(rows.end(), params[t].begin() + source * kColumns[t],
                  params[t].begin() + (source + 1) * kColumns[t]);
    }
    params[t] = std::move(rows);
    opt.remap_rows(t, sources);
  }
  for (std::size_t clone = kept; clone < sources.size(); ++clone) {
    const std::size_t original = clone - kept;
    params[kBrightness][clone] = params[kBrightness][original] /= 2;
    params[kCentre][2 * clone + clone % 2] += params[kWidth][clone] / 2;
  }
}

std::vector<optstep::Buffers> params_of(Tensors &params) {
  return {optstep::params_only(params[kCentre]), optstep::params_only(params[kWidth]),
          optstep::params_only(params[kBrightness])};
}

optstep::Optimizer start(Tensors &params) {
  constexpr int kSpacing = 8;
  for (int y = kSpacing / 2; y < kSide; y += kSpacing) {
    for (int x = kSpacing / 2; x < kSide; x += kSpacing) {
      params[kCentre].insert(params[kCentre].end(), {static_cast<float>(x), static_cast<float>(y)});
      params[kWidth].push_back(3);
      params[kBrightness].push_back(0.3F);
    }
  }
  optstep::Builder builder;
  const auto add = [&](const char *name, TensorIndex t, double lr, double least, double most) {
    builder.add_group(name, "adam", {{"lr", lr}, {"param_min", least}, {"param_max", most}});
    builder.add_tensor({.name = name,
                        .shape = {params[kWidth].size(), kColumns[t]},
                        .max_sparse_rows = kMostGaussians});
  };
  add("centre", kCentre, 0.1, 0, kSide - 1);
  add("width", kWidth, 0.04, 0.5, 12);
  add("brightness", kBrightness, 0.01, 0, 1);
  return builder.build();
}

// Only the checkpoint knows how many Gaussians there are by now.
optstep::Optimizer resume(const std::filesystem::path &checkpoint, Tensors &params) {
  optstep::Builder builder;
  const std::vector<optstep::Tensor> saved = builder.read_file(checkpoint).tensors();
  for (std::size_t t = 0; t < kTensors; ++t)
    params[t].resize(saved.at(t).shape.at(0) * kColumns[t]);
  optstep::Optimizer opt = builder.build();
  opt.load_file(checkpoint, params_of(params));
  return opt;
}

void train(optstep::Optimizer &opt, Tensors &params, int steps) {
  Tensors grads;
  for (; steps > 0; --steps) {
    const auto step = static_cast<unsigned>(opt.get("step"));
    if (step != 0 && step % kStepsBetweenClones == 0) clone_and_prune(opt, params);
    // Patches are pushed inside the picture, so that its edges are seen as often as the rest.
    std::mt19937 random(step);
    const auto place = [&] {
      return std::clamp(static_cast<int>(random() % kSide) - kPatch / 2, 0, kSide - kPatch);
    };
    for (std::size_t t = 0; t < kTensors; ++t) grads[t].resize(params[t].size());
    const std::vector<std::int64_t> visible = backward(params, {place(), place(), kPatch}, grads);

    std::vector<optstep::Buffers> entries;
    entries.reserve(kTensors);
    for (std::size_t t = 0; t < kTensors; ++t)
      entries.push_back(optstep::buffers(params[t], grads[t], visible, OPT_GRADS_FULL_SIZE));
    opt.step_tensors(entries);
  }
}

void report(const optstep::Optimizer &opt, const Tensors &params) {
  const std::vector<float> misses = misses_in(params, {0, 0, kSide});
  const double error =
      std::inner_product(misses.begin(), misses.end(), misses.begin(), 0.0) / misses.size();
  std::printf("step %.0f: %zu Gaussians, %.1f dB\n", opt.get("step"), params[kWidth].size(),
              -10 * std::log10(error));
}

void write_picture(const char *path, const Tensors &params) {
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(path, std::ios::binary);
  file << "P5 " << kSide << ' ' << kSide << " 255\n";
  for (const float pixel : render(params, {0, 0, kSide}))
    file.put(static_cast<char>(std::lround(255 * std::min(pixel, 1.0F))));
  file.close();
}

}  // namespace

int main(int argc, char **argv) try {
  Tensors params;
  optstep::Optimizer opt =
      argc > 2 && std::filesystem::exists(argv[2]) ? resume(argv[2], params) : start(params);
  report(opt, params);
  train(opt, params, argc > 1 ? std::stoi(argv[1]) : 2000);
  report(opt, params);
  if (argc > 2) opt.save_file(argv[2], params_of(params));
  if (argc > 3) write_picture(argv[3], params);
  return 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "gaussians: %s\nUsage: gaussians [STEPS [CHECKPOINT [PICTURE.pgm]]]\n",
               error.what());
  return 1;
}
