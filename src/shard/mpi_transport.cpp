#include "shard/mpi_transport.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <stdexcept>
#include <string>

#include "platform/affinity.hpp"

namespace optstep {
namespace {

bool is_running() {
  int is_initialized = 0;
  int is_finalized = 0;
  MPI_Initialized(&is_initialized);
  MPI_Finalized(&is_finalized);
  return is_initialized != 0 && is_finalized == 0;
}

int counted(std::size_t bytes) {
  if (bytes > INT_MAX) throw std::length_error("a message is too long for MPI");
  return static_cast<int>(bytes);
}

struct OwnedComm {
  OwnedComm() = default;
  OwnedComm(const OwnedComm &) = delete;
  OwnedComm &operator=(const OwnedComm &) = delete;
  ~OwnedComm() {
    if (comm != MPI_COMM_NULL && is_running()) MPI_Comm_free(&comm);
  }

  MPI_Comm comm = MPI_COMM_NULL;
};

class Communicator final : public Ranks {
 public:
  explicit Communicator(MPI_Comm comm) {
    for (auto &slot : requests_) slot.fill(MPI_REQUEST_NULL);
    call(MPI_Comm_dup, comm, &own_.comm);
    call(MPI_Comm_size, own_.comm, &size_);
    call(MPI_Comm_rank, own_.comm, &rank_);
    cpus_ = share_cpus();
  }

  [[nodiscard]] std::size_t size() const override { return size_; }
  [[nodiscard]] std::size_t rank() const override { return rank_; }
  [[nodiscard]] int cpus() const override { return cpus_; }

  // Every collective call of ours begins with this.
  void all_gather(const void *own, void *all, std::size_t bytes) override {
    if (!is_running()) throw std::runtime_error("MPI has been finalized");
    call(MPI_Allgather, own, counted(bytes), MPI_BYTE, all, counted(bytes), MPI_BYTE, own_.comm);
  }

  void broadcast(void *data, std::size_t bytes, std::size_t root) override {
    call(MPI_Bcast, data, counted(bytes), MPI_BYTE, root, own_.comm);
  }

  void send(std::size_t slot, std::span<const std::byte> message, std::size_t to) override {
    if (message.empty()) return;
    call(MPI_Isend, message.data(), counted(message.size()), MPI_BYTE, to, 0, own_.comm,
         &requests_.at(slot).front());
  }

  void receive(std::size_t slot, std::span<std::byte> message, std::size_t from) override {
    if (message.empty()) return;
    call(MPI_Irecv, message.data(), counted(message.size()), MPI_BYTE, from, 0, own_.comm,
         &requests_.at(slot).back());
  }

  void wait(std::size_t slot) override {
    call(MPI_Waitall, 2, requests_.at(slot).data(), MPI_STATUSES_IGNORE);
  }

 private:
  // After one failure the ranks are out of step, so nothing more is tried.
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) {
    if (failure_ == MPI_SUCCESS) failure_ = function(arguments...);
    if (failure_ == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(failure_, text.data(), &length);
    throw std::runtime_error(std::string("MPI failed: ") + text.data());
  }

  // Each CPU is split evenly among the ranks of this machine that may run on it.
  int share_cpus() {
    const CpuSet allowed = allowed_cpus();
    std::array<int, kMaxCpus> users{};
    for (std::size_t cpu = 0; cpu < kMaxCpus; ++cpu) users.at(cpu) = allowed[cpu] ? 1 : 0;
    OwnedComm machine;
    call(MPI_Comm_split_type, own_.comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine.comm);
    call(MPI_Allreduce, MPI_IN_PLACE, users.data(), kMaxCpus, MPI_INT, MPI_SUM, machine.comm);
    double part = 1e-6;  // so that thirds add up to a whole
    for (std::size_t cpu = 0; cpu < kMaxCpus; ++cpu) part += allowed[cpu] ? 1.0 / users.at(cpu) : 0;
    return std::max(1, static_cast<int>(part));
  }

  OwnedComm own_;
  int size_ = 0;
  int rank_ = 0;
  int cpus_ = 1;
  int failure_ = MPI_SUCCESS;
  std::array<std::array<MPI_Request, 2>, kSlots> requests_{};
};

}  // namespace

std::unique_ptr<Ranks> connect(MPI_Comm comm) {
  if (!is_running()) throw std::invalid_argument("MPI is not running; call MPI_Init first");
  if (comm == MPI_COMM_NULL) throw std::invalid_argument("comm is MPI_COMM_NULL");
  int is_inter = 0;
  MPI_Comm_test_inter(comm, &is_inter);
  if (is_inter != 0) throw std::invalid_argument("comm is an intercommunicator");
  return std::make_unique<Communicator>(comm);
}

}  // namespace optstep
