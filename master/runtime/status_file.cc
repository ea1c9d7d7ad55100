#include "master/runtime/status_file.h"

#include <absl/strings/str_format.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>
#include <utility>

#include "base/json.h"
#include "base/text.h"

namespace tensorkeep::master {
namespace {

using StatusJson = nlohmann::ordered_json;

StatusJson TimeToJson(std::optional<absl::Time> time) {
  if (!time) return nullptr;
  return absl::FormatTime("%E4Y-%m-%dT%H:%M:%E3SZ", *time, absl::UTCTimeZone());
}

StatusJson ItemToJson(const Condition& condition) {
  return {{"type", ConditionName(condition.type)},
          {"status", condition.holds ? "True" : "False"},
          {"reason", condition.reason},
          {"message", condition.message},
          {"last_update_time", TimeToJson(condition.updated)},
          {"last_transition_time", TimeToJson(condition.since)}};
}

StatusJson ItemToJson(const NodeStatus& node) {
  StatusJson json = {{"role", launcher::RoleName(node.node.role)},
                     {"id", node.node.id},
                     {"name", launcher::NodeName(node.node)},
                     {"state", NodeStateName(node.state)},
                     {"pid", node.pid ? StatusJson(*node.pid) : StatusJson()},
                     {"restarts", node.restarts}};
  if (!node.pod.empty()) json["pod"] = node.pod;
  if (!node.obstacle.empty()) json["reason"] = node.obstacle;
  if (node.size) {
    json["rows"] = node.size->rows;
    json["memory_bytes"] = node.size->memory_bytes;
    if (node.size->memory_budget > 0) json["memory_budget"] = node.size->memory_budget;
    if (const std::optional<SpillStatus>& spill = node.size->spill) {
      json["spill"] = {{"rows_on_disk", spill->cold_rows},
                       {"disk_bytes", spill->disk_bytes},
                       {"hit_rate", spill->hit_rate},
                       {"read_seconds", spill->read_seconds}};
    }
  }
  if (node.lag_bytes) json["lag_bytes"] = *node.lag_bytes;
  return json;
}

StatusJson ItemToJson(const StatusEvent& event) {
  return {{"time", TimeToJson(event.time)},
          {"type", event.warning ? "Warning" : "Normal"},
          {"reason", event.reason},
          {"message", event.message}};
}

StatusJson FeedToJson(const FeedStatus& feed) {
  StatusJson json = {{"files_saved", feed.files_saved}, {"files_waiting", feed.files_waiting},
                     {"last_saved", feed.last_saved},   {"bad_files", feed.bad_files},
                     {"errors", feed.errors},           {"scored_records", feed.metrics.records}};
  for (const auto& [name, field] : metrics::kProgressiveMetrics) {
    if (const std::optional<double> value = feed.metrics.*field) json[name] = *value;
  }
  return json;
}

template <class Items>
StatusJson ItemsToJson(const Items& items) {
  StatusJson list = StatusJson::array();
  for (const auto& item : items) list.push_back(ItemToJson(item));
  return list;
}

StatusJson CountsToJson(std::map<launcher::Role, RoleCounts> counts) {
  for (const launcher::Role role :
       {launcher::Role::kMaster, launcher::Role::kShard, launcher::Role::kWorker}) {
    counts.try_emplace(role);
  }
  counts.erase(launcher::Role::kIncoming);
  StatusJson replicas;
  for (const auto& [role, count] : counts) {
    replicas[launcher::RoleName(role)] = {
        {"active", count.active}, {"succeeded", count.succeeded}, {"failed", count.failed}};
  }
  return replicas;
}

// The ...FromJson functions throw, as the JSON library does. DecodeStatus catches it all.

// `last` is the enum's highest value.
template <class Enum>
Enum EnumFromJson(const StatusJson& json, Enum last, std::string (*name_of)(Enum)) {
  const std::string name = json;
  for (int value = 0; value <= static_cast<int>(last); ++value) {
    if (name_of(static_cast<Enum>(value)) == name) return static_cast<Enum>(value);
  }
  throw std::runtime_error("unknown name " + base::Quote(name));
}

// The limit leaves room to add to it.
template <class Integer>
Integer CountFromJson(const StatusJson& json) {
  constexpr uint64_t kLimit = std::numeric_limits<Integer>::max() / 2;
  if (json.is_number_unsigned() && json.get<uint64_t>() <= kLimit) return json.get<Integer>();
  throw std::runtime_error("a count is not a whole number in its range");
}

std::optional<absl::Time> TimeFromJson(const StatusJson& json) {
  if (json.is_null()) return std::nullopt;
  const std::string text = json;
  absl::Time time;
  if (absl::ParseTime(absl::RFC3339_full, text, &time, nullptr)) return time;
  throw std::runtime_error(base::Quote(text) + " is not a time");
}

Condition ConditionFromJson(const StatusJson& json) {
  return {.type = EnumFromJson(json.at("type"), ConditionType::kSuspended, ConditionName),
          .holds = json.at("status") == "True",
          .reason = json.at("reason"),
          .message = json.at("message"),
          .updated = TimeFromJson(json.at("last_update_time")).value_or(absl::UnixEpoch()),
          .since = TimeFromJson(json.at("last_transition_time")).value_or(absl::UnixEpoch())};
}

NodeStatus NodeFromJson(const StatusJson& json) {
  NodeStatus node = {
      .node = {EnumFromJson(json.at("role"), launcher::Role::kIncoming, launcher::RoleName),
               CountFromJson<int32_t>(json.at("id"))},
      .state = EnumFromJson(json.at("state"), NodeState::kStopped, NodeStateName),
      .restarts = CountFromJson<int32_t>(json.at("restarts")),
      .pod = json.value("pod", ""),
      .obstacle = json.value("reason", "")};
  if (!json.at("pid").is_null()) node.pid = CountFromJson<int>(json.at("pid"));
  if (json.contains("lag_bytes")) node.lag_bytes = CountFromJson<int64_t>(json.at("lag_bytes"));
  if (json.contains("rows")) {
    node.size = {
        CountFromJson<int64_t>(json.at("rows")), CountFromJson<int64_t>(json.at("memory_bytes")),
        json.contains("memory_budget") ? CountFromJson<int64_t>(json.at("memory_budget")) : 0};
    if (json.contains("spill")) {
      const StatusJson& spill = json.at("spill");
      node.size->spill = {CountFromJson<int64_t>(spill.at("rows_on_disk")),
                          CountFromJson<int64_t>(spill.at("disk_bytes")),
                          spill.at("hit_rate").get<double>(),
                          spill.at("read_seconds").get<double>()};
    }
  }
  return node;
}

StatusEvent EventFromJson(const StatusJson& json) {
  return {.time = TimeFromJson(json.at("time")).value_or(absl::UnixEpoch()),
          .warning = json.at("type") == "Warning",
          .reason = json.at("reason"),
          .message = json.at("message")};
}

FeedStatus FeedFromJson(const StatusJson& json) {
  FeedStatus feed = {.files_saved = CountFromJson<int64_t>(json.at("files_saved")),
                     .files_waiting = CountFromJson<int64_t>(json.at("files_waiting")),
                     .last_saved = json.at("last_saved"),
                     .bad_files = CountFromJson<int64_t>(json.at("bad_files")),
                     .errors = json.at("errors").get<std::vector<std::string>>(),
                     .metrics = {CountFromJson<int64_t>(json.at("scored_records"))}};
  for (const auto& [name, field] : metrics::kProgressiveMetrics) {
    if (json.contains(name)) feed.metrics.*field = json.at(name).get<double>();
  }
  return feed;
}

// Release 0.1.0 stored a job that was stopped as Failed, with all of its nodes.
void ReadStopAsSuspension(JobStatus& status) {
  if (status.state() != ConditionType::kFailed || status.conditions.back().reason != "Stopped")
    return;
  status.conditions.back().type = ConditionType::kSuspended;
  for (NodeStatus& node : status.nodes) {
    if (node.state == NodeState::kFailed) node.state = NodeState::kStopped;
  }
}

JobStatus StatusFromJson(const StatusJson& json) {
  JobStatus status = {.version = CountFromJson<Version>(json.at("version")),
                      .address = json.at("address"),
                      .page = json.value("page", ""),
                      .start_time = TimeFromJson(json.at("start_time")),
                      .completion_time = TimeFromJson(json.at("completion_time"))};
  for (const StatusJson& item : json.at("conditions")) {
    status.conditions.push_back(ConditionFromJson(item));
  }
  for (const launcher::Role role : {launcher::Role::kMaster, launcher::Role::kShard,
                                    launcher::Role::kWorker, launcher::Role::kStandby}) {
    if (role == launcher::Role::kStandby && !json.at("replicas").contains("standby")) continue;
    const StatusJson& count = json.at("replicas").at(launcher::RoleName(role));
    status.counts[role] = {CountFromJson<int64_t>(count.at("active")),
                           CountFromJson<int64_t>(count.at("succeeded")),
                           CountFromJson<int64_t>(count.at("failed"))};
  }
  for (const StatusJson& item : json.at("nodes")) status.nodes.push_back(NodeFromJson(item));
  for (const StatusJson& item : json.at("events")) status.Add(EventFromJson(item));
  if (json.contains("promotions"))
    status.promotions = CountFromJson<int64_t>(json.at("promotions"));
  if (json.contains("move")) {
    const StatusJson& move = json.at("move");
    status.move = {CountFromJson<int32_t>(move.at("from")), CountFromJson<int32_t>(move.at("to")),
                   CountFromJson<int64_t>(move.at("rows_moved")),
                   CountFromJson<int64_t>(move.at("rows"))};
  }
  if (json.contains("following")) status.following = FeedFromJson(json.at("following"));
  ReadStopAsSuspension(status);
  return status;
}

// ReadFile() takes the size by name, and the name may be another file's by the time it is opened.
absl::StatusOr<std::string> ReadReplaceableFile(checkpoint::FileSystem& fs,
                                                const std::filesystem::path& path) {
  constexpr size_t kMaxBytes = 64 << 20;
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<checkpoint::ReadableFile> file, fs.Open(path));
  std::string text;
  for (size_t room = 64 << 10; text.size() < kMaxBytes; room *= 2) {
    const size_t offset = text.size();
    text.resize(offset + room);
    TK_ASSIGN_OR_RETURN(
        const size_t size,
        file->Read(offset, std::as_writable_bytes(std::span(text).subspan(offset))));
    text.resize(offset + size);
    if (size < room) break;
  }
  return text;
}

}  // namespace

