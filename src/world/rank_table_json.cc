#include "world/rank_table_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/json.h"
#include "world/environment.h"
#include "world/host_list.h"

namespace doppio {
namespace {

using JsonInput = nlohmann::json;

constexpr std::string_view kWriteAnew = "correct the table, or write one with caffe ranktable";

// A value of the table that knows where it stands, such as "server_list[1].device[0].rank_id".
class Field {
 public:
  Field(const std::string& file, const JsonInput& value, std::string path)
      : file_(&file), value_(&value), path_(std::move(path)) {}

  const std::string& path() const { return path_; }

  Error Fault(std::string_view cause, std::string_view fix = kWriteAnew) const {
    const std::string shown =
        value_->is_structured() ? fmt::format("an {}", value_->type_name())
                                : value_->dump(-1, ' ', false, JsonInput::error_handler_t::replace);
    return {*file_, fmt::format("{} is {}, {}", Name(), shown, cause), fix};
  }

  // Platforms write "" or null for what they do not know, so these count as absent.
  std::optional<Field> Find(const std::string& key) const {
    if (!value_->is_object()) throw Fault("but must be an object in braces");
    const auto found = value_->find(key);
    if (found == value_->end() || found->is_null()) return std::nullopt;
    if (found->is_string() && found->get_ref<const std::string&>().empty()) return std::nullopt;
    return Field(*file_, *found, path_.empty() ? key : path_ + "." + key);
  }

  Field At(const std::string& key) const {
    if (const std::optional<Field> field = Find(key)) return *field;
    throw Error(*file_, fmt::format("{} has no {}", Name(), key), kWriteAnew);
  }

  std::vector<Field> Items() const {
    if (!value_->is_array()) throw Fault("but must be a list in brackets");
    std::vector<Field> items;
    for (const JsonInput& item : *value_) {
      items.emplace_back(*file_, item, fmt::format("{}[{}]", path_, items.size()));
    }
    return items;
  }

  // The items of a list that may be absent.
  std::vector<Field> Items(const std::string& key) const {
    const std::optional<Field> list = Find(key);
    return list ? list->Items() : std::vector<Field>();
  }

  std::string Text() const {
    if (value_->is_string()) return value_->get<std::string>();
    if (value_->is_number()) return value_->dump();
    throw Fault("but must be a text or a number");
  }

  int Number() const {
    const std::optional<int> number = ParseInt(Text());
    if (!number || *number < 0) throw Fault("but must be a whole number from 0 up");
    return *number;
  }

  // A count is redundant, so it may be absent. One that is wrong shows a faulty edit.
  void CheckCount(const std::string& key, size_t count, std::string_view of) const {
    const std::optional<Field> field = Find(key);
    if (!field || std::cmp_equal(field->Number(), count)) return;
    throw field->Fault(fmt::format("but the table lists {} {}", count, of));
  }

 private:
  std::string Name() const { return path_.empty() ? "the table" : path_; }

  const std::string* file_;
  const JsonInput* value_;
  std::string path_;
};

// In a pod, server_id and host_ip are the machine's address, where the process does not listen.
std::string AddressOf(const Field& server) {
  for (const char* key : {"container_ip", "server_ip", "host_ip"}) {
    const std::optional<Field> address = server.Find(key);
    if (!address) continue;
    if (!IsHostOrAddress(address->Text())) throw address->Fault("which is not an address");
    return address->Text();
  }
  return server.At("server_id").Text();
}

// Collects the devices of either form, and checks that they make up one job.
class TableBuilder {
 public:
  int size() const { return static_cast<int>(ranks_.size()); }

