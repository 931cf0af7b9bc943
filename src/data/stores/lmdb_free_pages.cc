#include "data/stores/lmdb_free_pages.h"

#include <fstream>
#include <unordered_set>
#include <vector>

// The library reads through its map, where a page that the file lacks raises SIGBUS, and the list
// of free pages may itself be among those. So this follows the format's version 1 with plain reads.
namespace doppio {
namespace {

// Offsets in a page. Its header is followed by the offsets of its nodes, or by one large value.
constexpr uint64_t kPageFlagsAt = 10;
constexpr uint64_t kEndOfOffsetsAt = 12;
constexpr uint64_t kPageHeaderBytes = 16;
// Offsets in the meta pages 0 and 1. The one with the later transaction is the valid one.
constexpr uint64_t kFreeRootAt = 80;
constexpr uint64_t kTransactionAt = 144;
// Offsets in a node. In a branch its first six bytes are the number of a child page.
constexpr uint64_t kNodeFlagsAt = 4;
constexpr uint64_t kKeyBytesAt = 6;
constexpr uint64_t kKeyAt = 8;

constexpr uint64_t kBranchPage = 1;
constexpr uint64_t kValueOnOwnPages = 1;

}  // namespace

bool LacksOnlyFreePages(const std::string& file, uint64_t file_bytes, uint64_t page_bytes,
                        uint64_t last_page) {
  std::ifstream stream(file, std::ios::binary);
  // After a read beyond the end, the stream stays failed and every number is 0.
  const auto number = [&](uint64_t offset, int bytes) {
    uint64_t value = 0;
    stream.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&value), bytes);
    return stream ? value : 0;
  };
  const uint64_t pages = file_bytes / page_bytes;
  const bool second_is_later = number(page_bytes + kTransactionAt, 8) > number(kTransactionAt, 8);
  std::vector<uint64_t> pending{number((second_is_later ? page_bytes : 0) + kFreeRootAt, 8)};
  std::unordered_set<uint64_t> visited;
  std::unordered_set<uint64_t> free_and_absent;
  while (!pending.empty()) {
    const uint64_t page = pending.back();
    pending.pop_back();
    if (page >= pages || !visited.insert(page).second) return false;
    const uint64_t start = page * page_bytes;
    const bool is_branch = (number(start + kPageFlagsAt, 2) & kBranchPage) != 0;
    const uint64_t end = number(start + kEndOfOffsetsAt, 2);
    for (uint64_t at = kPageHeaderBytes; at < end; at += 2) {
      const uint64_t node = start + number(start + at, 2);
      if (is_branch) {
        pending.push_back(number(node, 6));
        continue;
      }
      // A value is a count, and then that many page numbers in falling order.
      uint64_t list = node + kKeyAt + number(node + kKeyBytesAt, 2);
      if ((number(node + kNodeFlagsAt, 2) & kValueOnOwnPages) != 0) {
        list = number(list, 8) * page_bytes + kPageHeaderBytes;
      }
      const uint64_t count = number(list, 8);
      for (uint64_t i = 1; i <= count; ++i) {
        const uint64_t free_page = number(list + 8 * i, 8);
        if (free_page < pages || free_page > last_page) break;
        free_and_absent.insert(free_page);
      }
    }
  }
  return stream && free_and_absent.size() == last_page + 1 - pages;
}

}  // namespace doppio
