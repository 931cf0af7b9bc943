// The folders of src/ depend on each other in one direction only.

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "base/text.h"

namespace doppio::test {
namespace {

struct Include {
  std::string file;  // Relative to the root.
  std::string header;
};

std::vector<Include> ListIncludes(const std::filesystem::path& root = DOPPIO_SRC_DIR) {
  std::vector<Include> includes;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    if (!entry.is_regular_file()) continue;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with("#include ")) continue;
      const size_t begin = line.find_first_of("\"<") + 1;
      includes.push_back({entry.path().lexically_relative(root),
                          line.substr(begin, line.find_first_of("\">", begin) - begin)});
    }
  }
  return includes;
}

std::string FolderOf(const std::string& path) { return path.substr(0, path.find('/')); }

// The table of folders in the architecture's page: by folder, those that it may use.
std::map<std::string, std::vector<std::string>> ReadRules() {
  std::map<std::string, std::vector<std::string>> rules;
  std::ifstream page(DOPPIO_SRC_DIR "/../docs/architecture.md");
  std::string line;
  while (std::getline(page, line) && !line.starts_with("| In `src/`")) continue;
  std::getline(page, line);  // The rule beneath the heading.
  while (std::getline(page, line) && line.starts_with("| `")) {
    std::vector<std::string>& used = rules[Split(line, '`')[1]];
    for (const std::string& word : Split(Split(line, '|').back(), ' '))
      used.push_back(Split(word, ',')[0]);
  }
  return rules;
}

// A folder may also use whatever the folders that it names may use.
const std::map<std::string, std::vector<std::string>> kMayUse = ReadRules();

bool MayUse(const std::string& user, const std::string& header) {
  if (user == FolderOf(header)) return true;
  return kMayUse.contains(user) && std::ranges::any_of(kMayUse.at(user), [&](const auto& used) {
           return MayUse(used, header);
         });
}

TEST(Includes, HaveRulesOnlyForFoldersThatExistAndNoCycle) {
  for (const auto& [folder, used] : kMayUse) {
    EXPECT_TRUE(std::filesystem::is_directory(DOPPIO_SRC_DIR "/" + folder)) << folder;
    for (const std::string& other : used) EXPECT_FALSE(MayUse(other, folder + "/")) << folder;
  }
}

TEST(Includes, FollowTheArrowsBetweenFolders) {
  int checked = 0;
  for (const auto& [file, header] : ListIncludes()) {
    EXPECT_TRUE(kMayUse.contains(FolderOf(file))) << file << " is in a folder without a rule";
    EXPECT_FALSE(header.starts_with("..")) << file << " includes " << header;
    if (!kMayUse.contains(FolderOf(header))) continue;
    EXPECT_TRUE(MayUse(FolderOf(file), header)) << file << " includes " << header;
    ++checked;
  }
  EXPECT_GT(checked, 100);
}

// Within comm, the files that lie loose are the interface, which all parts may use.
TEST(Includes, LeadOnlyDownwardsWithinComm) {
  const std::vector<std::string> upwards = {"transport", "compress", "liveness", "reduce", "join"};
  const auto level = [&](const std::string& path) {
    return std::ranges::find(upwards, FolderOf(path.substr(path.find('/') + 1)));
  };
  int checked = 0;
  for (const auto& [file, header] : ListIncludes()) {
    if (FolderOf(file) != "comm" || FolderOf(header) != "comm") continue;
    if (level(header) == upwards.end()) continue;
    EXPECT_TRUE(level(header) <= level(file)) << file << " includes " << header;
    ++checked;
  }
  EXPECT_GT(checked, 50);
}

TEST(Includes, KeepThePublicHeadersToThemselvesAndTheStandardLibrary) {
  const std::vector<Include> includes = ListIncludes(DOPPIO_SRC_DIR "/../include");
  EXPECT_GT(includes.size(), 5);
  for (const auto& [file, header] : includes) {
    const bool standard = header.find_first_of("./") == std::string::npos;
    EXPECT_TRUE(standard || FolderOf(header) == "doppio") << file << " includes " << header;
  }
}

TEST(Includes, KeepMpiInComm) {
  std::vector<std::string> wrappers = {"mpi.h"};
  const std::vector<Include> includes = ListIncludes();
  for (const auto& [file, header] : includes) {
    if (header == "mpi.h") wrappers.push_back(file);
  }
  EXPECT_GT(wrappers.size(), 1);
  for (const auto& [file, header] : includes) {
    if (std::ranges::count(wrappers, header) == 0) continue;
    EXPECT_EQ(FolderOf(file), "comm") << file << " includes " << header;
  }
}

TEST(Includes, KeepNvidiaInItsOwnFolders) {
  int found = 0;
  for (const auto& [file, header] : ListIncludes()) {
    const bool nvidia = header.starts_with("cuda") || header.starts_with("cudnn") ||
                        header.starts_with("cublas") || header == "nccl.h";
    if (!nvidia && !header.starts_with("device/cuda/")) continue;
    ++found;
    EXPECT_TRUE(file.starts_with("device/cuda/") || file.starts_with("comm/transport/nccl/"))
        << file << " includes " << header;
  }
  EXPECT_GT(found, 10);
}

}  // namespace
}  // namespace doppio::test
