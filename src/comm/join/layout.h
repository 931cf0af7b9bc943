#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "comm/net/interfaces.h"
#include "comm/place.h"
#include "comm/team.h"

namespace doppio {

// What a rank tells rank 0 first.
struct Card {
  std::string version;  // Stays first in every version.
  std::string host;
  std::string network;  // See NetworkIdentity.
  std::vector<Interface> interfaces;
  std::string routed_ip;
  std::string wanted_interface;
  SwitchPath switches;

  auto fields() {
    return std::tie(version, host, network, interfaces, routed_ip, wanted_interface, switches);
  }
};

// How a job lies on its hosts, as rank 0 works it out.
struct Layout {
  std::vector<Place> places;  // By rank, as are the addresses.
  std::vector<Interface> addresses;
  std::vector<std::string> description;  // Lines for the log.
  // An Error in a setting, in spite of which the job can form. It then ends with one message.
  std::exception_ptr fault;
};

// From the cards of all ranks. Throws Error.
Layout PlanLayout(const std::vector<Card>& cards, const JoinOptions& options);

}  // namespace doppio
