#include "base/problems.h"

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>

namespace doppio {
namespace {

// More than a few screens of errors help nobody.
constexpr size_t kMostShown = 50;

std::string FirstFixAndTheRest(const std::vector<Error>& errors) {
  std::string text(errors.front().fix());
  for (size_t i = 1; i < errors.size(); ++i) text.append("\n").append(errors[i].what());
  if (errors.size() == kMostShown) text += "\nThere may be more; these are the first.";
  return text;
}

class ErrorList : public Error {
 public:
  explicit ErrorList(const std::vector<Error>& errors)
      : Error(errors.front().where(), errors.front().cause(), FirstFixAndTheRest(errors)),
        errors_(std::make_shared<std::vector<Error>>(errors)) {}

  const std::vector<Error>& errors() const { return *errors_; }

 private:
  std::shared_ptr<const std::vector<Error>> errors_;  // Shared, so that a copy cannot throw.
};

}  // namespace

void Problems::Add(const Error& error) {
  if (const auto* list = dynamic_cast<const ErrorList*>(&error)) {
    for (const Error& each : list->errors()) Add(each);
    return;
  }
  const auto same = [&](const Error& old) { return std::string_view(old.what()) == error.what(); };
  if (!full() && std::ranges::none_of(errors_, same)) errors_.push_back(error);
}

bool Problems::full() const { return errors_.size() == kMostShown; }

void Problems::ThrowIfAny() const {
  if (!empty()) throw ErrorList(errors_);
}

}  // namespace doppio
