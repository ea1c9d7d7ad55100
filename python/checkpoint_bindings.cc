#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <limits>

#include "checkpoint/blocks/reader.h"
#include "checkpoint/mirror/mirror.h"
#include "model/scorer.h"
#include "python/bridge.h"
#include "python/saved_search.h"
#include "python/search.h"
#include "rpc/interruption.h"

namespace tensorkeep::python {
namespace {

// How much is read between two looks for Ctrl-C, and in one step of a scan.
constexpr size_t kFloatsPerStep = size_t{1} << 20;
constexpr size_t kIdsPerLookup = 4096;

struct PinnedCheckpoint {
  checkpoint::CheckpointPin pin;
  std::unique_ptr<checkpoint::CheckpointReader> reader;
  std::vector<std::string> tags;
  SavedSearch search;
};

// A column's name, the UTF-8 text of its cells, and where each of those begins and the last ends.
using ColumnFields = std::tuple<std::string, nb::bytes, Array<const int64_t>>;

data::TextColumn ToColumn(const ColumnFields& fields) {
  const auto& [name, bytes, starts] = fields;
  const std::string_view text(bytes.c_str(), bytes.size());
  data::TextColumn column(name);
  for (size_t i = 1; i < starts.size(); ++i) {
    column.Add(text.substr(starts.data()[i - 1], starts.data()[i] - starts.data()[i - 1]));
  }
  return column;
}

struct ScanPosition {
  int32_t partition = 0;
  int64_t id = std::numeric_limits<int64_t>::min();
};

struct ScannedRows {
  std::vector<int64_t> ids;
  std::vector<float> weights;
};

// Passes over temporary checkpoints, which belong to an evaluation and are about to go.
absl::StatusOr<Version> NewestPermanent(const checkpoint::CheckpointStore& store) {
  TK_ASSIGN_OR_RETURN(const std::vector<Version> versions, store.Versions());
  for (size_t i = versions.size(); i-- > 0;) {
    TK_ASSIGN_OR_RETURN(const checkpoint::CheckpointInfo info, store.ReadMarkers(versions[i]));
    if (!info.temporary) return info.version;
  }
  return absl::NotFoundError(absl::StrCat(store.job_dir().string(), " holds no checkpoint"));
}

absl::StatusOr<std::shared_ptr<PinnedCheckpoint>> OpenPinned(
    const std::string& dir, const std::optional<std::string>& tag_or_number) {
  const checkpoint::CheckpointStore store = checkpoint::OpenCheckpoints(dir);
  TK_ASSIGN_OR_RETURN(const Version version,
                      tag_or_number ? store.Resolve(*tag_or_number) : NewestPermanent(store));
  auto opened = std::make_shared<PinnedCheckpoint>();
  TK_ASSIGN_OR_RETURN(opened->pin, store.Pin(version));
  TK_ASSIGN_OR_RETURN(opened->reader, checkpoint::CheckpointReader::Open(store, version));
  TK_ASSIGN_OR_RETURN(checkpoint::CheckpointInfo info, store.ReadMarkers(version));
  opened->tags = std::move(info.tags);
  return opened;
}

// Reads a table's rows or a dense tensor's slices, a few at a time.
absl::Status ReadBlocks(const checkpoint::CheckpointReader& reader, const TensorSpec& spec,
                        std::span<const int64_t> ids, std::span<float> out) {
  const BlockLayout layout(spec);
  if (out.size() != layout.TotalWidth(ids)) {
    return absl::InvalidArgumentError("the output does not have the size of what is read");
  }
  const size_t step = std::min(kIdsPerLookup, kFloatsPerStep / layout.width());
  while (!ids.empty()) {
    if (rpc::Interruption::Requested()) return absl::CancelledError("the read was interrupted");
    const std::span<const int64_t> some = ids.first(std::min(step, ids.size()));
    const size_t floats = layout.TotalWidth(some);
    TK_RETURN_IF_ERROR(reader.ReadWeights(spec.name, some, out.first(floats)));
    ids = ids.subspan(some.size());
    out = out.subspan(floats);
  }
  return absl::OkStatus();
}

// Reads the rows that follow `position`, and moves it on. Empty once the table has been read.
absl::StatusOr<ScannedRows> ScanOn(const checkpoint::CheckpointReader& reader,
                                   const TensorSpec& table, ScanPosition& position) {
  const size_t width = table.elements();
  ScannedRows rows;
  bool full = false;
  const auto take = [&](int64_t id, checkpoint::BlockBytes bytes) {
    position.id = id;
    full = rows.weights.size() >= kFloatsPerStep;
    if (full) return false;
    rows.ids.push_back(id);
    rows.weights.resize(rows.weights.size() + width);
    std::memcpy(std::span(rows.weights).last(width).data(), bytes.data(), width * sizeof(float));
    return true;
  };
  while (position.partition < kPartitionCount) {
    TK_RETURN_IF_ERROR(reader.VisitFrom(table.name, position.partition, position.id, take));
    if (full) break;
    position = {.partition = position.partition + 1};
  }
  return rows;
}

// Python's _core.Checkpoint, which keeps its version from being deleted while it is open.
class BoundCheckpoint {
 public:
  BoundCheckpoint(const nb::bytes& dir, const std::optional<std::string>& tag_or_number)
      : checkpoint_(Blocking([&, path = std::string(dir.c_str(), dir.size())] {
                      return OpenPinned(path, tag_or_number);
                    }),
                    "checkpoint reader") {}

