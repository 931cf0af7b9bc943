#pragma once

#include <optional>
#include <string>
#include <vector>

namespace doppio {

// What one rank asks for, and what it sees.
struct GpuWish {
  std::string host;
  int local_rank = 0;
  int local_size = 1;
  std::string setting;  // What asks for a GPU: "--gpu", or the place of solver_mode. "" if nothing.
  bool is_flag = false;            // Then there is no falling back to the CPU.
  std::vector<int> ids;            // One for each local rank, or one for all; empty for "all".
  std::vector<std::string> uuids;  // Of the GPUs that it sees.
  std::string why_none;            // If it sees none.
  std::string nccl_host_id;        // Ranks that differ in this may share a GPU.
  std::vector<int> cards;          // Of the local ranks, if a rank table gives them.

  // To send to the other ranks.
  std::string Serialize() const;
  static GpuWish Parse(const std::string& text);
};

struct GpuChoice {
  std::vector<int> indices;  // For each rank, among the GPUs that it sees. Empty for the CPU.
  std::string warning;
};

// Every rank calls this with all ranks' wishes, so all decide alike. Throws Error.
GpuChoice ChooseGpus(const std::vector<GpuWish>& wishes);

// The ids in "0,1"; none for "all". Throws Error.
std::vector<int> ParseGpuList(const std::string& flag, const std::string& text);

}  // namespace doppio
