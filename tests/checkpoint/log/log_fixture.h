#pragma once

#include <cstring>
#include <future>
#include <random>

#include "checkpoint/log/reader.h"
#include "checkpoint/log/update_log.h"
#include "core/cluster.h"
#include "core/hash.h"
#include "core/push_id.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/support/fragments.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {

using Path = std::filesystem::path;
using Versions = std::vector<Version>;

inline constexpr IncarnationId kIncarnation = 0xabc;
inline constexpr uint64_t kBoot = 1;
inline constexpr uint64_t kLaterBoot = 2;

inline Operation Rows(OperationKind kind, std::vector<int64_t> ids, std::vector<float> values) {
  return {kind, "users", base::Bytes::Own(std::move(ids)), base::Bytes::Own(std::move(values))};
}

inline Push PushNumber(int64_t number, size_t floats = 2) {
  return {StreamPosition{7, number},
          std::nullopt,
          {Rows(OperationKind::kGradient, {number}, std::vector<float>(floats, 1))}};
}

inline ShardLock LockOf(const LogPlace& place) {
  return ShardLock::Take(place.store, place.shard, absl::ZeroDuration()).value();
}

inline absl::StatusOr<std::vector<LogEntry>> ReadToEnd(LogReader& reader, uint64_t segment) {
  TK_RETURN_IF_ERROR(reader.CheckComplete());
  TK_RETURN_IF_ERROR(reader.Seek(segment));
  for (std::vector<LogEntry> entries;;) {
    TK_ASSIGN_OR_RETURN(std::optional<LogEntry> entry, reader.Next());
    if (!entry) return entries;
    entries.push_back(*std::move(entry));
  }
}

inline absl::StatusOr<std::vector<LogEntry>> ReadLog(const LogPlace& place,
                                                     uint64_t segment = kFirstSegment) {
  TK_ASSIGN_OR_RETURN(LogReader reader, LogReader::Open(place));
  return ReadToEnd(reader, segment);
}

// A log in which push N leads to version N.
class LogTest : public testing::Test {
 protected:
  void Create(Durability durability = Durability::kProcess) {
    log_.reset();
    ASSERT_OK_AND_ASSIGN(log_, UpdateLog::Create(place_, LockOf(place_), durability, 1, 0));
    last_ = 0;
  }

  absl::Status Resume(Durability durability = Durability::kProcess) {
    log_.reset();
    TK_ASSIGN_OR_RETURN(LogReader reader, LogReader::Open(place_));
    TK_ASSIGN_OR_RETURN(const std::vector<LogEntry> entries, ReadToEnd(reader, 1));
    last_ = entries.empty() ? 0 : entries.back().version;
    TK_ASSIGN_OR_RETURN(log_, UpdateLog::Resume(reader, LockOf(place_), durability, 1));
    return absl::OkStatus();
  }

  absl::Status Append(size_t floats = 2) {
    TK_RETURN_IF_ERROR(log_->Append(PushNumber(last_ + 1, floats), last_ + 1));
    ++last_;
    return absl::OkStatus();
  }

  // Each segment gets two pushes.
  void CreateSegments(int count, Durability durability = Durability::kProcess) {
    Create(durability);
    for (int segment = 1; segment <= count; ++segment) {
      if (segment > 1) {
        ASSERT_OK(log_->Roll({}, last_));
      }
      for (int push = 0; push < 2; ++push) ASSERT_OK(Append());
    }
  }

  absl::StatusOr<Versions> Read(uint64_t segment = kFirstSegment) const {
    TK_ASSIGN_OR_RETURN(const std::vector<LogEntry> entries, ReadLog(place_, segment));
    Versions versions;
    for (const LogEntry& entry : entries) versions.push_back(entry.version);
    return versions;
  }

  uint64_t OffsetOf(Version version) const {
    return ReadLog(place_).value().at(version - 1).position.offset;
  }
  std::string Get(const Path& path) { return ReadFile(fs_, path).value(); }
  void Put(const Path& path, const std::string& contents) {
    ASSERT_OK(fs_.Create(path).value()->Append(std::as_bytes(std::span(contents))));
  }
  static std::string Flipped(std::string contents, size_t at) {
    contents.at(at) ^= 0x10;
    return contents;
  }
  Path Segment(uint64_t number) const { return place_.SegmentPath(number); }
  static auto IsLoss(const std::string& text) {
    return StatusIs(absl::StatusCode::kDataLoss, text);
  }

  FaultFileSystem fs_;
  LogPlace place_{CheckpointStore("/job", fs_), 3, kIncarnation, kBoot};
  std::unique_ptr<UpdateLog> log_;
  Version last_ = 0;
};

}  // namespace tensorkeep::checkpoint
