#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace doppio {

// Something that the user can get wrong or repair: a file, a flag, a store, a full disk.
// It is caught once, in the program's main, and ends the job with status 1. Our own invariants
// use CHECK instead; an input that trips one is a bug.
class Error : public std::runtime_error {
 public:
  // `where` is "FILE:LINE", a path or a flag, and may be empty. `cause` and `fix` start in lower
  // case and have no full stop. what() is "WHERE: error: CAUSE\n  fix: FIX".
  Error(std::string_view where, std::string_view cause, std::string_view fix);

  std::string_view where() const { return {what(), where_size_}; }
  std::string_view cause() const;
  std::string_view fix() const;

 private:
  // The parts are found in what(), so that copying an Error cannot throw.
  size_t where_size_;
  size_t cause_size_;
};

// What a message needs to point at a layer.
struct LayerOrigin {
  std::string name;
  std::string type;
  std::string where;  // "FILE:LINE"

  // An error whose cause starts with the layer's name and type.
  Error Fault(std::string_view cause, std::string_view fix) const;
  // Returns `error`, which is about a file that the layer names, as an error of the layer.
  Error Fault(const Error& error) const;
};

}  // namespace doppio
