#include "comm/join/join.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/version.h"
#include "comm/gloo/gloo_communicator.h"
#include "comm/join/layout.h"
#include "comm/join/links.h"
#include "comm/join/wording.h"
#include "comm/mpi/mpi_communicator.h"
#include "comm/pack.h"
#include "comm/reply.h"

namespace doppio {
namespace {

// All ranks listen by then, so this is only the network's time.
constexpr std::chrono::milliseconds kLongestLinking{20'000};

using Texts = std::vector<std::string>;

// Rank 0's answer to a Card.
struct Assignment {
  Place place;
  Interface address;
  std::string secret;  // Tells this start of the job from all others.

  auto fields() { return std::tie(place, address, secret); }
};

// What has come of a rank's connecting.
struct Outcome {
  std::string failed_call;
  std::string missed_call;
  bool shares_memory = false;

  auto fields() { return std::tie(failed_call, missed_call, shares_memory); }
};

Card CardOf(const World& world, const JoinOptions& options, std::string routed_ip) {
  Card card{.version = std::string(Version()), .host = world.host};
  card.network = NetworkIdentity();
  card.interfaces = ListInterfaces();
  card.routed_ip = std::move(routed_ip);
  card.wanted_interface = options.interface;
  card.switches = world.switches;
  return card;
}

std::vector<Link> LinksOf(int rank, const Place& place) {
  std::vector<Link> links;
  links.reserve(place.peers.size());
  for (const int peer : place.peers) links.emplace_back(peer, Purpose::kData);
  for (const int peer : NeighboursInTree(rank, place.all.size)) {
    links.emplace_back(peer, Purpose::kLifeline);
  }
  return links;
}

// Rank 0's side of the three talks.
class Planner {
 public:
  explicit Planner(const JoinOptions& options) : options_(options) {}

  Layout& layout() { return layout_; }

  Texts Assign(const Texts& texts) {
    std::vector<Card> cards;
    for (const std::string& text : texts) {
      const auto version = Unpack<std::string>(text);
      if (version != Version()) {
        throw Error("",
                    fmt::format("rank {} runs version {}, but rank 0 runs version {}", cards.size(),
                                version, Version()),
                    "install the same version on all hosts");
      }
      cards.push_back(Unpack<Card>(text));
    }
    layout_ = PlanLayout(cards, options_);
    const std::string secret = Pack(MakeNonce());
    return ForEachRank([&](int rank) {
      return Pack(Assignment{layout_.places[rank], layout_.addresses[rank], secret});
    });
  }

  Texts Introduce(const Texts& listings) const {
    return ForEachRank([&](int rank) {
      Directory directory;
      for (const Link& link : LinksOf(rank, layout_.places[rank])) directory[link.first] = {};
      directory[rank] = {};
      directory[layout_.places[rank].leader] = {};
      for (auto& [peer, listing] : directory) listing = Unpack<Listing>(listings[peer]);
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
      if (!outcomes[rank].shares_memory) shares[layout_.places[rank].leader] = false;
    }
    Texts replies = ForEachRank([&](int rank) {
      const Place& place = layout_.places[rank];
      if (!shares[place.leader] && place.host.size > 1) without.push_back(rank);
      return Pack<bool>(shares[place.leader]);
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
    Texts replies(layout_.places.size());
    for (int rank = 0; rank < std::ssize(replies); ++rank) replies[rank] = reply(rank);
    return replies;
  }

  const JoinOptions& options_;
  Layout layout_;
};

// Sets the communicator too if it is MPI's.
void Meet(const World& world, const CoreShare& cores, const JoinOptions& options, const Card& card,
          Connections& into) {
  const auto wanted = std::ranges::find(card.interfaces, card.wanted_interface, &Interface::name);
  const bool exists = wanted != card.interfaces.end();
  const Meeting meeting{world, options.connect_timeout, exists ? wanted->ip : ""};
  if (NeedsMpi(world.launcher)) {
    into.communicator = ConnectOverMpi(world, exists ? wanted->name : "");
    into.communicator->waits().set_oversubscribed(cores.oversubscribed);
    into.rendezvous = MeetByMessages(meeting, into.communicator);
  } else if (world.pmi_descriptor >= 0) {
    into.rendezvous = MeetOverPmi(meeting);
  } else {
    into.rendezvous = MeetAtRankZero(meeting);
  }
}

std::string Consult(Rendezvous& rendezvous, const World& world, const std::string& text,
                    const Team::Decision& decide) {
  Texts replies;
  if (world.rank == 0) {
    replies = MakeReplies(world.size, [&] { return decide(rendezvous.Gather(text)); });
  } else {
    rendezvous.Gather(text);
  }
  return OpenReply(rendezvous.Scatter(replies));
}

Doorman ListenAt(const Interface& address, const std::string& key, const World& world) {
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
  Layout layout = PlanLayout({CardOf(world, options, "")}, options);
  if (layout.fault) std::rethrow_exception(layout.fault);
  Membership membership{.attachment = {.library = "none"}};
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
  Card card = CardOf(world, options, "");
  Meet(world, cores, options, card, connections);
  Planner planner(options);
  const auto consult = [&](const std::string& text, auto decide) {
    return Consult(*connections.rendezvous, world, text, std::bind_front(decide, &planner));
  };

  card.routed_ip = connections.rendezvous->routed_ip();
  const auto [place, address, secret] = Unpack<Assignment>(consult(Pack(card), &Planner::Assign));

  const std::string key = secret + connections.rendezvous->key();
  Doorman doorman = ListenAt(address, key, world);
  Listing listing{.host = world.host, .endpoint = {address.ip, doorman.port()}};
  if (place.host.size > 1 && place.host.index == 0) connections.shared = SharedFile::Create();
  if (connections.shared) listing.shared = connections.shared->handle();
  const auto directory = Unpack<Directory>(consult(Pack(listing), &Planner::Introduce));

  // Under MPI too, since it would hang on a pair that this names. Half the time is left for those
  // who wait for the outcome.
  Links links = MakeLinks(world, LinksOf(world.rank, place), directory, doorman, key,
                          std::min(options.connect_timeout / 2, kLongestLinking));
  if (place.host.index > 0)
    connections.shared = SharedFile::Open(directory.at(place.leader).shared);
  const Outcome outcome{links.failed_call, links.missed_call, connections.shared != nullptr};
  if (!Unpack<bool>(consult(Pack(outcome), &Planner::Confirm))) connections.shared.reset();
  connections.rendezvous->Settle(address.ip);

  std::map<int, Socket> data;
  for (auto& [link, socket] : links.sockets) {
    const auto [peer, purpose] = link;
    if (purpose == Purpose::kData) {
      data[peer] = std::move(socket);
    } else {
      connections.neighbours.push_back({peer, directory.at(peer).host, std::move(socket)});
    }
  }
  membership.attachment = {connections.communicator ? MpiName() : "Gloo", address.name, address.ip};
  if (!connections.communicator) {
    connections.communicator = ConnectOverGloo(world.rank, world.size, std::move(data));
  }
  membership.place = place;
  membership.description = planner.layout().description;
  membership.fault = planner.layout().fault;
  return membership;
}

}  // namespace doppio
