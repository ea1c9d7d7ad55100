#include "master/feed/intake.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>

#include <algorithm>

#include "core/hash.h"

namespace tensorkeep::master {
namespace {

// Small files share one write of the ledger.
constexpr absl::Duration kTakeFor = absl::Milliseconds(200);
constexpr int kMostFilesAtOnce = 32;

absl::Status ExtendEncoding(const data::Encoding& found, Ledger& ledger) {
  TK_ASSIGN_OR_RETURN(const data::Encoding known,
                      data::Encoding::Parse(ledger.EncodingOf(ledger.end_batch())));
  if (found.awaited_columns() < known.awaited_columns()) {
    ledger.encodings[ledger.end_batch()] = found.Serialize();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Intake::Look(const Ledger& ledger, const std::stop_token& stop) {
  if (absl::Now() < next_look_) return absl::OkStatus();
  const absl::StatusOr<std::vector<data::ListedFile>> files = folder_.List(stop);
  next_look_ = absl::Now() + folder_.pause();
  TK_RETURN_IF_ERROR(files.status());
  bad_.KeepOnly(*files);
  complete_.clear();
  next_ = unfinished_ = 0;
  absl::flat_hash_set<uint64_t> absent;
  for (const auto& [path_hash, state] : ledger.taken) absent.insert(path_hash);
  absl::flat_hash_set<int64_t> new_times;
  for (const data::ListedFile& file : *files) {
    const auto taken = ledger.taken.find(HashText(file.path));
    if (taken != ledger.taken.end()) absent.erase(taken->first);
    if (taken != ledger.taken.end() && taken->second.attributes == file.attributes) continue;
    new_times.insert(file.attributes.modified_ns);
    const bool is_complete = folder_.IsComplete(file);
    if (bad_.IsResting(file, absl::Now())) continue;
    if (is_complete) complete_.push_back(file);
    unfinished_ += !is_complete && file.attributes.size > 0;
  }
  // One list can miss a file that is being moved, and a new file may turn out to be a moved one.
  gone_.clear();
  for (const uint64_t path_hash : absent) {
    const int64_t time = ledger.taken.at(path_hash).attributes.modified_ns;
    if (absent_.contains(path_hash) && !new_times.contains(time)) gone_.insert(path_hash);
  }
  absent_ = std::move(absent);
  return absl::OkStatus();
}

absl::Status Intake::Take(Ledger& ledger, const std::stop_token& stop) {
  // Only now, since a volume that is not mounted looks like an empty folder.
  ForgetGoneFiles(ledger);
  gone_.clear();
  const absl::Time end = absl::Now() + kTakeFor;
  for (int count = 0; has_complete_files() && count < kMostFilesAtOnce && absl::Now() < end;
       ++count) {
    const data::ListedFile& file = complete_[next_++];
    const absl::Status taken = TakeFile(file, ledger, stop);
    if (absl::IsCancelled(taken)) return taken;
    const absl::StatusOr<data::FileAttributes> now =
        taken.ok() ? file.attributes : folder_.Describe(file.path);
    // An error is no fault of a file that has changed or gone since it was listed.
    if (taken.ok() || absl::IsNotFound(now.status()) || (now.ok() && *now != file.attributes)) {
      bad_.Remove(file.path);
    } else if (const absl::Status error = NamingFile(file.path, taken);
               bad_.Add(file, error, absl::Now())) {
      on_bad_file_(error);
    }
  }
  return absl::OkStatus();
}

absl::Status Intake::TakeFile(const data::ListedFile& file, Ledger& ledger,
                              const std::stop_token& stop) {
  const uint64_t path_hash = HashText(file.path);
  Portion portion = {.path = file.path, .file = {file.attributes}};
  TK_ASSIGN_OR_RETURN(portion.file.hash, DataFolder::Hash(file, file.attributes.size));
  if (NoteMove(file, portion.file.hash, ledger)) return absl::OkStatus();
  const auto before = ledger.taken.find(path_hash);
  if (before == ledger.taken.end() && ledger.taken.size() >= Ledger::kMaxFiles) {
    return absl::ResourceExhaustedError(absl::StrCat("the job has taken ", Ledger::kMaxFiles,
                                                     " files that are still there; delete some"));
  }
  if (before != ledger.taken.end() && before->second.attributes.size <= file.attributes.size) {
    TK_ASSIGN_OR_RETURN(const uint64_t start,
                        DataFolder::Hash(file, before->second.attributes.size));
    if (start == before->second.hash) portion.first_record = before->second.records;
  }

  TK_ASSIGN_OR_RETURN(Inspection found,
                      inspect_(file.path, ledger.EncodingOf(ledger.end_batch()), stop));
  TK_ASSIGN_OR_RETURN(const data::FileAttributes after, folder_.Describe(file.path));
  if (after != file.attributes) return data::FileChanged(file.path);
  portion.file.records = found.records;
  if (found.data) TK_RETURN_IF_ERROR(ExtendEncoding(found.data->encoding(), ledger));
  ledger.taken[path_hash] = portion.file;
  if (portion.records() <= 0) return absl::OkStatus();
  ledger.Append(std::move(portion));
  on_portion_(ledger.portions.back(), std::move(found));
  return absl::OkStatus();
}

bool Intake::NoteMove(const data::ListedFile& file, uint64_t hash, Ledger& ledger) {
  for (const uint64_t old_path : absent_) {
    const auto old = ledger.taken.find(old_path);
    if (old == ledger.taken.end()) continue;
    if (old->second.attributes != file.attributes || old->second.hash != hash) continue;
    ledger.taken[HashText(file.path)] = old->second;
    ledger.taken.erase(old);
    return true;
  }
  return false;
}

void Intake::ForgetGoneFiles(Ledger& ledger) const {
  absl::flat_hash_set<uint64_t> unsaved;
  for (const Portion& portion : ledger.portions) {
    if (portion.end_batch > ledger.saved_batches) unsaved.insert(HashText(portion.path));
  }
  for (const uint64_t path_hash : gone_) {
    if (!unsaved.contains(path_hash)) ledger.taken.erase(path_hash);
  }
}

}  // namespace tensorkeep::master
