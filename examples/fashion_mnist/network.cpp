#include "network.hpp"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace fashion {
namespace {

// Of the training set's pixels.
constexpr float kPixelMean = 72.9F;
constexpr float kPixelDeviation = 90.0F;

struct Operand {
  const float *data;
  CBLAS_TRANSPOSE transpose = CblasNoTrans;
};

// out = a b, where a is m x k and b is k x n after any transposition.
void multiply(std::size_t m, std::size_t n, std::size_t k, Operand a, Operand b, float *out) {
  cblas_sgemm(CblasRowMajor, a.transpose, b.transpose, m, n, k, 1, a.data,
              a.transpose == CblasTrans ? m : k, b.data, b.transpose == CblasTrans ? k : n, 0, out,
              n);
}

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// The two losses of one example. Each writes its gradient by the logits to `delta`.

float cross_entropy(std::span<const float> logits, std::size_t label, std::span<float> delta) {
  const float largest = std::ranges::max(logits);
  float sum = 0;
  for (std::size_t i = 0; i < kClasses; ++i) {
    delta[i] = std::exp(logits[i] - largest);
    sum += delta[i];
  }
  for (float &share : delta) share /= sum;
  delta[label] -= 1;
  return std::log(sum) + largest - logits[label];
}

float squared_error(std::span<const float> logits, std::size_t label, std::span<float> delta) {
  float loss = 0;
  for (std::size_t i = 0; i < kClasses; ++i) {
    const float output = sigmoid(logits[i]);
    const float miss = output - (i == label ? 1.0F : 0.0F);
    delta[i] = miss * output * (1 - output);
    loss += miss * miss / 2;
  }
  return loss;
}

std::span<float> class_row(std::span<float> matrix, std::size_t row) {
  return matrix.subspan(row * kClasses, kClasses);
}

}  // namespace

Network::Network(Architecture architecture) : sigmoid_(architecture == Architecture::kTextbook) {
  using Widths = std::vector<std::size_t>;
  std::size_t inputs = kPixels;
  for (const std::size_t outputs : sigmoid_ ? Widths{100, kClasses} : Widths{256, 128, kClasses}) {
    layers_.push_back({inputs, outputs, size_, size_ + outputs * inputs});
    size_ += outputs * inputs + outputs;
    inputs = outputs;
  }
  values_.resize(layers_.size() + 1);
  deltas_.resize(layers_.size());
}

std::vector<TensorShape> Network::tensors() const {
  std::vector<TensorShape> shapes;
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const std::string prefix = "layer" + std::to_string(i + 1);
    shapes.push_back({prefix + ".weight", {layers_[i].outputs, layers_[i].inputs}});
    shapes.push_back({prefix + ".bias", {layers_[i].outputs}});
  }
  return shapes;
}

std::vector<float> Network::initial_params(std::uint32_t seed) const {
  std::vector<float> params(size_);
  std::mt19937 random(seed);
  for (const Layer &layer : layers_) {
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(layer.inputs)));
    for (std::size_t i = layer.weights; i < layer.biases; ++i) params[i] = normal(random);
  }
  return params;
}

double Network::gradient(std::span<const float> params, const Dataset &data,
                         std::span<const std::size_t> batch, std::span<float> grads,
                         float loss_scale) {
  forward(params, data, batch);
  std::vector<float> &delta = deltas_.back();
  delta.resize(values_.back().size());
  const auto loss_of = sigmoid_ ? squared_error : cross_entropy;
  double loss = 0;
  for (std::size_t row = 0; row < batch.size(); ++row) {
    loss += loss_of(class_row(values_.back(), row), data.labels[batch[row]], class_row(delta, row));
  }
  for (float &value : delta) value *= loss_scale / batch.size();
  backward(params, batch.size(), grads);
  return loss / batch.size();
}

double Network::accuracy(std::span<const float> params, const Dataset &data) {
  constexpr std::size_t kRows = 256;
  std::size_t correct = 0;
  for (std::size_t first = 0; first < data.size(); first += kRows) {
    std::vector<std::size_t> batch(std::min(kRows, data.size() - first));
    std::iota(batch.begin(), batch.end(), first);
    forward(params, data, batch);
    for (std::size_t row = 0; row < batch.size(); ++row) {
      const std::span<const float> logits = class_row(values_.back(), row);
      if (std::ranges::max_element(logits) - logits.begin() == data.labels[batch[row]]) ++correct;
    }
  }
  return static_cast<double>(correct) / data.size();
}

void Network::forward(std::span<const float> params, const Dataset &data,
                      std::span<const std::size_t> batch) {
  const std::size_t rows = batch.size();
  values_[0].resize(rows * kPixels);
  for (std::size_t row = 0; row < rows; ++row) {
    const std::uint8_t *picture = &data.pixels[batch[row] * kPixels];
    std::transform(picture, picture + kPixels, &values_[0][row * kPixels],
                   [](float pixel) { return (pixel - kPixelMean) * (1 / kPixelDeviation); });
  }

  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer &layer = layers_[i];
    std::vector<float> &out = values_[i + 1];
    out.resize(rows * layer.outputs);
    multiply(rows, layer.outputs, layer.inputs, {values_[i].data()},
             {&params[layer.weights], CblasTrans}, out.data());
    for (std::size_t row = 0; row < rows; ++row) {
      cblas_saxpy(layer.outputs, 1, &params[layer.biases], 1, &out[row * layer.outputs], 1);
    }
    if (i + 1 == layers_.size()) break;
    for (float &x : out) x = sigmoid_ ? sigmoid(x) : std::max(x, 0.0F);
  }
}

void Network::backward(std::span<const float> params, std::size_t rows, std::span<float> grads) {
  for (std::size_t i = layers_.size(); i-- > 0;) {
    const Layer &layer = layers_[i];
    const std::vector<float> &in = values_[i];
    const std::vector<float> &delta = deltas_[i];
    multiply(layer.outputs, layer.inputs, rows, {delta.data(), CblasTrans}, {in.data()},
             &grads[layer.weights]);
    std::fill_n(&grads[layer.biases], layer.outputs, 0.0F);
    for (std::size_t row = 0; row < rows; ++row) {
      cblas_saxpy(layer.outputs, 1, &delta[row * layer.outputs], 1, &grads[layer.biases], 1);
    }
    if (i == 0) break;

    std::vector<float> &below = deltas_[i - 1];
    below.resize(in.size());
    multiply(rows, layer.inputs, layer.outputs, {delta.data()}, {&params[layer.weights]},
             below.data());
    for (std::size_t j = 0; j < in.size(); ++j) {
      below[j] *= sigmoid_ ? in[j] * (1 - in[j]) : static_cast<float>(in[j] > 0);
    }
  }
}

}  // namespace fashion
