// A fully connected network with its backward pass. The caller holds the parameters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "dataset.hpp"

namespace fashion {

enum class Architecture {
  kMlp,       // 784-256-128-10, ReLU, softmax under cross-entropy
  kTextbook,  // 784-100-10, sigmoids throughout, under squared error
};

struct TensorShape {
  std::string name;
  std::vector<std::size_t> extents;  // outputs x inputs for weights, outputs for biases
};

// Parameters and gradients are flat arrays of size() floats that hold tensors() back to back.
class Network {
 public:
  explicit Network(Architecture architecture);

  std::size_t size() const { return size_; }
  std::vector<TensorShape> tensors() const;
  std::vector<float> initial_params(std::uint32_t seed) const;

  // Returns the mean loss over the examples in `batch`, which is not empty, and writes the
  // gradient of `loss_scale` times that.
  double gradient(std::span<const float> params, const Dataset &data,
                  std::span<const std::size_t> batch, std::span<float> grads, float loss_scale = 1);

  // The share of `data` that is classed correctly.
  double accuracy(std::span<const float> params, const Dataset &data);

 private:
  struct Layer {
    std::size_t inputs;
    std::size_t outputs;
    std::size_t weights;  // offsets into the parameters
    std::size_t biases;
  };

  void forward(std::span<const float> params, const Dataset &data,
               std::span<const std::size_t> batch);
  void backward(std::span<const float> params, std::size_t rows, std::span<float> grads);

  bool sigmoid_;
  std::size_t size_ = 0;
  std::vector<Layer> layers_;
  // With a row for each example: the input of each layer and then the logits, and the gradient
  // of the loss by each layer's output before its activation.
  std::vector<std::vector<float>> values_;
  std::vector<std::vector<float>> deltas_;
};

}  // namespace fashion
