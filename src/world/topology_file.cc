// Reads Slurm's topology.conf, and what `scontrol show topology` prints, for route.h.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "world/host_list.h"
#include "world/route.h"
#include "world/text_file.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

constexpr std::string_view kBlanks = " \t\r";
constexpr std::string_view kExample =
    "write lines like SwitchName=s0 Nodes=gpu[0-7] and SwitchName=top Switches=s[0-1]";

struct Switch {
  std::string where;
  std::string name;
  Names nodes;
  Names children;
  int parent = -1;  // The first in the file, where it has several.
};

void SkipBlanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
}

std::string_view TakeUntil(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

std::string CheckedKey(std::string_view typed, const std::string& where) {
  const Names keys = {"SwitchName", "Nodes", "Switches", "LinkSpeed", "Level"};
  const std::string key = LowerCase(typed);
  for (const std::string& known : keys) {
    if (LowerCase(known) == key) return known;
  }
  if (key == "include") {
    throw Error(where, "Include is not supported", "paste the included lines in its place");
  }
  if (key.starts_with("block")) {
    throw Error(where, fmt::format("{} belongs to topology/block, which is not supported", typed),
                kExample);
  }
  throw Error(where, fmt::format("\"{}\" is not a setting of a switch", typed),
              SuggestWord(typed, keys, kExample));
}

// A line's KEY=VALUE pairs. Slurm allows blanks around the sign, and quotes around the value.
std::map<std::string, std::string> ParseSettings(std::string_view line, const std::string& where) {
  std::map<std::string, std::string> settings;
  for (SkipBlanks(line); !line.empty(); SkipBlanks(line)) {
    const std::string key = CheckedKey(TakeUntil(line, "= \t\r"), where);
    SkipBlanks(line);
    if (!line.starts_with('=')) throw Error(where, key + " has no \"=\" after it", kExample);
    line.remove_prefix(1);
    SkipBlanks(line);
    std::string_view value = TakeUntil(line, kBlanks);
    if (value.size() > 1 && value.starts_with('"') && value.ends_with('"')) {
      value = value.substr(1, value.size() - 2);
    }
    if (value.empty() || value.find_first_of("=\";") != std::string_view::npos) {
      throw Error(where, fmt::format("\"{}\" is not a value for {}", value, key), kExample);
    }
    if (!settings.emplace(key, value).second) {
      throw Error(where, key + " is given twice", "give each switch a line of its own");
    }
  }
  return settings;
}

Switch ParseSwitch(std::string_view line, const std::string& where) {
  std::map<std::string, std::string> settings = ParseSettings(line, where);
  Switch parsed{.where = where, .name = settings["SwitchName"]};
  if (parsed.name.empty()) throw Error(where, "the line has no SwitchName", kExample);
  if (settings.contains("Nodes")) parsed.nodes = ExpandHostList(settings["Nodes"], where);
  if (settings.contains("Switches")) parsed.children = ExpandHostList(settings["Switches"], where);
  if (parsed.nodes.empty() && parsed.children.empty()) {
    throw Error(where, fmt::format("switch {} has neither Nodes nor Switches", parsed.name),
                kExample);
  }
  return parsed;
}

std::vector<Switch> ParseSwitches(const std::string& file) {
  std::vector<Switch> switches;
  // The empty line at the end closes a last line that ends in a backslash.
  std::istringstream text(ReadTextFile(file, "topology file") + "\n\n");
  std::string joined;
  int number = 0;
  int first = 0;
  for (std::string line; std::getline(text, line);) {
    ++number;
    if (joined.empty()) first = number;
    line.resize(std::min(line.find('#'), line.size()));
    joined += line.substr(0, line.find_last_not_of(kBlanks) + 1);
    if (joined.ends_with('\\')) {
      joined.pop_back();
    } else if (!joined.empty()) {
      switches.push_back(ParseSwitch(std::exchange(joined, ""), fmt::format("{}:{}", file, first)));
    }
  }
  if (switches.empty()) throw Error(file, "the topology file names no switch", kExample);
  return switches;
}

class SwitchTree {
 public:
  explicit SwitchTree(const std::string& file) : file_(file), switches_(ParseSwitches(file)) {
    for (int i = 0; i < std::ssize(switches_); ++i) {
      const auto [known, is_new] = indices_.emplace(switches_[i].name, i);
      if (is_new) continue;
      throw Error(switches_[i].where,
                  fmt::format("switch {} is already defined at {}", known->first,
                              switches_[known->second].where),
                  "give each switch one line, and a name of its own");
    }
    for (int i = 0; i < std::ssize(switches_); ++i) Adopt(i);
    for (int i = 0; i < std::ssize(switches_); ++i) RefuseLoopsBelow(i);
    for (int i = 0; i < std::ssize(switches_); ++i) Attach(i);
  }

  SwitchPath PathOf(const std::string& host) const {
    SwitchPath path;
    for (int at = SwitchOf(host); at >= 0; at = switches_[at].parent) {
      path.insert(path.begin(), switches_[at].name);
    }
    return path;
  }

 private:
  void Adopt(int parent) {
    for (const std::string& child : switches_[parent].children) {
      const auto found = indices_.find(child);
      if (found == indices_.end()) {
        throw Error(switches_[parent].where, fmt::format("no line defines switch {}", child),
                    fmt::format("add a line SwitchName={}; upper and lower case differ", child));
      }
      int& known = switches_[found->second].parent;
      if (known < 0) known = parent;
    }
  }

  void RefuseLoopsBelow(int at) {
    // No network has so many levels, and the stack is not endless.
    constexpr size_t kMaxLevels = 64;
    if (free_of_loops_.contains(at)) return;
    const Switch& here = switches_[at];
    if (const auto again = std::ranges::find(trail_, here.name); again != trail_.end()) {
      throw Error(here.where,
                  fmt::format("switch {0} is below itself: {1} > {0}", here.name,
                              fmt::join(again, trail_.end(), " > ")),
                  "list under Switches only those one level further down");
    }
    if (trail_.size() == kMaxLevels) {
      throw Error(here.where, fmt::format("it lies below {} levels of switches", kMaxLevels),
                  "list under Switches only those one level further down");
    }
    trail_.push_back(here.name);
    for (const std::string& child : here.children) RefuseLoopsBelow(indices_.at(child));
    trail_.pop_back();
    free_of_loops_.insert(at);
  }

  // scontrol lists a node under every switch above it, so one without Switches goes first.
  void Attach(int at) {
    for (const std::string& node : switches_[at].nodes) {
      int& known = nodes_[ShortHostName(node)].try_emplace(LowerCase(node), at).first->second;
      if (!switches_[known].children.empty() && switches_[at].children.empty()) known = at;
    }
  }

  int SwitchOf(const std::string& host) const {
    const std::string full = LowerCase(host);
    const std::string brief = ShortHostName(host);
    if (const auto found = nodes_.find(brief); found != nodes_.end()) {
      const std::map<std::string, int>& namesakes = found->second;
      if (namesakes.contains(full)) return namesakes.at(full);
      if (namesakes.contains(brief)) return namesakes.at(brief);
      if (full == brief && namesakes.size() == 1) return namesakes.begin()->second;
      if (full == brief) {
        throw Error(file_,
                    fmt::format("host {} could be {} or {}", host, namesakes.begin()->first,
                                namesakes.rbegin()->first),
                    "list it by the name that hostname prints on it");
      }
    }
    throw Error(file_, fmt::format("no switch lists host {}", host),
                "add it to the Nodes of its switch");
  }

  std::string file_;
  std::vector<Switch> switches_;
  std::map<std::string, int> indices_;
  std::map<std::string, std::map<std::string, int>> nodes_;  // By short name, then by full name.
  std::set<int> free_of_loops_;
  Names trail_;  // The switches above the one that is searched for loops.
};

}  // namespace

std::vector<SwitchPath> ReadSwitchPaths(const std::string& file,
                                        const std::vector<std::string>& hosts) {
  const SwitchTree tree(file);
  std::vector<SwitchPath> paths;
  paths.reserve(hosts.size());
  for (const std::string& host : hosts) paths.push_back(tree.PathOf(host));
  return paths;
}

std::vector<std::string> ReadTopologyHosts(const std::string& file) {
  Names hosts;
  std::set<std::string> seen;
  for (const Switch& one : ParseSwitches(file)) {
    for (const std::string& node : one.nodes) {
      if (seen.insert(LowerCase(node)).second) hosts.push_back(node);
    }
  }
  return hosts;
}

}  // namespace doppio
