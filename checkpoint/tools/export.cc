#include "checkpoint/tools/export.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <system_error>

#include "base/text.h"
#include "checkpoint/tools/export_files.h"
#include "checkpoint/tools/export_layout.h"
#include "checkpoint/tools/export_rows.h"

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;
using Kind = ExportArray::Kind;

// A batch's rows are spread over all partitions, so a small one would read each stored page often.
constexpr size_t kBatchBytes = 32 << 20;
constexpr size_t kMaxBatchRows = 1 << 19;

absl::Status SyncAndClose(WritableFile& file) {
  TK_RETURN_IF_ERROR(file.Sync());
  return file.Close();
}

// Works in two passes. The first finds what to write, as a file's header must give every size: for
// a table that is its ids in order, which go to disk. The second looks up their weights.
class Exporter {
 public:
  // `before` is null unless only changes are wanted.
  Exporter(FileSystem& fs, const Path& output, const PinnedReader* before,
           const PinnedReader& after, ReadMeter& meter)
      : before_(before),
        after_(after),
        meter_(meter),
        files_(fs, output),
        ids_(fs, files_.NewScratch()),
        deleted_ids_(fs, files_.NewScratch()) {}

  absl::Status Plan(const std::string& name) {
    const TensorView before = TensorView::Of(before_, name);
    const TensorView after = TensorView::Of(&after_, name);
    if (!after) {
      result_.dropped.push_back(name);
      return absl::OkStatus();
    }
    return after.tensor->spec.is_table() ? PlanTable(before, after) : PlanDense(before, after);
  }

