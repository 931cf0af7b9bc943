// If code built for AVX defines a function that other code also defines, such as std::min, the
// linker may keep that copy, and the program then faults on older CPUs only.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <sstream>

#include "support/process.h"
#include "support/temp_dir.h"

namespace doppio::test {
namespace {

TEST(VectorKernels, DefineNothingOutsideTheirNamespace) {
  const struct {
    std::string isa;
    const char* objects;
  } kCases[] = {{"avx2", DOPPIO_AVX2_OBJECTS},
                {"avx512", DOPPIO_AVX512_OBJECTS},
                {"avx512_bf16", DOPPIO_BF16_OBJECTS}};
  const TempDir dir;
  for (const auto& [isa, objects] : kCases) {
    const ProcessResult nm = RunShell(
        dir.path(), fmt::format("'{}' -P --defined-only --extern-only '{}'", DOPPIO_NM, objects));
    ASSERT_EQ(nm.status, 0) << nm.output;
    // Mangled names start with their namespace, where demangled ones may start with a type.
    const std::string space = fmt::format("6doppio4simd{}{}", isa.size(), isa);
    EXPECT_THAT(nm.output, testing::HasSubstr(space + "8kKernels"));
    std::istringstream lines(nm.output);
    for (std::string line; std::getline(lines, line);) {
      if (line.find(" T ") == std::string::npos && line.find(" W ") == std::string::npos) continue;
      EXPECT_THAT(line, testing::ContainsRegex("^_ZZ?NK?" + space));
    }
  }
}

}  // namespace
}  // namespace doppio::test
