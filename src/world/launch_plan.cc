#include "world/launch_plan.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "world/job_key.h"
#include "world/rank_table.h"

namespace doppio {
namespace {

constexpr int kMaxNodes = 1 << 16;
constexpr int kMaxRanksPerNode = 1024;
constexpr const char* kRestartCount = "DOPPIO_RESTART_COUNT";

// In these lists, a name that ends in '_' stands for all that begin with it.
constexpr std::string_view kOfOuterLaunchers[] = {
    "OMPI_COMM_WORLD_", "PMI_",       "PMIX_",         "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_",  "RANK",       "WORLD_SIZE",    "LOCAL_RANK",      "LOCAL_WORLD_SIZE",
    "TORCHELASTIC_",    "GROUP_RANK", "SLURM_STEP_ID", "RANK_TABLE_FILE", "RANK_ID",
    "RANK_SIZE",        "DEVICE_ID"};
constexpr std::string_view kLoggable[] = {
    "RANK_TABLE_FILE", "RANK_ID",       "RANK_SIZE",  "DEVICE_ID",         "MASTER_ADDR",
    "MASTER_PORT",     "DOPPIO_LAUNCH", "DOPPIO_ISA", "DOPPIO_MODULE_DIR", "OMP_",
    "NCCL_",           "CUDA_",         "PATH",       "LD_LIBRARY_PATH",   "PWD"};

std::string_view NameIn(std::string_view assignment) {
  return assignment.substr(0, assignment.find('='));
}

bool IsListed(std::string_view name, std::span<const std::string_view> list) {
  return std::ranges::any_of(list, [&](std::string_view entry) {
    return entry.ends_with('_') ? name.starts_with(entry) : name == entry;
  });
}

// A number with the flag or variable that gave it.
struct Setting {
  std::string where;
  std::string text;

