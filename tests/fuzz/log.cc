// A shard's update log, as docs/design/log.md describes it.

#include <absl/strings/match.h>

#include <algorithm>
#include <cstring>

#include "checkpoint/log/reader.h"
#include "checkpoint/log/update_log.h"
#include "core/cluster.h"
#include "core/hash.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/fuzz/samples.h"
#include "tests/fuzz/target.h"

namespace tensorkeep::fuzz {
namespace {

std::string Encoded(const checkpoint::LogRecord& record) {
  return checkpoint::EncodeRecord(record).ToString();
}

std::string WithSize(std::string_view message) {
  return base::Bytes::Own(std::vector<uint64_t>{message.size()}).ToString() + std::string(message);
}

std::vector<std::string> SampleMessages() {
  std::vector<std::string> messages;
  for (const checkpoint::LogRecord& record : SampleRecords()) {
    messages.push_back(Encoded(record).substr(sizeof(uint64_t)));
  }
  return messages;
}

bool RunRecord(Input input) {
  const uint8_t cuts = input.Choice();
  const bool add_sizes = input.Flag();
  std::string payload;
  for (const std::string_view part : input.Parts()) {
    payload += add_sizes ? WithSize(part) : std::string(part);
  }
  const absl::StatusOr<checkpoint::LogRecord> record =
      checkpoint::DecodeRecord(base::Bytes(payload));
  const absl::StatusOr<checkpoint::LogRecord> from_pieces =
      checkpoint::DecodeRecord(InPieces(payload, cuts));
  Require(record.status() == from_pieces.status(), "cuts do not change the verdict");
  if (!record.ok()) {
    RequireRefusal(record.status(), {absl::StatusCode::kInvalidArgument});
    return false;
  }
  const std::string encoded = Encoded(*record);
  Require(Encoded(*from_pieces) == encoded, "cuts do not change a record");
  Require(Encoded(Must(checkpoint::DecodeRecord(base::Bytes(encoded)))) == encoded,
          "a record reads back");
  return true;
}

std::vector<std::string> RecordSeeds() {
  std::vector<std::string> seeds;
  for (const std::string& message : SampleMessages()) {
    seeds.push_back(Input::Of({2, 0}, {WithSize(message)}));
    seeds.push_back(Input::Of({5, 1}, {message, message}));
  }
  return seeds;
}

struct LogReading {
  std::vector<checkpoint::LogEntry> entries;
  absl::Status status;
  std::optional<checkpoint::LogReader> reader;
};

// One log in memory. File 0 is its head, and the others are its segments.
class MemoryLog {
 public:
  MemoryLog() { Must(checkpoint::MakeDirectories(fs_, place_.Folder())); }

  std::string File(uint64_t file) { return Must(checkpoint::ReadFile(fs_, PathOf(file))); }
  void Put(uint64_t file, std::string_view bytes) {
    Must(checkpoint::WriteFileAtomically(fs_, PathOf(file), bytes));
  }
  void Remove(uint64_t file) { Must(fs_.Remove(PathOf(file))); }
  void ForgetLength() { Must(fs_.Remove(place_.LengthPath())); }
  void Reboot() { ++place_.boot; }

  // An empty record starts a segment. Versions count the others. Returns the last segment.
  uint64_t Write(const std::vector<std::optional<checkpoint::LogRecord>>& records, bool close) {
    const auto log = Must(checkpoint::UpdateLog::Create(place_, Lock(), Durability::kProcess,
                                                        checkpoint::kFirstSegment, 0));
    uint64_t segment = checkpoint::kFirstSegment;
    Version version = 0;
    for (const std::optional<checkpoint::LogRecord>& record : records) {
      if (record) {
        Must(log->Append(*record, ++version));
      } else {
        segment = Must(log->Roll({}, version));
      }
    }
    if (close) Must(log->Close());
    return segment;
  }

  LogReading Read() const {
    LogReading reading;
    reading.status = ReadInto(reading);
    if (reading.status.ok()) return reading;
    RequireRefusal(reading.status,
                   {absl::StatusCode::kDataLoss, absl::StatusCode::kFailedPrecondition});
    Require(absl::StrContains(reading.status.message(), place_.Folder().string()),
            "a refusal names the log");
    return reading;
  }

  // What recovery does with a log that it could read to its end.
  void CheckResumes(const LogReading& before) {
    const checkpoint::LogRecord added = checkpoint::StreamOpened{99};
    Must(Must(checkpoint::UpdateLog::Resume(*before.reader, Lock(), Durability::kProcess,
                                            checkpoint::kFirstSegment))
             ->Append(added, 0));
    const LogReading after = Read();
    Must(after.status);
    Require(after.entries.size() == before.entries.size() + 1 &&
                Encoded(after.entries.back().record) == Encoded(added),
            "a resumed log has its old records, and then the new one");
  }

 private:
  std::filesystem::path PathOf(uint64_t file) const {
    return file == 0 ? place_.HeadPath() : place_.SegmentPath(file);
  }

