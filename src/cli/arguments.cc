#include "cli/arguments.h"

#include <fmt/core.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <optional>

#include "base/home_folder.h"
#include "base/text.h"

namespace doppio {
namespace {

// Whether `name` is a flag of gflags itself that would set other flags behind this parser's back,
// or do nothing.
bool IsUnsupported(const std::string& name) {
  return name == "flagfile" || name == "fromenv" || name == "tryfromenv" || name == "undefok" ||
         name.starts_with("tab_completion");
}

Error UnknownFlag(const std::string& name) {
  if (IsUnsupported(name)) {
    return {"--" + name, "this flag of Caffe's is not supported", "remove it; see caffe --help"};
  }
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  std::vector<std::string> names(flags.size());
  std::ranges::transform(flags, names.begin(), [](const auto& flag) { return "--" + flag.name; });
  return {"--" + name, "there is no such flag",
          SuggestWord("--" + name, names, "see caffe --help")};
}

void SetFlag(const gflags::CommandLineFlagInfo& flag, const std::string& value) {
  if (!gflags::SetCommandLineOption(flag.name.c_str(), value.c_str()).empty()) return;
  throw Error("--" + flag.name, fmt::format("\"{}\" is not a value for it", value),
              flag.type == "bool" ? "write true or false" : "write a whole number");
}

// Removes the flag that starts `rest`, with its value, from `rest`, and sets it.
void TakeFlag(std::span<char* const>& rest, Arguments& parsed) {
  const std::string argument = rest.front();
  rest = rest.subspan(1);
  const size_t begin = argument[1] == '-' ? 2 : 1;
  const size_t equals = argument.find('=');
  const std::string name = argument == "-h" ? "help" : argument.substr(begin, equals - begin);
  if (IsUnsupported(name)) throw UnknownFlag(name);
  std::optional<std::string> value;
  if (equals != std::string::npos) value = argument.substr(equals + 1);

  gflags::CommandLineFlagInfo flag;
  if (!gflags::GetCommandLineFlagInfo(name.c_str(), &flag)) {
    const bool negated = !value && name.starts_with("no") &&
                         gflags::GetCommandLineFlagInfo(name.c_str() + 2, &flag) &&
                         flag.type == "bool";
    if (!negated) throw UnknownFlag(name);
    value = "false";
  }
  if (!value && flag.type == "bool") value = "true";
  if (!value) {
    if (rest.empty()) {
      throw Error("--" + name, "it has no value", fmt::format("write --{}=VALUE", name));
    }
    value = rest.front();
    rest = rest.subspan(1);
  }
  // A shell leaves the "~" of --flag=~/file alone.
  SetFlag(flag, ExpandHome(*value));
  parsed.flags.push_back(flag.name);
  parsed.values.push_back(*value);
}

}  // namespace

Arguments ParseArguments(std::span<char* const> arguments) {
  Arguments parsed;
  while (!arguments.empty()) {
    const std::string_view argument = arguments.front();
    if (argument == "--") {  // What follows may start with a dash, as an image's name can.
      parsed.words.insert(parsed.words.end(), arguments.begin() + 1, arguments.end());
      break;
    }
    if (argument.size() < 2 || argument[0] != '-') {
      parsed.words.emplace_back(argument);
      arguments = arguments.subspan(1);
      continue;
    }
    try {
      TakeFlag(arguments, parsed);
    } catch (const Error& error) {
      if (!parsed.fault) parsed.fault = error;
    }
  }
  return parsed;
}

}  // namespace doppio
