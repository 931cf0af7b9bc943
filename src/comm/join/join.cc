#include "comm/join/join.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/version.h"
#include "comm/join/job_layout.h"
#include "comm/join/links.h"
#include "comm/join/reply.h"
#include "comm/transport/gloo/gloo_communicator.h"
#include "comm/transport/mpi/mpi_communicator.h"
#include "comm/transport/pack.h"
#include "world/wording.h"

namespace doppio {
namespace {

// Bounds the time for connecting to peers. All ranks listen by then, so it is only the network's.
constexpr std::chrono::milliseconds kLongestLinking{20'000};

using Texts = std::vector<std::string>;

// Rank 0's answer to a RankInfo.
struct Assignment {
  Placement placement;
  Interface address;
  std::string secret;  // Tells this start of the job from all others.

  auto fields() { return std::tie(placement, address, secret); }
};

// What has come of a rank's connecting.
struct Outcome {
  std::string failed_call;
  std::string missed_call;
  bool shares_memory = false;

  auto fields() { return std::tie(failed_call, missed_call, shares_memory); }
};

RankInfo DescribeRank(const World& world, const JoinOptions& options, std::string routed_ip) {
  RankInfo info{.version = std::string(Version()), .host = world.host};
  info.network = NetworkIdentity();
  info.interfaces = ListInterfaces();
  info.routed_ip = std::move(routed_ip);
  info.wanted_interface = options.interface;
  info.switches = world.switches;
  return info;
}

std::vector<Link> LinksOf(int rank, const Placement& placement) {
  std::vector<Link> links;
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

  Texts Assign(const Texts& texts) {
    std::vector<RankInfo> infos;
    for (const std::string& text : texts) {
      const auto version = Unpack<std::string>(text);
      if (version != Version()) {
        throw Error("",
                    fmt::format("rank {} runs version {}, but rank 0 runs version {}", infos.size(),
                                version, Version()),
                    "install the same version on all hosts");
      }
      infos.push_back(Unpack<RankInfo>(text));
    }
    layout_ = PlanLayout(infos, options_);
    const std::string secret = Pack(MakeNonce());
    return ForEachRank([&](int rank) {
      return Pack(Assignment{layout_.placements[rank], layout_.addresses[rank], secret});
    });
  }

  Texts Introduce(const Texts& listings) const {
    return ForEachRank([&](int rank) {
      PeerDirectory directory;
      for (const Link& link : LinksOf(rank, layout_.placements[rank])) directory[link.first] = {};
      directory[rank] = {};
      directory[layout_.placements[rank].leader] = {};
      for (auto& [peer, listing] : directory) listing = Unpack<PeerInfo>(listings[peer]);
      return Pack(directory);
    });
  }

  // Tells each rank whether its host shares memory.
  Texts Confirm(const Texts& texts) {
    std::vector<Outcome> outcomes(texts.size());
    std::ranges::transform(texts, outcomes.begin(), Unpack<Outcome>);
    for (const auto failure : {&Outcome::failed_call, &Outcome::missed_call}) {
      for (const Outcome& outcome : outcomes) {
        if ((outcome.*failure).empty()) continue;
        throw Error("", outcome.*failure,
                    "check the network and the firewalls between them, or name another network "
                    "with --interface");
      }
    }
    std::vector<bool> shares(texts.size(), true);  // By leader.
    std::vector<int> without;
    for (int rank = 0; rank < std::ssize(texts); ++rank) {
      if (!outcomes[rank].shares_memory) shares[layout_.placements[rank].leader] = false;
    }
    Texts replies = ForEachRank([&](int rank) {
      const Placement& placement = layout_.placements[rank];
      if (!shares[placement.leader] && placement.host.size > 1) without.push_back(rank);
      return Pack<bool>(shares[placement.leader]);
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

Membership StandAlone(const World& world, const JoinOptions& options) {
  JobLayout layout = PlanLayout({DescribeRank(world, options, "")}, options);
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
  RankInfo info = DescribeRank(world, options, "");
  Meet(world, cores, options, info, membership);
  Rendezvous& rendezvous = *membership.rendezvous;
  connections.notify_launcher = [&rendezvous] { rendezvous.Close(); };
  Planner planner(options);
  const auto negotiate = [&](const std::string& text, auto decide) {
    return Negotiate(rendezvous, world, text, std::bind_front(decide, &planner));
  };

  info.routed_ip = rendezvous.routed_ip();
  const auto [placement, address, secret] =
      Unpack<Assignment>(negotiate(Pack(info), &Planner::Assign));

  const std::string key = secret + rendezvous.key();
  Listener listener = ListenAt(address, key, world);
  PeerInfo listing{.host = world.host, .endpoint = {address.ip, listener.port()}};
  if (placement.host.size > 1 && placement.host.index == 0)
    connections.shared = SharedFile::Create();
  if (connections.shared) listing.shared = connections.shared->handle();
  const auto directory = Unpack<PeerDirectory>(negotiate(Pack(listing), &Planner::Introduce));

  // The links are made under MPI too, which would hang on a pair of ranks that cannot reach each
  // other. Half the time is left for the ranks that wait for the outcome.
  Links links = MakeLinks(world, LinksOf(world.rank, placement), directory, listener, key,
                          std::min(options.connect_timeout / 2, kLongestLinking));
  if (placement.host.index > 0)
    connections.shared = SharedFile::Open(directory.at(placement.leader).shared);
  const Outcome outcome{links.failed_call, links.missed_call, connections.shared != nullptr};
  if (!Unpack<bool>(negotiate(Pack(outcome), &Planner::Confirm))) connections.shared.reset();
  rendezvous.OnFormed(address.ip);

  std::map<int, Socket> data;
  for (auto& [link, socket] : links.sockets) {
    const auto [peer, purpose] = link;
    if (purpose == Purpose::kData) {
      data[peer] = std::move(socket);
    } else {
      connections.neighbours.push_back({peer, directory.at(peer).host, std::move(socket)});
    }
  }
  membership.transport = {connections.communicator ? MpiName() : "Gloo", address.name, address.ip};
  if (!connections.communicator) {
    connections.communicator = ConnectOverGloo(world.rank, world.size, std::move(data));
  }
  membership.placement = placement;
  membership.description = planner.layout().description;
  membership.fault = planner.layout().fault;
  return membership;
}

}  // namespace doppio