std::filesystem::path StatusPath(const checkpoint::CheckpointStore& store) {
  return store.job_dir() / "status.json";
}

std::string EncodeStatus(const JobStatus& status) {
  StatusJson json = {{"format_version", kStatusFormat},
                     {"state", ConditionName(status.state())},
                     {"version", status.version},
                     {"address", status.address},
                     {"conditions", ItemsToJson(status.conditions)},
                     {"start_time", TimeToJson(status.start_time)},
                     {"completion_time", TimeToJson(status.completion_time)},
                     {"replicas", CountsToJson(status.counts)},
                     {"nodes", ItemsToJson(status.nodes)},
                     {"events", ItemsToJson(status.events)}};
  if (!status.page.empty()) json["page"] = status.page;
  if (status.counts.contains(launcher::Role::kStandby)) json["promotions"] = status.promotions;
  if (const std::optional<MoveStatus>& move = status.move) {
    json["move"] = {{"from", move->from},
                    {"to", move->to},
                    {"rows_moved", move->rows_moved},
                    {"rows", move->rows}};
  }
  if (status.following) json["following"] = FeedToJson(*status.following);
  // Messages quote file names and logs, which may hold any bytes.
  return base::DumpJson(json);
}

absl::StatusOr<JobStatus> DecodeStatus(const std::string& text, const std::string& path) {
  try {
    const StatusJson json = StatusJson::parse(text);
    const auto format = CountFromJson<int32_t>(json.at("format_version"));
    if (format <= kStatusFormat) return StatusFromJson(json);
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has format %d, and this build reads %d; use a newer one", path, format, kStatusFormat));
  } catch (const std::exception& error) {
    return absl::DataLossError(absl::StrFormat(
        "%s is damaged (%s); the job does not need it, and its next master writes a new one", path,
        error.what()));
  }
}

absl::Status WriteStatus(const checkpoint::CheckpointStore& store, const JobStatus& status) {
  return base::WriteFileAtomically(store.fs(), StatusPath(store), EncodeStatus(status) + "\n",
                                   base::Outlasts::kProcess);
}

absl::StatusOr<std::optional<JobStatus>> ReadStatus(const checkpoint::CheckpointStore& store) {
  const absl::StatusOr<std::string> text = ReadReplaceableFile(store.fs(), StatusPath(store));
  if (absl::IsNotFound(text.status())) return std::optional<JobStatus>();
  TK_RETURN_IF_ERROR(text.status());
  TK_ASSIGN_OR_RETURN(JobStatus status, DecodeStatus(*text, StatusPath(store)));
  return std::optional(std::move(status));
}

}  // namespace tensorkeep::master