  void Close() { checkpoint_.Take(); }

  Version version() const { return checkpoint_.Get()->reader->manifest().version; }
  std::vector<std::string> tags() const { return checkpoint_.Get()->tags; }

  // Each tensor with its number of blocks.
  std::vector<std::pair<TensorSpec, int64_t>> Tensors() const {
    const auto checkpoint = checkpoint_.Get();
    std::vector<std::pair<TensorSpec, int64_t>> tensors;
    for (const checkpoint::SavedTensor& tensor : checkpoint->reader->manifest().tensors) {
      tensors.emplace_back(tensor.spec, tensor.blocks());
    }
    return tensors;
  }

  void ReadRows(const TensorSpec& table, const Array<const int64_t>& ids,
                const Array<float>& out) const {
    const auto checkpoint = checkpoint_.Get();
    Blocking([&] { return ReadBlocks(*checkpoint->reader, table, SpanOf(ids), SpanOf(out)); });
  }

  void ReadDense(const TensorSpec& dense, const Array<float>& out) const {
    const auto checkpoint = checkpoint_.Get();
    const std::vector<int64_t> slices = BlockLayout(dense).SlicesOf(0, 1);
    Blocking([&] { return ReadBlocks(*checkpoint->reader, dense, slices, SpanOf(out)); });
  }

  nb::tuple Scan(const TensorSpec& table, ScanPosition& position) const {
    const auto checkpoint = checkpoint_.Get();
    ScannedRows rows = Blocking([&] { return ScanOn(*checkpoint->reader, table, position); });
    return nb::make_tuple(ToNumpy(std::move(rows.ids)), ToNumpy(std::move(rows.weights)));
  }

  nb::tuple Search(const std::string& table, const QueryFields& fields) const {
    const auto checkpoint = checkpoint_.Get();
    const SearchQuery query = ToQuery(fields);
    return ToArrays(
        Blocking([&] { return checkpoint->search.Search(*checkpoint->reader, table, query); }));
  }

  nb::object Predict(const std::vector<ColumnFields>& fields, const std::string& date_order) const {
    const auto checkpoint = checkpoint_.Get();
    const checkpoint::CheckpointReader& reader = *checkpoint->reader;
    std::vector<data::TextColumn> columns;
    std::ranges::transform(fields, std::back_inserter(columns), ToColumn);
    std::optional<DateOrder> order;
    for (const DateOrder known : {DateOrder::kDayFirst, DateOrder::kMonthFirst}) {
      if (date_order == DateOrderName(known)) order = known;
    }
    const auto read = [&](const TensorSpec& spec, std::span<const int64_t> ids,
                          std::span<float> out) { return ReadBlocks(reader, spec, ids, out); };
    return ToNumpy(Blocking([&]() -> absl::StatusOr<std::vector<float>> {
      TK_ASSIGN_OR_RETURN(const auto scorer,
                          model::Scorer::Load(reader.manifest().job, order, read));
      return scorer->Score(columns, read);
    }));
  }

 private:
  ProcessLocal<PinnedCheckpoint> checkpoint_;
};

}  // namespace

void BindCheckpoint(nb::module_& module) {
  nb::class_<ScanPosition>(module, "ScanPosition").def(nb::init<>());
  const auto as_is = nb::arg().noconvert();
  nb::class_<BoundCheckpoint>(module, "Checkpoint")
      .def(nb::init<const nb::bytes&, const std::optional<std::string>&>(), nb::arg(),
           nb::arg().none())
      .def("close", &BoundCheckpoint::Close)
      .def_prop_ro("version", &BoundCheckpoint::version)
      .def_prop_ro("tags", &BoundCheckpoint::tags)
      .def("tensors", &BoundCheckpoint::Tensors)
      .def("read_rows", &BoundCheckpoint::ReadRows, nb::arg(), nb::arg(), as_is)
      .def("read_dense", &BoundCheckpoint::ReadDense, nb::arg(), as_is)
      .def("scan", &BoundCheckpoint::Scan)
      .def("search", &BoundCheckpoint::Search)
      .def("predict", &BoundCheckpoint::Predict);
}

}  // namespace tensorkeep::python
