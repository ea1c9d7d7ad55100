#include "host/control/log_files.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "launcher/process_launcher.h"

namespace tensorkeep::host {
namespace {

// A longer line is passed on in pieces.
constexpr uint64_t kLogChunkBytes = 1 << 20;

std::optional<launcher::NodeId> NodeOfLog(const std::string& file_name) {
  const std::vector<std::string> parts = absl::StrSplit(file_name, absl::ByAnyChar("-."));
  const std::optional<launcher::Role> role = launcher::ParseRole(parts[0]);
  int32_t id = 0;
  if (!role || parts.size() != 3 || !absl::SimpleAtoi(parts[1], &id)) return std::nullopt;
  const launcher::NodeId node = {*role, id};
  return launcher::ProcessLauncher::LogPath("", node) == file_name ? std::optional(node)
                                                                   : std::nullopt;
}

absl::StatusOr<std::string> ReadLogChunk(const checkpoint::ReadableFile& file, uint64_t begin,
                                         uint64_t end) {
  std::string chunk(std::min(end - begin, kLogChunkBytes), '\0');
  TK_ASSIGN_OR_RETURN(const size_t size,
                      file.Read(begin, std::as_writable_bytes(std::span(chunk))));
  chunk.resize(size);
  return chunk;
}

absl::StatusOr<uint64_t> StartOfLastLines(const checkpoint::ReadableFile& file, uint64_t size,
                                          int64_t lines) {
  if (lines == 0 || size == 0) return size;
  for (uint64_t end = size - 1; end > 0;) {  // The last byte starts no line, whatever it is.
    const uint64_t begin = end - std::min(end, kLogChunkBytes);
    TK_ASSIGN_OR_RETURN(const std::string chunk, ReadLogChunk(file, begin, end));
    for (size_t i = chunk.size(); i > 0; --i) {
      if (chunk[i - 1] == '\n' && --lines == 0) return begin + i;
    }
    end = begin;
  }
  return 0;
}

class LogFileReader {
 public:
  LogFileReader(const checkpoint::CheckpointStore& store, const LogQuery& query,
                const LogSink& sink)
      : store_(store), query_(query), sink_(sink) {}

  absl::Status Run() {
    for (bool first = true, last = false; !last; first = false) {
      if (!first) absl::SleepFor(absl::Milliseconds(100));
      // Asked before the logs are read, so that the last pass has all that was written.
      TK_ASSIGN_OR_RETURN(const bool more, query_.follow ? store_.IsJobLocked() : false);
      last = !more;
      TK_ASSIGN_OR_RETURN(const std::set<launcher::NodeId> nodes, NodesWithLogs());
      for (const launcher::NodeId node : nodes) {
        if (query_.Matches(node)) offsets_.emplace(node, 0);
      }
      if (last && offsets_.empty()) return NoSuchLog(nodes);
      for (const auto& [node, offset] : offsets_) {
        const absl::Status status = CatchUp(node, first ? query_.tail : std::nullopt, last);
        if (!absl::IsNotFound(status)) TK_RETURN_IF_ERROR(status);  // Anyone may remove a log.
      }
    }
    return absl::OkStatus();
  }

 private:
  std::filesystem::path folder() const { return store_.job_dir() / "logs"; }

  absl::StatusOr<std::set<launcher::NodeId>> NodesWithLogs() const {
    std::set<launcher::NodeId> nodes;
    const auto names = store_.fs().List(folder());
    if (absl::IsNotFound(names.status())) return nodes;
    TK_RETURN_IF_ERROR(names.status());
    for (const std::string& name : *names) {
      if (const std::optional<launcher::NodeId> node = NodeOfLog(name)) nodes.insert(*node);
    }
    return nodes;
  }

  absl::Status NoSuchLog(const std::set<launcher::NodeId>& nodes) const {
    if (nodes.empty() || !query_.role) {
      return absl::NotFoundError(absl::StrCat(
          folder().string(), " has no logs; give the --job-dir of a job that has run"));
    }
    const auto add_name = [](std::string* out, launcher::NodeId node) {
      *out += launcher::NodeName(node);
    };
    return absl::NotFoundError(
        absl::StrFormat("%s has no log of %s; it has those of %s", folder().string(),
                        query_.id ? launcher::NodeName({*query_.role, *query_.id})
                                  : "a " + launcher::RoleName(*query_.role),
                        absl::StrJoin(nodes, ", ", add_name)));
  }

  // Leaves an unfinished line for the next pass, unless this is the `last`.
  absl::Status CatchUp(launcher::NodeId node, std::optional<int64_t> tail, bool last) {
    const std::filesystem::path path = launcher::ProcessLauncher::LogPath(folder(), node);
    TK_ASSIGN_OR_RETURN(const checkpoint::FileInfo info, store_.fs().Stat(path));
    uint64_t& offset = offsets_.at(node);
    if (info.size < offset) offset = 0;  // It has been emptied.
    if (info.size == offset || info.is_directory) return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<checkpoint::ReadableFile> file,
                        store_.fs().Open(path));
    if (tail) {
      TK_ASSIGN_OR_RETURN(offset, StartOfLastLines(*file, info.size, *tail));
    }
    while (offset < info.size) {
      TK_ASSIGN_OR_RETURN(std::string chunk, ReadLogChunk(*file, offset, info.size));
      const size_t whole_lines = chunk.rfind('\n') + 1;
      if (whole_lines > 0 || (!last && chunk.size() < kLogChunkBytes)) chunk.resize(whole_lines);
      if (chunk.empty()) break;
      offset += chunk.size();
      if (chunk.back() == '\n') chunk.pop_back();
      TK_RETURN_IF_ERROR(sink_(node, chunk, offsets_.size() > 1));
    }
    return absl::OkStatus();
  }

  const checkpoint::CheckpointStore& store_;
  const LogQuery& query_;
  const LogSink& sink_;
  std::map<launcher::NodeId, uint64_t> offsets_;  // How far each matching log has been read.
};

}  // namespace

absl::Status ReadLogFiles(const checkpoint::CheckpointStore& store, const LogQuery& query,
                          const LogSink& sink) {
  return LogFileReader(store, query, sink).Run();
}

}  // namespace tensorkeep::host