  int Within(int low, int high) const {
    const std::optional<int> value = ParseInt(text);
    if (value && *value >= low && *value <= high) return *value;
    throw Error(where, fmt::format("it is \"{}\"", text),
                fmt::format("make it a whole number from {} to {}", low, high));
  }
};

std::optional<Setting> FirstVariable(const Environment& environment,
                                     std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    if (environment.Has(name)) return Setting{name, std::string(environment.Text(name))};
  }
  return std::nullopt;
}

std::optional<Setting> FlagOrVariable(const char* flag, std::optional<int> value,
                                      const Environment& environment,
                                      std::initializer_list<const char*> variables) {
  if (value) return Setting{flag, std::to_string(*value)};
  return FirstVariable(environment, variables);
}

// Operators such as Kubeflow's number their pods by RANK and WORLD_SIZE. Whoever sets LOCAL_RANK as
// well numbers processes.
bool RankNumbersNodes(const Environment& environment) {
  return environment.Has("RANK") && environment.Has("WORLD_SIZE") &&
         !environment.Has("LOCAL_RANK") && !environment.Has("MA_NUM_HOSTS");
}

// How many nodes the platform has started. PET_ begins the variables that stand for torchrun's
// flags. Where Kubeflow sets them, its WORLD_SIZE may count processes.
std::optional<Setting> NodesOfPlatform(const Environment& environment) {
  std::optional<Setting> count = FirstVariable(environment, {"MA_NUM_HOSTS", "PET_NNODES"});
  if (!count && RankNumbersNodes(environment)) return FirstVariable(environment, {"WORLD_SIZE"});
  if (count && count->where == "PET_NNODES") {
    const std::vector<std::string> range = Split(count->text, ':');
    if (range.size() == 2 && range[0] != range[1]) {
      throw Error(count->where, fmt::format("it is \"{}\", as in an elastic job", count->text),
                  "let torchrun --no-python start caffe train");
    }
    if (range.size() == 2) count->text = range[0];
  }
  return count;
}

int MasterIndex(const Environment& environment) {
  return environment.Has("MA_MASTER_INDEX") ? environment.Index("MA_MASTER_INDEX", kMaxNodes) : 0;
}

int NodeRank(const LaunchRequest& request, const Environment& environment, int nodes) {
  if (request.nodes == 1 && !request.node_rank) return 0;
  if (const auto given = FlagOrVariable("--node_rank", request.node_rank, environment,
                                        {"RANK_AFTER_ACC", "PET_NODE_RANK"})) {
    return given->Within(0, nodes - 1);
  }
  if (RankNumbersNodes(environment) && ParseInt(environment.Text("WORLD_SIZE")) == nodes) {
    return environment.Index("RANK", nodes);
  }
  const auto task = FirstVariable(environment, {"VC_TASK_INDEX"});
  if (!task && nodes > 1 && environment.Has("PET_NNODES")) {
    throw Error(
        "PET_NODE_RANK", "the variable is not set, as in an elastic job of torchrun",
        "give --node_rank and --master_addr, or let torchrun --no-python start caffe train");
  }
  if (!task) return 0;
  // Rank 0 must run in the pod that the others take for the master.
  return (task->Within(0, nodes - 1) + nodes - MasterIndex(environment) % nodes) % nodes;
}

int RanksPerNode(const LaunchRequest& request, const Environment& environment) {
  if (!request.ranks_per_node && request.gpus) return *request.gpus;
  auto given =
      FlagOrVariable("--nproc_per_node", request.ranks_per_node, environment, {"MA_NUM_GPUS"});
  // Its "auto", "cpu" and "gpu" leave the number to the launcher.
  if (!given && ParseInt(environment.Text("PET_NPROC_PER_NODE"))) {
    given = FirstVariable(environment, {"PET_NPROC_PER_NODE"});
  }
  // A pod without GPUs computes on its CPU.
  return given ? std::max(given->Within(request.ranks_per_node ? 1 : 0, kMaxRanksPerNode), 1) : 1;
}

std::string MasterAddress(const LaunchRequest& request, const Environment& environment, int nodes) {
  if (!request.master_address.empty()) return request.master_address;
  if (nodes == 1) return "127.0.0.1";
  if (const auto given = FirstVariable(environment, {"MASTER_ADDR", "PET_MASTER_ADDR"})) {
    return given->text;
  }
  if (!environment.Has("MA_VJ_NAME")) return "127.0.0.1";
  if (!environment.Has("MA_TASK_NAME")) {
    throw Error("MA_TASK_NAME", "the variable is not set, but the master's name needs it",
                "set it to the name of the job's task, or give --master_addr");
  }
  return fmt::format("{0}-{1}-{2}.{0}", environment.Text("MA_VJ_NAME"),
                     environment.Text("MA_TASK_NAME"), MasterIndex(environment));
}

// What all ranks of the node get. A job of one node needs no agreement with another launcher, so
// it can have a port, a name and a key that no other job has.
Environment::Variables Common(const LaunchRequest& request, const Environment& environment,
                              int nodes) {
  const auto given = FlagOrVariable("--master_port", request.master_port, environment,
                                    {"MASTER_PORT", "PET_MASTER_PORT"});
  Environment::Variables variables = {{"DOPPIO_LAUNCH", "1"}};
  if (given || nodes == 1) {
    variables["MASTER_PORT"] = std::to_string(given ? given->Within(1, kMaxPort) : FreePort());
  }
  if (nodes == 1) {
    variables["DOPPIO_JOB_ID"] = DrawKey();
    variables["DOPPIO_JOB_TOKEN"] = DrawKey();
  }
  return variables;
}

std::string Summary(const std::vector<PlannedRank>& ranks, int size) {
  std::vector<int> numbers(ranks.size());
  std::ranges::transform(ranks, numbers.begin(), &PlannedRank::rank);
  return fmt::format("Starting rank{} {} of {}", ranks.size() == 1 ? "" : "s",
                     fmt::join(numbers, ", "), size);
}

// These variables show that a job has several nodes, without saying all that its launchers need.
void RefuseLoneNode(const LaunchRequest& request, const Environment& environment) {
  const auto refuse = [&](std::string_view variable, std::string_view fix) {
    throw Error("--nnodes",
                fmt::format("caffe launch was started several times ({}={}), but not as one job",
                            variable, environment.Text(variable)),
                fmt::format("{}; to train alone, give --nnodes=1", fix));
  };
  const std::string table(environment.Text("RANK_TABLE_FILE"));
  std::error_code absent;
  if (std::filesystem::exists(table, absent) &&
      ReadRankTable(table, request.wait).servers.size() > 1) {
    refuse("RANK_TABLE_FILE", "give that file to --rank_table");
  }
  constexpr std::string_view kFix = "give --nnodes and --master_addr";
  if (ParseInt(environment.Text("VC_WORKER_NUM")) > 1) refuse("VC_WORKER_NUM", kFix);
  if (ParseInt(environment.Text("VC_TASK_INDEX")) > 0) refuse("VC_TASK_INDEX", kFix);
  if (environment.Has("RANK") && ParseInt(environment.Text("WORLD_SIZE")) > 1) {
    refuse("WORLD_SIZE",
           "LOCAL_RANK shows that the ranks are started, so leave the word launch out");
  }
}

// Several launchers that each take theirs for the only node would train several jobs.
void RefuseCopies(const Environment& environment) {
  World outer;
  try {
    outer = DetectWorld(environment, std::chrono::milliseconds(0));
  } catch (const Error&) {
    return;  // Leftovers, which the ranks will not see.
  }
  const bool by_hand =
      outer.launcher == Launcher::kVariables || outer.launcher == Launcher::kRankTable;
  if (outer.size == 1 || by_hand) return;
  throw Error("--nnodes",
              fmt::format("{} started caffe launch {} times, but not as one job",
                          LauncherName(outer.launcher), outer.size),
              "give --nnodes, --node_rank and --master_addr, or leave the word launch out");
}

LaunchPlan PlanNode(const LaunchRequest& request, const Environment& environment) {
  const std::optional<Setting> count = request.nodes
                                           ? Setting{"--nnodes", std::to_string(*request.nodes)}
                                           : NodesOfPlatform(environment);
  const int nodes = count ? count->Within(1, kMaxNodes) : 1;
  if (!count) RefuseLoneNode(request, environment);
  // An mpirun or srun may start several launchers in a pod that is a world of 1.
  if (!request.nodes && nodes == 1) RefuseCopies(environment);
  const int node = NodeRank(request, environment, nodes);
  const int per_node = RanksPerNode(request, environment);
  Environment::Variables variables = Common(request, environment, nodes);
  variables.emplace("MASTER_PORT", std::to_string(kUsualPort));
  variables["MASTER_ADDR"] = MasterAddress(request, environment, nodes);
  variables["WORLD_SIZE"] = std::to_string(nodes * per_node);
  variables["LOCAL_WORLD_SIZE"] = std::to_string(per_node);
  LaunchPlan plan;
  for (int local = 0; local < per_node; ++local) {
    const int rank = node * per_node + local;
    variables["RANK"] = std::to_string(rank);
    variables["LOCAL_RANK"] = std::to_string(local);
    plan.ranks.push_back({rank, variables, ""});
  }
  plan.summary =
      fmt::format("{} on node {} of {}; the master is {}:{}", Summary(plan.ranks, nodes * per_node),
                  node, nodes, variables["MASTER_ADDR"], variables["MASTER_PORT"]);
  return plan;
}

// Its name and the numeric addresses of its interfaces.
std::set<std::string> NamesOfThisHost() {
  std::set<std::string> names;
  std::array<char, NI_MAXHOST> name{};
  if (gethostname(name.data(), name.size() - 1) == 0) names.insert(name.data());
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return names;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    const bool old = entry->ifa_addr->sa_family == AF_INET;
    if (getnameinfo(entry->ifa_addr, old ? sizeof(sockaddr_in) : sizeof(sockaddr_in6), name.data(),
                    name.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      names.insert(name.data());
    }
  }
  freeifaddrs(list);
  return names;
}

const RankTable::Server& ThisServer(const RankTable& table, const LaunchRequest& request) {
  const int last = static_cast<int>(table.servers.size()) - 1;
  if (request.node_rank) {
    return table
        .servers[Setting{"--node_rank", std::to_string(*request.node_rank)}.Within(0, last)];
  }
  if (last == 0) return table.servers[0];
  const std::set<std::string> names = NamesOfThisHost();
  const auto is_here = [&](const RankTable::Server& server) {
    return names.contains(server.address) || names.contains(server.id);
  };
  const auto matches = std::ranges::count_if(table.servers, is_here);
  if (matches == 1) return *std::ranges::find_if(table.servers, is_here);
  throw Error(request.rank_table,
              fmt::format("{} of its {} servers have the name or an address of this host ({})",
                          matches == 0 ? "none" : std::to_string(matches), last + 1,
                          fmt::join(names, ", ")),
              fmt::format(R"(say which this is: --node_rank=0 for "{}", up to {} for "{}")",
                          table.servers.front().id, last, table.servers.back().id));
}

LaunchPlan PlanServer(const LaunchRequest& request, const Environment& environment) {
  const RankTable table = ReadRankTable(request.rank_table, request.wait);
  const RankTable::Server& server = ThisServer(table, request);
  Environment::Variables variables =
      Common(request, environment, static_cast<int>(table.servers.size()));
  if (!request.master_address.empty()) variables["MASTER_ADDR"] = request.master_address;
  variables["RANK_TABLE_FILE"] = request.rank_table;
  variables["RANK_SIZE"] = std::to_string(table.size());
  LaunchPlan plan;
  for (const auto& [device_id, rank] : server.devices) {
    variables["RANK_ID"] = std::to_string(rank);
    variables["DEVICE_ID"] = std::to_string(device_id);
    plan.ranks.push_back({rank, variables, fmt::format("device_{}", device_id)});
  }
  plan.summary = fmt::format("{} on server {}; the log of rank {} is {}/train.log",
                             Summary(plan.ranks, table.size()), server.id, plan.ranks[0].rank,
                             plan.ranks[0].log_folder);
  return plan;
}

}  // namespace

