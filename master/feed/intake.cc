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
  absl::flat_hash_set<uint64_t> waiting;  // The inodes and times of files that are not yet taken.
  displaced_ = {};
  for (const data::ListedFile& file : *files) {
    if (const auto taken = ledger.taken.find(HashText(file.path)); taken != ledger.taken.end()) {
      absent.erase(taken->first);
      if (taken->second.attributes == file.attributes) continue;
      displaced_.AddChanged(taken->second);
    }
    waiting.insert(file.attributes.modified_ns);
    if (const uint64_t inode = DataFolder::Inode(file.path); inode != 0) waiting.insert(inode);
    const bool is_complete = folder_.IsComplete(file);
    if (bad_.IsResting(file, absl::Now())) continue;
    if (is_complete) complete_.push_back(file);
    unfinished_ += !is_complete && file.attributes.size > 0;
  }
  // One list can miss a file that is being moved, and a new file may turn out to be a moved one.
  gone_.clear();
  for (const uint64_t key : absent) {
    const FileState& file = ledger.taken.at(key);
    displaced_.AddAbsent(file);
    if (absent_.contains(key) && !waiting.contains(file.attributes.modified_ns) &&
        !waiting.contains(file.inode)) {
      gone_.insert(key);
    }
  }
  absent_ = std::move(absent);
  return absl::OkStatus();
}

absl::Status Intake::Take(Ledger& ledger, const std::stop_token& stop) {
  const auto is_full = [&ledger] { return ledger.taken.size() >= Ledger::kMaxFiles; };
  if (is_full()) ForgetGoneFiles(ledger, std::nullopt);
  if (is_full()) {
    return absl::ResourceExhaustedError(absl::StrCat("the job has taken ", Ledger::kMaxFiles,
                                                     " files that are still there; delete some"));
  }
  const absl::Time end = absl::Now() + kTakeFor;
  for (int count = 0;
       has_complete_files() && !is_full() && count < kMostFilesAtOnce && absl::Now() < end;
       ++count) {
    const data::ListedFile& file = complete_[next_++];
    const absl::Status taken = TakeFile(file, ledger, stop);
    if (absl::IsCancelled(taken)) return taken;
    // Only now, since a volume that is not mounted looks like an empty folder.
    if (taken.ok()) ForgetGoneFiles(ledger, folder_.PatternOf(file.path));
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
  Portion portion = {.path = file.path,
                     .file = {.attributes = file.attributes,
                              .inode = DataFolder::Inode(file.path),
                              .pattern = folder_.PatternOf(file.path)}};
  TK_ASSIGN_OR_RETURN(portion.file.hash, DataFolder::Hash(file, file.attributes.size));
  TK_ASSIGN_OR_RETURN(const FileState start, TakenStart(portion, ledger));
  portion.first_record = start.records;
  Inspection found = {start.records};
  if (start.attributes.size < file.attributes.size) {
    TK_ASSIGN_OR_RETURN(found, inspect_(file.path, ledger.EncodingOf(ledger.end_batch()), stop));
  }
  TK_ASSIGN_OR_RETURN(const data::FileAttributes after, folder_.Describe(file.path));
  if (after != file.attributes) return data::FileChanged(file.path);
  portion.file.records = found.records;
  if (found.data) TK_RETURN_IF_ERROR(ExtendEncoding(found.data->encoding(), ledger));
  const FileState replaced = std::exchange(ledger.taken[HashText(file.path)], portion.file);
  // It may have been renamed. Under a key that is no path's, it counts as absent.
  if (replaced.inode != 0 && replaced.inode != portion.file.inode) {
    ledger.taken[replaced.inode] = replaced;
  }
  if (portion.records() <= 0) return absl::OkStatus();
  ledger.Append(std::move(portion));
  on_portion_(ledger.portions.back(), std::move(found));
  return absl::OkStatus();
}

absl::StatusOr<FileState> Intake::TakenStart(const Portion& whole, const Ledger& ledger) const {
  std::vector<FileState> candidates = displaced_.Candidates(whole.file);
  if (const auto own = ledger.taken.find(HashText(whole.path)); own != ledger.taken.end()) {
    candidates.push_back(own->second);
  }
  FileState longest;
  for (const FileState& candidate : candidates) {
    const uint64_t size = candidate.attributes.size;
    if (size <= longest.attributes.size || size > whole.file.attributes.size) continue;
    uint64_t hash = whole.file.hash;
    if (size < whole.file.attributes.size) {
      TK_ASSIGN_OR_RETURN(hash, DataFolder::Hash({whole.path, whole.file.attributes}, size));
    }
    if (hash == candidate.hash) longest = candidate;
  }
  return longest;
}

void Intake::ForgetGoneFiles(Ledger& ledger, std::optional<uint64_t> pattern) const {
  absl::flat_hash_set<uint64_t> unsaved;
  for (const Portion& portion : ledger.portions) {
    if (portion.end_batch > ledger.saved_batches) unsaved.insert(HashText(portion.path));
  }
  for (const uint64_t key : gone_) {
    const auto file = ledger.taken.find(key);
    if (file == ledger.taken.end() || unsaved.contains(key)) continue;
    if (!pattern || file->second.pattern == *pattern) ledger.taken.erase(file);
  }
}

}  // namespace tensorkeep::master
