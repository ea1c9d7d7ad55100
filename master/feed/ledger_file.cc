#include "master/feed/ledger_file.h"

#include <absl/strings/escaping.h>

#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "checkpoint/store/sealed_json.h"
#include "master/state/tasks/task_plan.h"
#include "proto/feed.pb.h"

namespace tensorkeep::master {
namespace {

struct PackedFile {
  uint64_t path_hash;
  uint64_t size;
  int64_t modified_ns;
  uint64_t hash;
  int64_t records;
  uint64_t inode;
  uint64_t pattern;
};
static_assert(std::endian::native == std::endian::little && sizeof(PackedFile) == 56);

bool IsWithin(int64_t value, int64_t least, int64_t most) {
  return value >= least && value <= most;
}

absl::Status OutOfItsRange() { return absl::DataLossError("it has a value that is out of range"); }

absl::Status ReadPortions(const v1::FeedFile& file, Ledger& ledger) {
  for (const v1::FeedFile::Portion& stored : file.portions()) {
    Portion portion = {.file = {{stored.size(), stored.modified_ns()},
                                stored.hash(),
                                stored.end_record(),
                                stored.inode()},
                       .first_record = stored.first_record(),
                       .is_lost = stored.is_lost()};
    if (!absl::CUnescape(stored.path(), &portion.path) ||
        !IsWithin(stored.end_record(), 1, kEndlessBatches) ||
        !IsWithin(stored.first_record(), 0, stored.end_record() - 1) ||
        ledger.end_batch() > kEndlessBatches) {
      return OutOfItsRange();
    }
    ledger.Append(std::move(portion));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> EncodeLedger(const Ledger& ledger) {
  v1::FeedFile file;
  file.set_first_version(ledger.cut.first_version);
  file.set_batch_size(ledger.cut.batch_size);
  file.set_unit(ledger.cut.unit);
  file.set_setup(ledger.setup);
  for (const Portion& portion : ledger.portions) {
    v1::FeedFile::Portion& stored = *file.add_portions();
    stored.set_path(absl::CEscape(portion.path));
    stored.set_size(portion.file.attributes.size);
    stored.set_modified_ns(portion.file.attributes.modified_ns);
    stored.set_hash(portion.file.hash);
    stored.set_first_record(portion.first_record);
    stored.set_end_record(portion.file.records);
    stored.set_inode(portion.file.inode);
    stored.set_is_lost(portion.is_lost);
  }
  file.set_earlier_batches(ledger.earlier_batches);
  file.set_earlier_records(ledger.earlier_records);
  file.set_earlier_portions(ledger.earlier_portions);
  file.set_saved_batches(ledger.saved_batches);
  std::vector<PackedFile> taken;
  taken.reserve(ledger.taken.size());
  for (const auto& [path_hash, state] : ledger.taken) {
    taken.push_back({path_hash, state.attributes.size, state.attributes.modified_ns, state.hash,
                     state.records, state.inode, state.pattern});
  }
  if (!taken.empty()) file.set_taken(taken.data(), taken.size() * sizeof(PackedFile));
  for (const auto& [first_batch, text] : ledger.encodings) {
    v1::FeedFile::Encoding& stored = *file.add_encodings();
    stored.set_first_batch(first_batch);
    stored.set_text(text);
  }
  return checkpoint::EncodeSealed(file, kFeedFormat);
}

absl::StatusOr<Ledger> DecodeLedger(const std::string& text) {
  v1::FeedFile file;
  TK_RETURN_IF_ERROR(checkpoint::DecodeSealed(text, "feed", kFeedFormat, file));
  if (!IsWithin(file.batch_size(), 1, kMaxBatchSize) || !IsWithin(file.unit(), 1, kMaxBatchSize) ||
      !IsWithin(file.earlier_batches(), 0, kEndlessBatches) ||
      !IsWithin(file.earlier_records(), 0, kEndlessBatches * kMaxBatchSize) ||
      file.taken().size() % sizeof(PackedFile) != 0) {
    return OutOfItsRange();
  }
  Ledger ledger = {.cut = {file.first_version(), file.batch_size(), file.unit()},
                   .setup = file.setup(),
                   .earlier_batches = file.earlier_batches(),
                   .earlier_records = file.earlier_records(),
                   .earlier_portions = file.earlier_portions(),
                   .saved_batches = file.saved_batches()};
  TK_RETURN_IF_ERROR(ReadPortions(file, ledger));
  for (size_t offset = 0; offset < file.taken().size(); offset += sizeof(PackedFile)) {
    PackedFile taken{};
    std::memcpy(&taken, &file.taken()[offset], sizeof(taken));
    ledger.taken[taken.path_hash] = {
        {taken.size, taken.modified_ns}, taken.hash, taken.records, taken.inode, taken.pattern};
  }
  for (const v1::FeedFile::Encoding& stored : file.encodings()) {
    ledger.encodings[stored.first_batch()] = stored.text();
  }
  return ledger;
}

absl::StatusOr<std::optional<Ledger>> FindLedger(const checkpoint::CheckpointStore& store,
                                                 const Cut& cut, int64_t first, int64_t end) {
  const auto read =
      [&](const absl::StatusOr<std::string>& text) -> absl::StatusOr<std::optional<Ledger>> {
    absl::StatusOr<Ledger> ledger = text.ok() ? DecodeLedger(*text) : text.status();
    if (absl::IsNotFound(ledger.status()) || absl::IsDataLoss(ledger.status())) return std::nullopt;
    TK_RETURN_IF_ERROR(WithContext(ledger.status(), "cannot use " + store.FeedPath().string()));
    const bool fits =
        ledger->cut == cut && ledger->earlier_batches <= first && end <= ledger->end_batch();
    return fits ? std::optional(*std::move(ledger)) : std::nullopt;
  };
  TK_ASSIGN_OR_RETURN(std::optional<Ledger> ledger,
                      read(checkpoint::ReadFile(store.fs(), store.FeedPath())));
  TK_ASSIGN_OR_RETURN(std::vector<Version> versions, store.Versions());
  for (; !ledger && !versions.empty(); versions.pop_back()) {
    const absl::StatusOr<checkpoint::Manifest> manifest = store.ReadManifest(versions.back());
    if (!manifest.ok() || manifest->feed.empty()) continue;
    TK_ASSIGN_OR_RETURN(ledger, read(manifest->feed));
  }
  return ledger;
}

}  // namespace tensorkeep::master
