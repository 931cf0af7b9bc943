#include "base/error.h"

#include <fmt/core.h>

namespace doppio {
namespace {

constexpr std::string_view kFixLead = "\n  fix: ";

std::string_view CauseLead(std::string_view where) {
  return where.empty() ? "error: " : ": error: ";
}

}  // namespace

Error::Error(std::string_view where, std::string_view cause, std::string_view fix)
    : std::runtime_error(fmt::format("{}{}{}{}{}", where, CauseLead(where), cause, kFixLead, fix)),
      where_size_(where.size()),
      cause_size_(cause.size()) {}

std::string_view Error::cause() const {
  return {what() + where_size_ + CauseLead(where()).size(), cause_size_};
}

std::string_view Error::fix() const { return cause().data() + cause_size_ + kFixLead.size(); }

Error LayerOrigin::Fault(std::string_view cause, std::string_view fix) const {
  return {where, fmt::format("layer \"{}\" ({}): {}", name, type, cause), fix};
}

Error LayerOrigin::Fault(const Error& error) const {
  if (error.where().empty()) return Fault(error.cause(), error.fix());
  return Fault(fmt::format("{}: {}", error.where(), error.cause()), error.fix());
}

}  // namespace doppio