LaunchPlan PlanLaunch(const LaunchRequest& request, const Environment& environment) {
  return request.rank_table.empty() ? PlanNode(request, environment)
                                    : PlanServer(request, environment);
}

void RefuseToTrainAlone(const World& world, const Environment& environment) {
  if (world.launcher != Launcher::kNone) return;
  std::optional<Setting> count = NodesOfPlatform(environment);
  if (!count) count = FirstVariable(environment, {"VC_WORKER_NUM"});
  if (!count || ParseInt(count->text) == 1) return;
  throw Error(count->where,
              fmt::format("it is {}, but each of these nodes would train alone", count->text),
              "put the word launch before train; to train alone, unset the variable");
}

bool MayMeetStrays(const World& world, const Environment& environment) {
  const bool started_apart = world.launcher == Launcher::kCaffeLaunch ||
                             world.launcher == Launcher::kVariables ||
                             world.launcher == Launcher::kRankTable;
  return started_apart && !environment.Has("DOPPIO_JOB_ID");
}

std::vector<std::string> EnvironmentOf(PlannedRank rank, int restarts) {
  rank.variables[kRestartCount] = std::to_string(restarts);
  std::vector<std::string> assignments;
  assignments.reserve(rank.variables.size());
  for (const auto& [name, value] : rank.variables) {
    assignments.push_back(fmt::format("{}={}", name, value));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = NameIn(*entry);
    if (rank.variables.contains(name) || IsListed(name, kOfOuterLaunchers)) continue;
    assignments.emplace_back(*entry);
  }
  return assignments;
}

bool IsRestart(const Environment& environment) {
  return ParseInt(environment.Text(kRestartCount)).value_or(0) > 0;
}

int FreePort() {
  const int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address{.sin_family = AF_INET};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const bool found = bind(probe, generic, size) == 0 && getsockname(probe, generic, &size) == 0;
  close(probe);
  return found ? ntohs(address.sin_port) : kUsualPort;
}

bool MayBeLogged(std::string_view assignment) { return IsListed(NameIn(assignment), kLoggable); }

}  // namespace doppio
