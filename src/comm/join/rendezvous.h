#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "comm/transport/communicator.h"
#include "world/world.h"

namespace doppio {

// How ranks talk to rank 0 before they are connected to each other. All ranks call Gather and
// Scatter in turns. Each call waits for the connect timeout at most, and throws Error.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  // Returns the texts of all ranks on rank 0, and nothing on the others.
  virtual std::vector<std::string> Gather(const std::string& text) = 0;
  // Returns this rank's element of rank 0's `texts`. It must follow even a Gather that threw on
  // rank 0, so that the ranks which came learn why they wait in vain.
  virtual std::string Scatter(const std::vector<std::string>& texts) = 0;

  // The key that the ranks have proved to each other. It is empty if only they can reach the
  // launcher's channel.
  virtual std::string key() const { return ""; }
  // This host's address on the way to the master. Empty if unknown.
  virtual std::string routed_ip() const { return ""; }
  // Called once the job has formed, in which this rank has the address `ip`.
  virtual void OnFormed(const std::string& /*ip*/) {}
  // Tells the launcher that this rank ends as agreed with the others, so that it kills none.
  virtual void Close() {}
};

struct RendezvousOptions {
  World world;
  std::chrono::milliseconds timeout{};
  std::string wanted_ip;  // The address of the interface that the user has named, if any.

  // How long another rank waits for rank 0, which may be waiting for the rest.
  std::chrono::milliseconds reply_timeout() const { return timeout + std::chrono::seconds(2); }
};

// Meets over a `communicator` that MPI has connected already.
std::unique_ptr<Rendezvous> MeetByMessages(const RendezvousOptions& options,
                                           std::shared_ptr<Communicator> communicator);
// Meets through the key-value store of a launcher that speaks PMI-1.
std::unique_ptr<Rendezvous> MeetOverPmi(const RendezvousOptions& options);
// Meets at a port that rank 0 serves. That is the master's port, which it holds until the job ends,
// or under torchrun one that it announces in the store.
std::unique_ptr<Rendezvous> MeetAtRankZero(const RendezvousOptions& options);

}  // namespace doppio