  checkpoint::ShardLock Lock() const {
    return Must(checkpoint::ShardLock::Take(place_.store, place_.shard, absl::ZeroDuration()));
  }

  absl::Status ReadInto(LogReading& reading) const {
    TK_ASSIGN_OR_RETURN(reading.reader, checkpoint::LogReader::Open(place_));
    TK_RETURN_IF_ERROR(reading.reader->Seek(checkpoint::kFirstSegment));
    while (true) {
      TK_ASSIGN_OR_RETURN(std::optional<checkpoint::LogEntry> entry, reading.reader->Next());
      if (!entry) return absl::OkStatus();
      reading.entries.push_back(*std::move(entry));
    }
  }

  checkpoint::FaultFileSystem fs_;
  checkpoint::LogPlace place_ = {
      .store = checkpoint::CheckpointStore("/job", fs_), .shard = 3, .incarnation = 7, .boot = 1};
};

// Gives the header at `offset` the checksums that docs/design/log.md asks for, and returns the
// offset after its payload, or the file's end.
size_t SealRecord(std::string& file, uint64_t number, size_t offset) {
  checkpoint::RecordHeader header;
  std::memcpy(&header, &file[offset], sizeof(header));
  const auto payload = std::string_view(file).substr(offset + sizeof(header), header.size);
  header.payload_checksum = HashText(payload);
  header.checksum =
      HashBytes(std::as_bytes(std::span(&header, 1)).first(32), HashCombine(number, offset));
  std::memcpy(&file[offset], &header, sizeof(header));
  return offset + sizeof(header) + payload.size();
}

// A record without the magic stays as it is, with all after it, so a sealed file may still be torn.
void SealRecords(std::string& file, uint64_t number) {
  for (size_t offset = 0;
       file.size() - offset >= checkpoint::kRecordHeaderBytes &&
       std::string_view(file).substr(offset).starts_with(checkpoint::RecordHeader::kMagic);) {
    offset = SealRecord(file, number, offset);
  }
}

void CheckIsInFiles(const checkpoint::LogEntry& entry, const std::vector<std::string>& files) {
  const auto [segment, offset] = entry.position;
  std::string file = files.at(segment);
  Require(SealRecord(file, segment, offset) == offset + entry.bytes && file == files[segment],
          "an entry is a whole record with the right checksums");
  const base::Bytes payload(file.substr(offset + checkpoint::kRecordHeaderBytes,
                                        entry.bytes - checkpoint::kRecordHeaderBytes));
  Require(Encoded(Must(checkpoint::DecodeRecord(payload))) == Encoded(entry.record),
          "an entry holds its record's payload");
}

// The parts are a log's files.
bool RunLogFiles(Input input) {
  const bool seal = input.Flag();
  MemoryLog log;
  if (input.Flag()) log.Reboot();
  std::vector<std::string> files;
  for (const std::string_view part : input.Parts()) {
    const uint64_t number = files.size();
    std::string& file = files.emplace_back(part);
    if (seal) SealRecords(file, number);
    log.Put(number, file);
  }
  const LogReading reading = log.Read();
  checkpoint::LogPosition end;
  for (const checkpoint::LogEntry& entry : reading.entries) {
    CheckIsInFiles(entry, files);
    const auto [segment, offset] = entry.position;
    Require(entry.position == end ||
                (segment > end.segment && offset == checkpoint::LogSegment::kFirstOffset),
            "no record is skipped");
    end = {segment, offset + entry.bytes};
  }
  if (reading.reader) {
    if (const absl::Status last = reading.reader->LastVersion().status(); !last.ok()) {
      RequireRefusal(last, {absl::StatusCode::kDataLoss, absl::StatusCode::kFailedPrecondition});
    }
  }
  if (reading.status.ok()) log.CheckResumes(reading);
  return reading.status.ok();
}

std::vector<std::string> LogFileSeeds() {
  const std::vector<checkpoint::LogRecord> samples = SampleRecords();
  std::vector<std::optional<checkpoint::LogRecord>> records(samples.begin(), samples.end());
  records.insert(records.begin() + 3, std::nullopt);
  std::vector<std::string> seeds;
  for (const bool close : {false, true}) {
    MemoryLog log;
    log.Write(records, close);
    for (const uint8_t seal : {0, 1}) {
      seeds.push_back(Input::Of({seal, 0}, {log.File(0), log.File(1), log.File(2)}));
    }
  }
  return seeds;
}

struct LogDamage {
  enum Kind : uint8_t { kFlip, kCut, kRemoval, kKinds };

