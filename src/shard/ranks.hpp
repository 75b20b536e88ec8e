// All that sharding needs of a network. The companion library supplies it, so this one has no MPI.
#pragma once

#include <cstddef>
#include <span>

namespace optstep {

// A failure of the network is a std::runtime_error, and so is every later call.
class Ranks {
 public:
  // Transfers that may be under way at once.
  static constexpr std::size_t kSlots = 4;

  virtual ~Ranks() = default;

  [[nodiscard]] virtual std::size_t size() const = 0;
  [[nodiscard]] virtual std::size_t rank() const = 0;
  // This rank's part of the CPUs that it may run on; at least 1.
  [[nodiscard]] virtual int cpus() const = 0;

  // `all` receives `bytes` from each rank, in their order.
  virtual void all_gather(const void *own, void *all, std::size_t bytes) = 0;
  virtual void broadcast(void *data, std::size_t bytes, std::size_t root) = 0;

  // A slot holds a send and a receive until it is waited for. Messages arrive in order.
  virtual void send(std::size_t slot, std::span<const std::byte> message, std::size_t to) = 0;
  virtual void receive(std::size_t slot, std::span<std::byte> message, std::size_t from) = 0;
  virtual void wait(std::size_t slot) = 0;
};

}  // namespace optstep