  absl::StatusOr<ExportResult> Write(std::optional<uint64_t> max_file_size) && {
    const ExportMetadata metadata = Metadata();
    TK_ASSIGN_OR_RETURN(const std::vector<ExportArrays> parts,
                        PlanFiles(groups_, metadata, max_file_size));
    std::vector<std::string> names;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Path path = files_.PartPath(i, parts.size());
      TK_RETURN_IF_ERROR(WritePart(path, parts[i], metadata));
      names.push_back(path.filename());
    }
    if (parts.size() > 1) {
      result_.index = files_.IndexPath();
      TK_ASSIGN_OR_RETURN(DraftFile* const file, files_.Create(*result_.index));
      TK_RETURN_IF_ERROR(file->Append(EncodeIndex(parts, names, metadata)));
      TK_RETURN_IF_ERROR(SyncAndClose(*file));
    }
    TK_RETURN_IF_ERROR(meter_.Finish());
    TK_RETURN_IF_ERROR(files_.Publish());
    return std::move(result_);
  }

 private:
  // Where a table's ids start in the two spools.
  struct Starts {
    int64_t ids;
    int64_t deleted_ids;
  };

  absl::Status PlanTable(const TensorView& before, const TensorView& after) {
    const TensorSpec& spec = after.tensor->spec;
    const Starts starts = starts_[spec.name] = {ids_.size(), deleted_ids_.size()};
    PairWalk walk(before && before.tensor->spec.is_table() ? before : TensorView{}, after, meter_);
    TK_RETURN_IF_ERROR(VisitChangedRows(
        walk, [&](ChangedRow row) { return (row.deleted ? deleted_ids_ : ids_).Add(row.id); }));
    const int64_t rows = ids_.size() - starts.ids;
    const int64_t deleted = deleted_ids_.size() - starts.deleted_ids;
    groups_.push_back(
        {{Kind::kIds, spec.name, {rows}}, {Kind::kWeight, spec.name, {rows, spec.shape[0]}}});
    if (before_ != nullptr) groups_.push_back({{Kind::kDeletedIds, spec.name, {deleted}}});
    result_.tensors.push_back({spec.name, /*is_table=*/true, rows, deleted});
    return absl::OkStatus();
  }

  absl::Status PlanDense(const TensorView& before, const TensorView& after) {
    const TensorSpec& spec = after.tensor->spec;
    bool same = before && SameLayout(before.tensor->spec, spec);
    if (same) {
      TK_RETURN_IF_ERROR(PairWalk(before, after, meter_)
                             .Visit(kDensePartition, kFirstId, [&](const BlockPair& pair) {
                               return same = pair.same_weights();
                             }));
    }
    if (same) return absl::OkStatus();
    groups_.push_back({{Kind::kDense, spec.name, spec.shape}});
    result_.tensors.push_back({spec.name});
    return absl::OkStatus();
  }

  ExportMetadata Metadata() const {
    ExportMetadata metadata = {{"version", absl::StrCat(after_.manifest().version)}};
    if (before_ != nullptr) metadata["since"] = absl::StrCat(before_->manifest().version);
    // No name has a slash.
    if (!result_.dropped.empty()) metadata["dropped"] = absl::StrJoin(result_.dropped, "/");
    return metadata;
  }

  absl::Status WritePart(const Path& path, const ExportArrays& arrays,
                         const ExportMetadata& metadata) {
    TK_ASSIGN_OR_RETURN(DraftFile* const file, files_.Create(path));
    const std::string header = EncodeHeader(arrays, metadata);
    TK_RETURN_IF_ERROR(file->Append(header));
    uint64_t size = header.size();
    for (const ExportArray& array : arrays) {
      TK_RETURN_IF_ERROR(array.kind == Kind::kDense ? WriteDense(array, *file)
                                                    : WriteRows(array, *file));
      size += array.size();
    }
    result_.files.push_back({path, size});
    return SyncAndClose(*file);
  }

  absl::Status WriteDense(const ExportArray& array, WritableFile& file) {
    const BlockLayout layout(TensorView::Of(&after_, array.tensor).tensor->spec);
    absl::Status status;
    TK_RETURN_IF_ERROR(after_.reader->VisitFrom(
        array.tensor, kDensePartition, 0, [&](int64_t id, BlockBytes bytes) {
          status = file.Append(WeightsOf(layout, id, bytes));
          status.Update(meter_.Add(bytes.size()));
          return status.ok();
        }));
    return status;
  }

  absl::Status WriteRows(const ExportArray& array, WritableFile& file) {
    const bool deleted = array.kind == Kind::kDeletedIds;
    const Starts starts = starts_.at(array.tensor);
    const int64_t first = (deleted ? starts.deleted_ids : starts.ids) + array.first_row;
    const int64_t rows = array.shape[0];
    if (rows == 0) return absl::OkStatus();
    const size_t row_bytes = array.size() / rows;
    const size_t batch = std::min(kMaxBatchRows, kBatchBytes / row_bytes);
    std::vector<int64_t> ids;
    for (int64_t done = 0; done < rows; done += std::ssize(ids)) {
      ids.resize(std::min<size_t>(batch, rows - done));
      TK_RETURN_IF_ERROR((deleted ? deleted_ids_ : ids_).Read(first + done, ids));
      TK_RETURN_IF_ERROR(array.holds_ids() ? file.Append(std::as_bytes(std::span(ids)))
                                           : WriteWeights(array.tensor, ids, row_bytes, file));
    }
    return absl::OkStatus();
  }

  absl::Status WriteWeights(const std::string& table, std::span<const int64_t> ids,
                            size_t row_bytes, WritableFile& file) {
    weights_.resize(ids.size() * row_bytes);
    size_t found = 0;
    uint64_t bytes_read = 0;
    const auto take = [&](size_t i, BlockBytes bytes) {
      std::memcpy(&weights_[i * row_bytes], bytes.data(), row_bytes);
      ++found;
      bytes_read += bytes.size();
    };
    TK_RETURN_IF_ERROR(
        LookUpRows(TensorView::Of(&after_, table), ids, /*range=*/before_ == nullptr, take));
    if (found != ids.size()) {
      return absl::DataLossError(absl::StrCat("version ", after_.manifest().version,
                                              " is corrupt: it lists rows of ", base::Quote(table),
                                              " that cannot be looked up"));
    }
    TK_RETURN_IF_ERROR(file.Append(weights_));
    return meter_.Add(bytes_read);
  }

  const PinnedReader* before_;
  const PinnedReader& after_;
  ReadMeter& meter_;
  ExportFiles files_;
  IdSpool ids_;
  IdSpool deleted_ids_;
  std::map<std::string, Starts> starts_;
  std::vector<ExportArrays> groups_;
  std::vector<std::byte> weights_;
  ExportResult result_;
};

