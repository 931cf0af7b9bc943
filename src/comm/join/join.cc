#include "comm/join/join.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/version.h"
#include "comm/join/job_layout.h"
#include "comm/join/links.h"
#include "comm/join/messages.h"
#include "comm/join/reply.h"
#include "comm/transport/mpi/mpi_communicator.h"
#include "comm/transport/zeromq/zeromq_communicator.h"
#include "world/job_key.h"
#include "world/wording.h"

namespace doppio {
namespace {

// Bounds the time for connecting to peers. All ranks listen by then, so it is only the network's.
constexpr std::chrono::milliseconds kLongestLinking{20'000};

using Texts = std::vector<std::string>;

RankInfo DescribeRank(const World& world, const JoinOptions& options) {
  RankInfo info{.version = std::string(Version()), .host = world.host};
  info.network = NetworkIdentity();
  info.interfaces = ListInterfaces();
  info.wanted_interface = options.interface;
  info.switches = world.switches;
  return info;
}

std::vector<LinkId> LinksOf(int rank, const Placement& placement) {
  std::vector<LinkId> links;
  links.reserve(placement.peers.size());
  for (const int peer : placement.peers) links.emplace_back(peer, Purpose::kData);
  for (const int peer : NeighboursInTree(rank, placement.all.size)) {
    links.emplace_back(peer, Purpose::kHeartbeat);
  }
  return links;
}

// Rank 0's side of the three exchanges that form a job.
class Planner {
 public:
  explicit Planner(const JoinOptions& options) : options_(options) {}

  JobLayout& layout() { return layout_; }

  // Answers each RankInfo with an Assignment.
  Texts Assign(const Texts& texts) {
    std::vector<RankInfo> infos;
    for (const std::string& text : texts) {
      const RankInfo& info = infos.emplace_back(FromMessage(ParseControl<control::RankInfo>(text)));
      if (info.version == Version()) continue;
      throw Error("",
                  fmt::format("rank {} runs version {}, but rank 0 runs version {}",
                              infos.size() - 1, info.version, Version()),
                  "install the same version on all hosts");
    }
    layout_ = PlanLayout(infos, options_);
    control::Assignment assignment;
    assignment.set_secret(DrawKey());
    return ForEachRank([&](int rank) {
      *assignment.mutable_placement() = ToMessage(layout_.placements[rank]);
      *assignment.mutable_address() = ToMessage(layout_.addresses[rank]);
      return assignment.SerializeAsString();
    });
  }

  // Answers each PeerInfo with a PeerDirectory.
  Texts Introduce(const Texts& texts) const {
    return ForEachRank([&](int rank) {
      const Placement& placement = layout_.placements[rank];
      control::PeerDirectory directory;
      const auto list = [&](int peer) {
        control::PeerInfo& info = *directory.add_peer();
        ParseControl(texts[peer], info);
        info.set_rank(peer);
      };
      for (const auto& [peer, purpose] : LinksOf(rank, placement)) list(peer);
      list(rank);
      list(placement.leader);
      return directory.SerializeAsString();
    });
  }

  // Throws Error if any LinkOutcome has a failure. Else it tells each rank whether its host shares
  // memory.
  Texts Confirm(const Texts& texts) {
    using Outcome = control::LinkOutcome;
    std::vector<Outcome> outcomes(texts.size());
    std::ranges::transform(texts, outcomes.begin(), ParseControl<Outcome>);
    // A failure of one kind can cause those of the kinds after it.
    for (const auto failure :
         {&Outcome::failed_call, &Outcome::missed_call, &Outcome::failed_transport}) {
      for (const Outcome& outcome : outcomes) {
        if ((outcome.*failure)().empty()) continue;
        throw Error("", (outcome.*failure)(),
                    "check the network and the firewalls between them, or name another network "
                    "with --interface");
      }
    }
    std::vector<bool> shares(texts.size(), true);  // By leader.
    std::vector<int> without;
    for (int rank = 0; rank < std::ssize(texts); ++rank) {
      if (!outcomes[rank].shares_memory()) shares[layout_.placements[rank].leader] = false;
    }
    Texts replies = ForEachRank([&](int rank) {
      const Placement& placement = layout_.placements[rank];
      if (!shares[placement.leader] && placement.host.size > 1) without.push_back(rank);
      Outcome of_host;
      of_host.set_shares_memory(shares[placement.leader]);
      return of_host.SerializeAsString();
    });
    if (!without.empty()) {
      layout_.description.push_back(
          fmt::format("No shared memory for {}: they send messages within their host instead",
                      ListRanks(without)));
    }
    return replies;
  }

 private:
  Texts ForEachRank(const std::function<std::string(int)>& reply) const {
    Texts replies(layout_.placements.size());
    for (int rank = 0; rank < std::ssize(replies); ++rank) replies[rank] = reply(rank);
    return replies;
  }

  const JoinOptions& options_;
  JobLayout layout_;
};

// Opens the rendezvous that suits the launcher. Under MPI, it makes the communicator too.
void Meet(const World& world, const CoreShare& cores, const JoinOptions& options,
          const RankInfo& info, Membership& into) {
  const auto wanted = std::ranges::find(info.interfaces, info.wanted_interface, &Interface::name);
  const bool exists = wanted != info.interfaces.end();
  const RendezvousOptions settings{world, options.connect_timeout, exists ? wanted->ip : ""};
  if (NeedsMpi(world.launcher)) {
    into.connections.communicator = ConnectOverMpi(world, exists ? wanted->name : "");
    into.connections.communicator->wait_policy().set_oversubscribed(cores.oversubscribed);
    into.rendezvous = MeetByMessages(settings, into.connections.communicator);
  } else if (world.pmi_descriptor >= 0) {
    into.rendezvous = MeetOverPmi(settings);
  } else {
    into.rendezvous = MeetAtRankZero(settings);
  }
}

std::string Negotiate(Rendezvous& rendezvous, const World& world, const std::string& text,
                      const Team::Decider& decide) {
  Texts replies;
  if (world.rank == 0) {
    replies = MakeReplies(world.size, [&] { return decide(rendezvous.Gather(text)); });
  } else {
    rendezvous.Gather(text);
  }
  return OpenReply(rendezvous.Scatter(replies));
}

Listener ListenAt(const Interface& address, const std::string& key, const World& world) {
  try {
    return {{address.ip, 0}, key};
  } catch (const SocketError& error) {
    throw Error("",
                fmt::format("rank {} on {} cannot listen at {} of {}: {}", world.rank, world.host,
                            address.ip, address.name, error.what()),
                "bring that interface up, or name another with --interface");
  }
}

control::PeerInfo DescribePeer(const World& world, const Endpoint& endpoint,
                               const SharedFile* shared) {
  control::PeerInfo info;
  info.set_host(world.host);
  info.mutable_endpoint()->set_ip(endpoint.ip);
  info.mutable_endpoint()->set_port(endpoint.port);
  if (shared != nullptr) {
    info.set_shared_path(shared->handle().path);
    info.set_shared_name(shared->handle().name);
  }
  return info;
}

// Completes `connections` with the heartbeats' links and, unless MPI has given one, a communicator.
// The links for data are made under MPI too, which would hang on a pair of ranks that cannot reach
// each other.
control::LinkOutcome ConnectPeers(const World& world, const Placement& placement,
                                  const control::PeerDirectory& directory, Listener& listener,
                                  const std::string& key, std::chrono::milliseconds limit,
                                  Connections& connections) {
  const Deadline deadline = After(limit);
  Links links = MakeLinks(world, LinksOf(world.rank, placement), directory, listener, key, limit);
  control::LinkOutcome outcome;
  outcome.set_failed_call(links.failed_call);
  outcome.set_missed_call(links.missed_call);
  std::map<int, Socket> data_links;
  for (auto& [link, socket] : links.sockets) {
    const auto [peer, purpose] = link;
    if (purpose == Purpose::kData) {
      data_links[peer] = std::move(socket);
    } else {
      connections.neighbours.push_back({peer, PeerOf(directory, peer).host(), std::move(socket)});
    }
  }
  if (connections.communicator) return outcome;
  try {
    const std::string& ip = PeerOf(directory, world.rank).endpoint().ip();
    connections.communicator = ConnectOverZeroMq(world.rank, world.size, ip, data_links, deadline);
  } catch (const SocketError& error) {
    outcome.set_failed_transport(fmt::format("{} cannot connect to its peers over ZeroMQ: {}",
                                             NameOfRank(world.rank, world.host), error.what()));
  }
  return outcome;
}

Membership StandAlone(const World& world, const JoinOptions& options) {
  JobLayout layout = PlanLayout({DescribeRank(world, options)}, options);
  if (layout.fault) std::rethrow_exception(layout.fault);
  Membership membership{.transport = {.library = "none"}};
  layout.description.erase(layout.description.begin());  // Its host has no address in the job.
  membership.description = layout.description;
  return membership;
}

}  // namespace

Membership Join(const World& world, const CoreShare& cores, const JoinOptions& options) {
  if (world.size == 1) return StandAlone(world, options);
  RaiseDescriptorLimit();
  Membership membership;
  Connections& connections = membership.connections;
  RankInfo info = DescribeRank(world, options);
  Meet(world, cores, options, info, membership);
  Rendezvous& rendezvous = *membership.rendezvous;
  connections.notify_launcher = [&rendezvous] { rendezvous.Close(); };
  Planner planner(options);
  const auto negotiate = [&](const google::protobuf::MessageLite& message, auto decide) {
    return Negotiate(rendezvous, world, message.SerializeAsString(),
                     std::bind_front(decide, &planner));
  };

  info.routed_ip = rendezvous.routed_ip();
  const auto assignment =
      ParseControl<control::Assignment>(negotiate(ToMessage(info), &Planner::Assign));
  const Placement placement = FromMessage(assignment.placement());
  const Interface address = FromMessage(assignment.address());
  membership.transport = {connections.communicator ? MpiName() : ZeroMqName(), address.name,
                          address.ip};

  const std::string key = assignment.secret() + rendezvous.key();
  Listener listener = ListenAt(address, key, world);
  const bool leads_others = placement.host.size > 1 && placement.host.index == 0;
  if (leads_others) connections.shared = SharedFile::Create();
  const auto directory = ParseControl<control::PeerDirectory>(
      negotiate(DescribePeer(world, {address.ip, listener.port()}, connections.shared.get()),
                &Planner::Introduce));

  // Half the time is left for the ranks that wait for the outcome.
  const auto limit = std::min(options.connect_timeout / 2, kLongestLinking);
  control::LinkOutcome outcome =
      ConnectPeers(world, placement, directory, listener, key, limit, connections);
  if (placement.host.index > 0) {
    const control::PeerInfo& leader = PeerOf(directory, placement.leader);
    connections.shared = SharedFile::Open({leader.shared_path(), leader.shared_name()});
  }
  outcome.set_shares_memory(connections.shared != nullptr);
  if (!ParseControl<control::LinkOutcome>(negotiate(outcome, &Planner::Confirm)).shares_memory()) {
    connections.shared.reset();
  }
  rendezvous.OnFormed(address.ip);

  membership.placement = placement;
  membership.description = planner.layout().description;
  membership.fault = planner.layout().fault;
  return membership;
}

}  // namespace doppio
