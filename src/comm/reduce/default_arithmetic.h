#pragma once

#include <cfenv>

namespace doppio {

// While one lives, its thread computes as IEEE 754 says. Ranks add the same terms on different
// threads, of which some flush denormal numbers to zero.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

}  // namespace doppio