absl::StatusOr<std::set<std::string>> ChooseTensors(const PinnedReader* before,
                                                    const PinnedReader& after,
                                                    const std::vector<std::string>& wanted) {
  for (const std::string& name : wanted) {
    if (!TensorView::Of(before, name))
      TK_RETURN_IF_ERROR(after.manifest().FindTensor(name).status());
  }
  std::set<std::string> names(wanted.begin(), wanted.end());
  for (const PinnedReader* reader : {before, &after}) {
    if (reader == nullptr || !wanted.empty()) continue;
    for (const SavedTensor& tensor : reader->manifest().tensors) names.insert(tensor.spec.name);
    std::erase_if(names, IsInternalTensor);
  }
  return names;
}

// As if everything had changed.
uint64_t BytesToRead(const PinnedReader* before, const PinnedReader& after,
                     const std::set<std::string>& names) {
  uint64_t bytes = 0;
  for (const std::string& name : names) {
    const TensorView view = TensorView::Of(&after, name);
    if (!view) continue;
    const int passes = before != nullptr || view.tensor->spec.is_table() ? 2 : 1;
    bytes += TensorView::Of(before, name).block_bytes() + (passes * view.block_bytes());
  }
  return bytes;
}

}  // namespace

absl::Status CheckExportOutput(FileSystem& fs, const Path& output) {
  const auto refuse = [&](absl::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot export to ", output.string(), ": ", why,
                     "; name a file in a folder that you can write to"));
  };
  const absl::StatusOr<FileInfo> info = fs.Stat(output);
  if (!output.has_filename() || (info.ok() && info->is_directory)) return refuse("it is a folder");
  std::error_code ignored;
  const std::filesystem::file_status kind = std::filesystem::symlink_status(output, ignored);
  if (is_other(kind) || is_symlink(kind))
    return refuse("it is a link, a pipe or a device, which renaming would replace");
  ExportFiles probe(fs, output);
  const absl::Status created = probe.Create(output).status();
  return created.ok() || absl::IsResourceExhausted(created)
             ? created
             : refuse(absl::IsNotFound(created) ? "its folder does not exist" : created.message());
}

absl::StatusOr<ExportResult> ExportCheckpoint(const CheckpointStore& store, Version version,
                                              const ExportOptions& options,
                                              const ReadProgress& progress) {
  if (options.since > version) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--since ", *options.since, " is later than version ", version, "; give an earlier one"));
  }
  TK_ASSIGN_OR_RETURN(const PinnedReader after, PinnedReader::Open(store, version));
  PinnedReader since;
  if (options.since) {
    TK_ASSIGN_OR_RETURN(since, PinnedReader::Open(store, *options.since));
  }
  const PinnedReader* const before = options.since ? &since : nullptr;
  TK_ASSIGN_OR_RETURN(const std::set<std::string> names,
                      ChooseTensors(before, after, options.tensors));
  TK_RETURN_IF_ERROR(CheckExportOutput(store.fs(), options.output));
  ReadMeter meter(progress, BytesToRead(before, after, names));
  Exporter exporter(store.fs(), options.output, before, after, meter);
  for (const std::string& name : names) TK_RETURN_IF_ERROR(exporter.Plan(name));
  return std::move(exporter).Write(options.max_file_size);
}

}  // namespace tensorkeep::checkpoint