  // Without a `rank_id`, the device takes the next rank.
  void Add(const Field& server, const Field& device, const std::optional<Field>& rank_id) {
    const int rank = rank_id ? rank_id->Number() : size();
    const auto [same_rank, is_new_rank] = ranks_.emplace(rank, rank_id.value_or(device));
    if (!is_new_rank) {
      throw rank_id.value_or(device).Fault(fmt::format("and so is {}", same_rank->second.path()),
                                           "give each device a rank_id of its own");
    }
    const size_t index = IndexOf(server);
    const Field device_id = device.At("device_id");
    const auto [same_device, is_new_device] =
        devices_.emplace(std::pair(index, device_id.Number()), device_id.path());
    if (!is_new_device) {
      throw device_id.Fault(fmt::format("and so is {} of the same server", same_device->second),
                            "list each device of a server once");
    }
    table_.servers[index].devices.push_back({device_id.Number(), rank});
  }

  // Hangs servers from the groups of a `kind`, such as "cluster". Call it from the top down.
  void Group(const Field& root, const std::string& kind) {
    std::map<std::string, std::string> groups;
    for (const Field& group : root.Items(kind + "_list")) {
      const std::string name = fmt::format("{} {}", kind, group.At(kind + "_id").Text());
      for (const Field& member : group.Items("server_list")) {
        const Field id = member.At("server_id");
        const auto server = indices_.lower_bound({id.Text(), ""});
        if (server == indices_.end() || server->first.first != id.Text()) {
          throw id.Fault("but no server has that id");
        }
        const std::string& known = groups.emplace(id.Text(), name).first->second;
        if (known != name) throw id.Fault(fmt::format("but that server is already in {}", known));
      }
    }
    for (RankTable::Server& server : table_.servers) {
      if (groups.contains(server.id)) server.switches.push_back(groups[server.id]);
    }
  }

  RankTable Finish() && {
    int expected = 0;
    for (const auto& [rank, field] : ranks_) {
      if (rank != expected++) {
        throw field.Fault(fmt::format("but no device has rank_id {}", expected - 1),
                          fmt::format("number the {} ranks from 0 without a gap", size()));
      }
    }
    for (RankTable::Server& server : table_.servers) {
      std::ranges::sort(server.devices, {}, &RankTable::Device::rank);
    }
    std::ranges::sort(table_.servers, {}, [](const auto& one) { return one.devices[0].rank; });
    return std::move(table_);
  }

 private:
  size_t IndexOf(const Field& server) {
    const std::string id = server.At("server_id").Text();
    const std::string address = AddressOf(server);
    const auto [entry, is_new] = indices_.emplace(std::pair(id, address), table_.servers.size());
    if (is_new) table_.servers.push_back({.id = id, .address = address});
    return entry->second;
  }

