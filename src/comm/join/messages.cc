#include "comm/join/messages.h"

#include <glog/logging.h>

#include <algorithm>

namespace doppio {
namespace {

control::Group MessageOfGroup(const Group& group) {
  control::Group message;
  message.set_size(group.size);
  message.set_index(group.index);
  for (const auto& [index, rank] : group.ranks) {
    message.add_member_index(index);
    message.add_member_rank(rank);
  }
  return message;
}

Group GroupOfMessage(const control::Group& message) {
  Group group{.size = message.size(), .index = message.index(), .ranks = {}};
  for (int i = 0; i < std::min(message.member_index_size(), message.member_rank_size()); ++i) {
    group.ranks[message.member_index(i)] = message.member_rank(i);
  }
  return group;
}

}  // namespace

control::Interface ToMessage(const Interface& interface) {
  control::Interface message;
  message.set_name(interface.name);
  message.set_ip(interface.ip);
  message.set_subnet(interface.subnet);
  return message;
}

Interface FromMessage(const control::Interface& message) {
  return {.name = message.name(), .ip = message.ip(), .subnet = message.subnet()};
}

control::RankInfo ToMessage(const RankInfo& info) {
  control::RankInfo message;
  message.set_version(info.version);
  message.set_host(info.host);
  message.set_network(info.network);
  for (const Interface& one : info.interfaces) *message.add_interface() = ToMessage(one);
  message.set_routed_ip(info.routed_ip);
  message.set_wanted_interface(info.wanted_interface);
  for (const std::string& name : info.switches) message.add_switches(name);
  return message;
}

RankInfo FromMessage(const control::RankInfo& message) {
  RankInfo info{.version = message.version(), .host = message.host(), .network = message.network()};
  for (const auto& one : message.interface()) info.interfaces.push_back(FromMessage(one));
  info.routed_ip = message.routed_ip();
  info.wanted_interface = message.wanted_interface();
  info.switches.assign(message.switches().begin(), message.switches().end());
  return info;
}

control::Placement ToMessage(const Placement& placement) {
  control::Placement message;
  *message.mutable_all() = MessageOfGroup(placement.all);
  *message.mutable_host() = MessageOfGroup(placement.host);
  *message.mutable_leaders() = MessageOfGroup(placement.leaders);
  for (const auto& [group, top] : placement.switches) {
    control::Placement::Level& level = *message.add_level();
    *level.mutable_group() = MessageOfGroup(group);
    level.set_top(top);
  }
  for (const Group& ring : placement.rings) *message.add_ring() = MessageOfGroup(ring);
  message.set_leader(placement.leader);
  message.set_hosts(placement.hosts);
  message.set_has_clusters(placement.has_clusters);
  for (const int peer : placement.peers) message.add_peer(peer);
  return message;
}

Placement FromMessage(const control::Placement& message) {
  Placement placement{.all = GroupOfMessage(message.all()),
                      .host = GroupOfMessage(message.host()),
                      .leaders = GroupOfMessage(message.leaders())};
  for (const auto& level : message.level()) {
    placement.switches.push_back({GroupOfMessage(level.group()), level.top()});
  }
  for (const auto& ring : message.ring()) placement.rings.push_back(GroupOfMessage(ring));
  placement.leader = message.leader();
  placement.hosts = message.hosts();
  placement.has_clusters = message.has_clusters();
  placement.peers.assign(message.peer().begin(), message.peer().end());
  return placement;
}

const control::PeerInfo& PeerOf(const control::PeerDirectory& directory, int rank) {
  const auto found = std::ranges::find(directory.peer(), rank, &control::PeerInfo::rank);
  CHECK(found != directory.peer().end()) << "rank " << rank << " is not in the directory";
  return *found;
}

}  // namespace doppio