  Kind kind = kFlip;
  uint64_t file = 0;
  uint64_t offset = 0;
  bool in_open_tail = false;  // In the changes of the last segment, which nothing vouches for.
  bool rebooted = false;
};

// The table of damage in docs/design/log.md.
void CheckVerdict(const LogDamage& damage, const LogReading& whole, const LogReading& damaged) {
  const size_t kept = damaged.entries.size();
  Require(kept <= whole.entries.size(), "damage makes up no record");
  for (size_t i = 0; i < kept; ++i) {
    Require(Encoded(damaged.entries[i].record) == Encoded(whole.entries[i].record) &&
                damaged.entries[i].version == whole.entries[i].version,
            "what is left is a true start of the log");
  }
  const auto before_damage = [&](const checkpoint::LogEntry& entry) {
    return entry.position.segment < damage.file ||
           entry.position.offset + entry.bytes <= damage.offset;
  };
  const auto sound = static_cast<size_t>(std::ranges::count_if(whole.entries, before_damage));
  const bool torn =
      damage.in_open_tail &&
      (damage.kind == LogDamage::kCut ||
       (damage.kind == LogDamage::kFlip && damage.rebooted && sound + 1 == whole.entries.size()));
  if (damaged.status.ok()) {
    Require(damage.kind != LogDamage::kRemoval && kept == (torn ? sound : whole.entries.size()),
            "only a torn tail is dropped without an error");
  } else {
    RequireRefusal(damaged.status, {absl::StatusCode::kDataLoss});
    Require(!torn || damage.kind != LogDamage::kCut, "a record that was cut short is no loss");
  }
}

// The real writer logs the parts, of which an empty one starts a segment. Then one file is damaged.
bool RunDamagedLog(Input input) {
  const bool close = input.Flag();
  LogDamage damage = {.kind = static_cast<LogDamage::Kind>(input.Choice() % LogDamage::kKinds),
                      .file = input.Choice(),
                      .offset = input.Choice() * 256U,
                      .rebooted = input.Flag()};
  damage.offset += input.Choice();
  const int flipped_bits = std::max<int>(input.Choice(), 1);
  std::vector<std::optional<checkpoint::LogRecord>> records;
  std::vector<std::string> expected;
  for (const std::string_view part : input.Parts()) {
    records.emplace_back();
    if (part.empty()) continue;
    absl::StatusOr<checkpoint::LogRecord> record =
        checkpoint::DecodeRecord(base::Bytes(WithSize(part)));
    if (!record.ok()) return false;
    expected.push_back(Encoded(*record));
    records.back() = *std::move(record);
  }

  MemoryLog log;
  const uint64_t last_segment = log.Write(records, close);
  if (damage.rebooted) log.Reboot();
  const LogReading whole = log.Read();
  Must(whole.status);
  Require(
      std::ranges::equal(whole.entries, expected, {},
                         [](const checkpoint::LogEntry& entry) { return Encoded(entry.record); }) &&
          Must(whole.reader->LastVersion()) == std::ssize(expected),
      "a log reads back");
  Require(whole.reader->CheckComplete().ok() == (close || !damage.rebooted),
          "an open log is not trusted after its machine has stopped");

  damage.file %= last_segment + 1;
  std::string file = log.File(damage.file);
  damage.offset %= file.size();
  const bool has_length = flipped_bits % 2 == 1;
  if (!has_length) log.ForgetLength();
  damage.in_open_tail = !close && !has_length && damage.file == last_segment &&
                        damage.offset >= checkpoint::LogSegment::kFirstOffset;
  file[damage.offset] = static_cast<char>(file[damage.offset] ^ flipped_bits);
  if (damage.kind == LogDamage::kCut) file.resize(damage.offset);
  log.Put(damage.file, file);
  if (damage.kind == LogDamage::kRemoval) log.Remove(damage.file);

  const LogReading damaged = log.Read();
  CheckVerdict(damage, whole, damaged);
  if (damaged.status.ok()) log.CheckResumes(damaged);
  return true;
}

std::vector<std::string> DamagedLogSeeds() {
  const std::vector<std::string> messages = SampleMessages();
  const std::vector<std::string> parts = {messages[0], "", messages[2], messages[4]};
  std::vector<std::string> seeds;
  for (const uint8_t kind : {LogDamage::kFlip, LogDamage::kCut, LogDamage::kRemoval}) {
    for (const uint8_t file : {0, 1, 2}) {
      for (const uint8_t offset : {70, 170}) {  // In the last segment: a header, the last payload.
        seeds.push_back(Input::Of({0, kind, file, 0, 0, offset, 1}, parts));
        seeds.push_back(Input::Of({0, kind, file, 0, 0, offset, 2}, parts));
        seeds.push_back(Input::Of({0, kind, file, 0, 1, offset, 2}, parts));
        seeds.push_back(Input::Of({1, kind, file, 0, 0, offset, 1}, parts));
      }
    }
  }
  return seeds;
}

}  // namespace

Target LogTarget() {
  return {"log",
          {{"record", RunRecord, RecordSeeds},
           {"files", RunLogFiles, LogFileSeeds},
           {"damage", RunDamagedLog, DamagedLogSeeds}}};
}

}  // namespace tensorkeep::fuzz