  RankTable table_;
  std::map<std::pair<std::string, std::string>, size_t> indices_;  // By id and address.
  std::map<int, Field> ranks_;
  std::map<std::pair<size_t, int>, std::string> devices_;
};

std::vector<Field> DevicesOf(const Field& server) {
  const Field list = server.At(server.Find("devices") ? "devices" : "device");
  std::vector<Field> devices = list.Items();
  if (devices.empty()) throw list.Fault("but it is empty");
  return devices;
}

void AddServerList(const Field& root, TableBuilder& builder) {
  const std::vector<Field> servers = root.At("server_list").Items();
  root.CheckCount("server_count", servers.size(), "server(s)");
  for (const Field& server : servers) {
    for (const Field& device : DevicesOf(server)) builder.Add(server, device, device.At("rank_id"));
  }
}

// The number that ends pod_name, so that worker-10 follows worker-9.
int PodNumber(const Field& instance) {
  const Field pod_name = instance.At("pod_name");
  const std::string name = pod_name.Text();
  const std::optional<int> number = ParseInt(name.substr(name.find_last_not_of("0123456789") + 1));
  if (!number) throw pod_name.Fault("but without a rank_id it must end in a number");
  return *number;
}

// The old template has a rank_id on the device, on an instance of one device, or nowhere.
std::optional<Field> OldRankId(const Field& instance, const Field& device) {
  const std::optional<Field> own = device.Find("rank_id");
  return own ? own : instance.Find("rank_id");
}

void AddGroupList(const Field& root, TableBuilder& builder) {
  const std::vector<Field> groups = root.Items("group_list");
  root.CheckCount("group_count", groups.size(), "group(s)");
  for (const Field& group : groups) {
    std::vector<Field> instances = group.Items("instance_list");
    group.CheckCount("instance_count", instances.size(), "instance(s) there");
    const bool numbered = std::ranges::any_of(instances, [](const Field& instance) {
      return OldRankId(instance, DevicesOf(instance)[0]).has_value();
    });
    if (!numbered) std::ranges::stable_sort(instances, {}, PodNumber);
    const int before = builder.size();
    for (const Field& instance : instances) {
      for (const Field& device : DevicesOf(instance)) {
        const std::optional<Field> rank_id = OldRankId(instance, device);
        builder.Add(instance, device, numbered && !rank_id ? device.At("rank_id") : rank_id);
      }
    }
    group.CheckCount("device_count", builder.size() - before, "device(s) there");
  }
}

JsonInput ParseJson(const std::string& text, const std::string& file) {
  try {
    return JsonInput::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const JsonInput::parse_error& error) {
    const size_t offset = std::min(error.byte - 1, text.size());
    const std::string where = fmt::format(
        "{}:{}", file, 1 + std::ranges::count(std::string_view(text).substr(0, offset), '\n'));
    if (offset == text.size()) {
      throw CutRankTable(where, "the rank table ends before all its brackets are closed",
                         kWriteAnew);
    }
    // The library's message starts with its own code and the place, and may quote half a letter.
    std::string cause = error.what();
    cause.erase(0, cause.find(": ") + 2);
    cause.resize(std::min(cause.find("; last read"), cause.size()));
    throw Error(where, "the rank table is not JSON: " + cause, kWriteAnew);
  } catch (const JsonInput::out_of_range&) {
    throw Error(file, "the rank table holds a number that is too large", kWriteAnew);
  }
}

}  // namespace

std::optional<RankTable> ParseRankTable(const std::string& text, const std::string& file) {
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) return std::nullopt;
  const JsonInput json = ParseJson(text, file);
  const Field root(file, json, "");
  if (const std::optional<Field> status = root.Find("status")) {
    if (status->Text() == "initializing") return std::nullopt;
    if (status->Text() != "completed") {
      throw status->Fault(R"(but must be "completed", or "initializing" until then)");
    }
  }
  const std::optional<Field> version = root.Find("version");
  if (version && version->Text() != "1" && !version->Text().starts_with("1.")) {
    throw version->Fault("but only the layouts of versions 1.x are supported");
  }

  TableBuilder builder;
  if (root.Find("group_list") && !root.Find("server_list")) {
    AddGroupList(root, builder);
  } else {
    AddServerList(root, builder);
  }
  if (builder.size() == 0) throw Error(file, "the rank table lists no device", kWriteAnew);
  builder.Group(root, "cluster");
  builder.Group(root, "super_pod");
  return std::move(builder).Finish();
}

// Numbers are strings, as other readers of tables expect.
std::string FormatRankTable(const RankTable& table) {
  std::vector<Json> servers;
  for (const RankTable::Server& server : table.servers) {
    std::vector<Json> devices;
    devices.reserve(server.devices.size());
    for (const auto& [device_id, rank] : server.devices) {
      devices.push_back(Json::Object(
          {{"device_id", std::to_string(device_id)}, {"rank_id", std::to_string(rank)}}));
    }
    Json::Members members = {{"server_id", server.id}};
    if (server.address != server.id) members.emplace_back("host_ip", server.address);
    members.emplace_back("device", Json::Array(devices));
    servers.push_back(Json::Object(members));
  }
  return Json::Object({{"status", "completed"},
                       {"version", "1.0"},
                       {"server_count", std::to_string(servers.size())},
                       {"server_list", Json::Array(servers)}})
      .ToLines();
}

}  // namespace doppio
