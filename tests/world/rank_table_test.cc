#include "world/rank_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "variables.h"
#include "world/world.h"

namespace doppio {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kOneServer = R"({"version": "1.0", "status": "completed", "server_count": "1",
  "server_list": [{"server_id": "127.0.0.1", "host_nic_ip": "reserve", "device": [
    {"device_id": "6", "device_ip": "127.9.0.6", "rank_id": "0"},
    {"device_id": "7", "device_ip": "127.9.0.7", "rank_id": "1"}]}]})";

constexpr const char* kNamed = R"({"version": "1.0", "status": "completed", "server_count": "2",
  "server_list": [
    {"server_id": "east", "host_ip": "127.0.1.2", "device": [
      {"device_id": "3", "device_ip": "127.9.0.3", "rank_id": "2"}]},
    {"server_id": "west", "host_ip": "127.0.1.1", "device": [
      {"device_id": "5", "device_ip": "127.9.0.5", "rank_id": "1"},
      {"device_id": "4", "device_ip": "127.9.0.4", "rank_id": "0"}]}]})";
constexpr const char* kNamedMapping = "west (127.0.1.1) 0:4 1:5; east (127.0.1.2) 2:3";

constexpr const char* kPods =
    R"({"status":"completed","server_list":[)"
    R"({"device":[{"device_id":"1","rank_id":"0"}],"server_id":"127.0.8.1",)"
    R"("host_ip":"127.0.8.1","container_ip":"127.0.1.1"},)"
    R"({"device":[{"device_id":"2","rank_id":"1"}],"server_id":"127.0.8.1",)"
    R"("host_ip":"127.0.8.1","container_ip":"127.0.1.2"}],"server_count":"2","version":"1.0"})";
constexpr const char* kPodsMapping = "127.0.8.1 (127.0.1.1) 0:1; 127.0.8.1 (127.0.1.2) 1:2";

constexpr const char* kOldPods = R"({"status": "completed", "group_count": "1", "group_list": [
  {"group_name": "w", "device_count": "3", "instance_count": "2", "instance_list": [
    {"pod_name": "run3-w-10", "server_id": "127.0.1.2", "devices": [{"device_id": "0"}]},
    {"pod_name": "run3-w-9", "server_id": "127.0.1.1",
     "devices": [{"device_id": "3"}, {"device_id": "2"}]}]}]})";

constexpr const char* kOldLab = R"({"board_id": "0x002f", "deploy_mode": "lab", "group_count": "1",
  "group_list": [{"device_num": "2", "server_num": "1", "instance_count": "2", "instance_list": [
    {"devices": [{"device_id": "2"}], "rank_id": "1", "server_id": "127.0.0.1"},
    {"devices": [{"device_id": "3"}], "rank_id": "0", "server_id": "127.0.0.1"}]}],
  "para_plane_nic_name": ["eth2", "eth3"], "status": "completed"})";

constexpr const char* kSuperPods = R"({"status": "completed", "version": "1.2", "server_list": [
    {"server_id": "a", "device": [{"device_id": "0", "super_device_id": "8", "rank_id": "0"}]},
    {"server_id": "b", "device": [{"device_id": "0", "host_port": "16665", "rank_id": "1"}]}],
  "super_pod_list": [{"super_pod_id": "0", "server_list": [{"server_id": "b"}]},
                     {"super_pod_id": "1", "server_list": [{"server_id": "a"}]}]})";

constexpr const char* kClusters = R"({"status": "completed", "version": "1.0", "server_list": [
    {"server_id": "s_a", "server_ip": "127.0.1.1", "host_ip": "127.0.8.1", "pod_ip": "127.0.0.1",
     "device": [{"device_id": "0", "rank_id": "0", "dpu_ip": "127.7.0.1", "numa_id": ""}]},
    {"server_id": "s_b", "server_ip": "127.0.1.2", "pod_ip": "127.0.0.1",
     "device": [{"device_id": "0", "rank_id": "1"}]}],
  "cluster_list": [{"cluster_id": "x", "az_id": "z", "server_list": [{"server_id": "s_a"}]},
                   {"cluster_id": "y", "az_id": "z", "server_list": [{"server_id": "s_b"}]}]})";

