#include "comm/transport/interfaces.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <span>

namespace doppio {
namespace {

std::span<const uint8_t> OctetsOf(const sockaddr* address, int family) {
  if (family == AF_INET6) return reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr;
  const in_addr& ip = reinterpret_cast<const sockaddr_in*>(address)->sin_addr;
  return {reinterpret_cast<const uint8_t*>(&ip), sizeof ip};
}

Interface Describe(const ifaddrs& entry, int family) {
  const std::span<const uint8_t> octets = OctetsOf(entry.ifa_addr, family);
  const std::span<const uint8_t> mask = OctetsOf(entry.ifa_netmask, family);
  std::array<char, INET6_ADDRSTRLEN> ip{};
  inet_ntop(family, octets.data(), ip.data(), ip.size());
  std::string subnet;
  for (size_t i = 0; i < octets.size(); ++i) subnet += fmt::format("{:02x}", octets[i] & mask[i]);
  return {.name = entry.ifa_name, .ip = ip.data(), .subnet = subnet};
}

std::string InterfaceOfDefaultRoute() {
  std::ifstream routes("/proc/net/route");
  for (std::string name, destination; routes >> name >> destination;) {
    if (destination == "00000000") return name;
    routes.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return "";
}

}  // namespace

std::vector<Interface> ListInterfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {};
  const std::string usual = InterfaceOfDefaultRoute();
  std::vector<Interface> interfaces;
  for (const int family : {AF_INET, AF_INET6}) {
    const auto earlier = std::ssize(interfaces);
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          entry->ifa_netmask == nullptr || (entry->ifa_flags & IFF_UP) == 0) {
        continue;
      }
      const Interface found = Describe(*entry, family);
      if (!found.ip.starts_with("fe80:")) interfaces.push_back(found);
    }
    std::stable_partition(interfaces.begin() + earlier, interfaces.end(),
                          [&](const Interface& interface) { return interface.name == usual; });
  }
  freeifaddrs(list);
  return interfaces;
}

std::string NetworkIdentity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code absent;
  std::string identity = boot + std::filesystem::read_symlink("/proc/self/ns/net", absent).string();
  // Machines that were cloned while they ran have the same boot id.
  std::vector<Interface> interfaces = ListInterfaces();
  std::erase_if(interfaces, [](const Interface& interface) { return interface.name == "lo"; });
  return interfaces.empty() ? identity : identity + interfaces[0].ip;
}

}  // namespace doppio