// With every `from` replaced.
std::string Edit(std::string text, std::string_view from, std::string_view to) {
  EXPECT_THAT(text, HasSubstr(from));
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

// Such as "ID (ADDRESS) RANK:DEVICE RANK:DEVICE under SWITCH; ...".
std::string Mapping(const RankTable& table) {
  std::vector<std::string> servers;
  for (const RankTable::Server& server : table.servers) {
    std::string text = fmt::format("{} ({})", server.id, server.address);
    for (const auto& [device, rank] : server.devices) text += fmt::format(" {}:{}", rank, device);
    for (const std::string& name : server.switches) text += " under " + name;
    servers.push_back(text);
  }
  return fmt::format("{}", fmt::join(servers, "; "));
}

std::string MappingOf(const std::string& text) {
  const test::TempDir dir;
  return Mapping(ReadRankTable(dir.Write("t.json", text), milliseconds(0)));
}

World DetectTable(const std::string& table, const std::string& variables) {
  const test::TempDir dir;
  const std::string file = dir.Write("t.json", table);
  return DetectWorld(test::Variables(fmt::format("RANK_TABLE_FILE={} {}", file, variables)),
                     milliseconds(0));
}

TEST(RankTable, ReadsEveryForm) {
  const struct {
    const char* why;
    std::string text;
    const char* mapping;
  } kCases[] = {
      {"the upper cards", kOneServer, "127.0.0.1 (127.0.0.1) 0:6 1:7"},
      {"uneven servers, out of order", kNamed, kNamedMapping},
      {"two pods on one machine", kPods, kPodsMapping},
      {"the old template, without ranks", kOldPods,
       "127.0.1.1 (127.0.1.1) 0:3 1:2; 127.0.1.2 (127.0.1.2) 2:0"},
      {"an instance for each card", kOldLab, "127.0.0.1 (127.0.0.1) 0:3 1:2"},
      {"super-pods", kSuperPods, "a (a) 0:0 under super_pod 1; b (b) 1:0 under super_pod 0"},
      {"clusters", kClusters,
       "s_a (127.0.1.1) 0:0 under cluster x; s_b (127.0.1.2) 1:0 under cluster y"},
      {"both",
       Edit(
           kSuperPods, R"("version")",
           R"("cluster_list": [{"cluster_id": 4, "server_list": [{"server_id": "a"}]}], "version")"),
       "a (a) 0:0 under cluster 4 under super_pod 1; b (b) 1:0 under super_pod 0"},
      {"an empty device_ip", Edit(kNamed, "127.9.0.3", ""), kNamedMapping},
      {"dashes for one", Edit(kNamed, "127.9.0.3", "-.-.-.-"), kNamedMapping},
      {"none", Edit(kNamed, R"("device_ip": "127.9.0.3",)", ""), kNamedMapping},
      {"bare numbers", Edit(Edit(Edit(kNamed, "\"2\"", "2"), "\"4\"", "4"), "\"1.0\"", "1.0"),
       kNamedMapping},
      {"a byte order mark and CRLF", "\xEF\xBB\xBF" + Edit(kNamed, "\n", "\r\n"), kNamedMapping},
      {"comments", Edit(kNamed, "\n", " // \"a\": [\n"), kNamedMapping},
      {"an empty container_ip", Edit(kNamed, "\"host_ip", R"("container_ip": "", "host_ip)"),
       kNamedMapping},
  };
  for (const auto& [why, text, mapping] : kCases) EXPECT_EQ(MappingOf(text), mapping) << why;
}

TEST(RankTable, OrdersRanksAsNumbersAndReadsWhatItWrites) {
  RankTable table{.servers = {{.id = "a \"1\"", .address = "127.0.1.1"}, {"b", "b"}}};
  for (int rank = 0; rank < 24; ++rank)
    table.servers[rank % 2].devices.push_back({30 - rank, rank});
  EXPECT_EQ(table.size(), 24);
  EXPECT_EQ(MappingOf(FormatRankTable(table)), Mapping(table));
}

TEST(RankTable, RefusesNamingFileFieldAndValue) {
  const auto named = [](const char* from, const char* to) { return Edit(kNamed, from, to); };
  const struct {
    std::string text;
    const char* message;
  } kCases[] = {
      {named(R"("rank_id": "1")", R"("rank_id": "2")"),
       R"(server_list[1].device[0].rank_id is "2", and so is server_list[0].device[0].rank_id)"},
      {named(R"("rank_id": "2")", R"("rank_id": "3")"),
       R"(server_list[0].device[0].rank_id is "3", but no device has rank_id 2)"},
      {named(R"("rank_id": "2")", R"("rank_id": -2)"), "rank_id is -2, but must be a whole number"},
      {named(R"("rank_id": "2")", R"("rank_id": [2])"), "rank_id is an array, but must be a text"},
      {named(R"(, "rank_id": "2")", ""), "server_list[0].device[0] has no rank_id"},
      {named(R"("device_id": "5")", R"("device_id": "4")"),
       R"(device[1].device_id is "4", and so)"},
      {named(R"(count": "2")", R"(count": "3")"), R"(server_count is "3", but the table lists 2)"},
      {named(R"("1.0")", R"("2.0")"), R"(version is "2.0", but only)"},
      {named("completed", "done"), R"(status is "done")"},
      {named("127.0.1.2", "reserve me"), R"(host_ip is "reserve me", which is not an address)"},
      {named(R"("server_id": "east",)", ""), "server_list[0] has no server_id"},
      {named(R"("1.0")", "1e999"), "a number that is too large"},
      {Edit(kOldPods, "w-9", "w"),
       R"(instance_list[1].pod_name is "run3-w", but without a rank_id)"},
      {Edit(kOldPods, R"(device_count": "3")", R"(device_count": "4")"), R"(device_count is "4")"},
      {Edit(kOldLab, R"("rank_id": "1",)", ""), "instance_list[0].devices[0] has no rank_id"},
      {Edit(kClusters, R"([{"server_id": "s_b"}])", R"([{"server_id": "s_c"}])"),
       R"(cluster_list[1].server_list[0].server_id is "s_c", but no server has that id)"},
      {Edit(kClusters, R"([{"server_id": "s_b"}])", R"([{"server_id": "s_a"}])"),
       "already in cluster x"},
      {"{}", "the table has no server_list"},
      {R"({"server_list": []})", "lists no device"},
      {R"({"server_list": [{"server_id": "a", "device": []}]})",
       "device is an array, but it is empty"},
      {"[1]", "the table is an array, but must be an object"},
      {std::string("{\0}\0", 4), "UTF-16"},
      {R"({"status": "initializing"})", R"(still empty or "initializing" after 0 s)"},
  };
  for (const auto& row : kCases) {
    EXPECT_THAT(test::ErrorOf([&] { return MappingOf(row.text); }),
                testing::AllOf(HasSubstr("t.json: error: "), HasSubstr(row.message)));
  }
  EXPECT_THAT(test::ErrorOf([&] { return MappingOf(named(R"("west",)", R"("west")")); }),
              HasSubstr("t.json:5: error: the rank table is not JSON: syntax error"));
}

TEST(RankTable, TakesEveryCutForOne) {
  const std::string whole = kClusters;
  for (size_t size = 1; size < whole.size(); ++size) {
    ASSERT_THAT(test::ErrorOf([&] { return MappingOf(whole.substr(0, size)); }),
                HasSubstr("ends before"))
        << size;
  }
}

TEST(RankTable, WaitsThroughEveryStageOfARewrite) {
  const test::TempDir dir;
  const std::string file = dir.Write("t.json", R"({"status":"initializing"})");
  std::future<RankTable> table =
      std::async(std::launch::async, ReadRankTable, file, kDefaultConnectTimeout);
  const std::string partial = Edit(Edit(kOneServer, "completed", "initializing"), "\"1\",", "2,");
  for (const std::string& stage : {std::string(), partial, std::string(kPods, 70)}) {
    ASSERT_EQ(table.wait_for(milliseconds(150)), std::future_status::timeout) << stage;
    dir.Write("t.json", stage);
  }
  ASSERT_EQ(table.wait_for(milliseconds(150)), std::future_status::timeout);
  dir.Write("t.json", kPods);
  EXPECT_EQ(Mapping(table.get()), kPodsMapping);
}

TEST(RankTable, PlacesARank) {
  const World world = DetectTable(kNamed, "RANK_ID=1 RANK_SIZE=3 DEVICE_ID=5");
  EXPECT_EQ(world.launcher, Launcher::kRankTable);
  EXPECT_THAT((std::vector{world.rank, world.size, world.local_rank, world.local_size}),
              ElementsAre(1, 3, 1, 2));
  EXPECT_THAT(world.device_ids, ElementsAre(4, 5));
  EXPECT_EQ(world.master.address, "127.0.1.1");
  EXPECT_EQ(world.master.port, 29504);

  const World last = DetectTable(kNamed, "RANK_ID=2");
  EXPECT_EQ(std::pair(last.local_rank, last.local_size), std::pair(0, 1));
  EXPECT_EQ(std::pair(last.master.port, last.master.job_id),
            std::pair(world.master.port, world.master.job_id));
  EXPECT_NE(DetectTable(kOneServer, "RANK_ID=0").master.job_id, world.master.job_id);
  EXPECT_THAT(DetectTable(kClusters, "RANK_ID=1").switches, ElementsAre("cluster y"));
}

TEST(RankTable, TakesTheMasterFromVariablesBeforeTheTable) {
  const Master master = DetectTable(kNamed, "RANK_ID=0 MASTER_ADDR=b MASTER_PORT=7").master;
  EXPECT_EQ(std::pair(master.address, master.port), std::pair(std::string("b"), 7));
  const Master by_name = DetectTable(Edit(kNamed, "host_ip", "note"), "RANK_ID=0").master;
  EXPECT_EQ(by_name.address, "west");
  EXPECT_THAT(by_name.address_setting, HasSubstr("t.json or MASTER_ADDR"));
  EXPECT_EQ(DetectTable(kNamed, "RANK_ID=0 DOPPIO_LAUNCH=1").master.port_setting, "--master_port");
}

TEST(RankTable, CountsUnlessAnMpiLauncherStartedAllItsRanks) {
  const auto under_mpirun = [](int size) {
    return DetectTable(kNamed,
                       fmt::format("RANK_ID=0 OMPI_COMM_WORLD_SIZE={} OMPI_COMM_WORLD_RANK=0 "
                                   "OMPI_COMM_WORLD_LOCAL_SIZE=1 OMPI_COMM_WORLD_LOCAL_RANK=0",
                                   size));
  };
  EXPECT_EQ(under_mpirun(2).launcher, Launcher::kRankTable);
  EXPECT_EQ(under_mpirun(3).launcher, Launcher::kOpenMpi);
}

TEST(RankTable, RefusesVariablesThatDisagree) {
  const struct {
    const char* variables;
    const char* variable;
    const char* table;
  } kCases[] = {
      {"RANK_ID=0 RANK_SIZE=8", "RANK_SIZE: error: it is 8", "t.json has 3 ranks"},
      {"RANK_ID=1 DEVICE_ID=1", "DEVICE_ID: error: it is 1", "t.json gives rank 1 device 5"},
      {"RANK_SIZE=3", "RANK_ID: error: it is not set", "t.json has the ranks 0 to 2"},
      {"RANK_ID=3", "RANK_ID: error: it is 3", "t.json has the ranks 0 to 2"},
      {"RANK_ID=job-0", "RANK_ID: error: it is job-0", "t.json has the ranks 0 to 2"},
  };
  for (const auto& row : kCases) {
    EXPECT_THAT(test::ErrorOf([&] { return DetectTable(kNamed, row.variables); }),
                testing::AllOf(HasSubstr(row.variable), HasSubstr(row.table)));
  }
  const std::string nameless = Edit(Edit(kNamed, "host_ip", "note"), "west", "rack 1");
  EXPECT_THAT(test::ErrorOf([&] { return DetectTable(nameless, "RANK_ID=0"); }),
              testing::AllOf(HasSubstr("\"rack 1\""), HasSubstr("MASTER_ADDR")));
}

}  // namespace
}  // namespace doppio
