#include "checkpoint/tools/export_layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/json.h"
#include "base/text.h"

namespace tensorkeep::checkpoint {
namespace {

using Json = nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";
constexpr size_t kAlignment = 8;
constexpr size_t kMaxFiles = 99'999;

Json Describe(const ExportArray& array, uint64_t begin, uint64_t end) {
  return {{"dtype", array.holds_ids() ? "I64" : "F32"},
          {"shape", array.shape},
          {"data_offsets", Json::array({begin, end})}};
}

uint64_t DataSize(const ExportArrays& arrays) {
  uint64_t size = 0;
  for (const ExportArray& array : arrays) size += array.size();
  return size;
}

// The most that the arrays can add to a header, wherever they are in the file.
uint64_t HeaderBound(const ExportArrays& arrays) {
  constexpr uint64_t kFar = std::numeric_limits<uint64_t>::max();
  Json json = Json::object();
  for (const ExportArray& array : arrays) json[array.key()] = Describe(array, kFar, kFar);
  return base::DumpJson(json).size();
}

ExportArrays RowsOf(ExportArrays group, int64_t first, int64_t count) {
  for (ExportArray& array : group) {
    array.first_row = first;
    array.shape[0] = count;
  }
  return group;
}

// Fills one file after another.
class Packer {
 public:
  Packer(uint64_t empty_size, uint64_t limit) : empty_size_(empty_size), limit_(limit) {}

  absl::Status Add(const ExportArrays& group) {
    if (group[0].kind != ExportArray::Kind::kDense) return AddRows(group);
    const uint64_t size = HeaderBound(group) + DataSize(group);
    if (size > room_ || files_.empty()) StartFile();
    Place(group, size);
    return absl::OkStatus();
  }

  std::vector<ExportArrays> files() && { return std::move(files_); }

 private:
  absl::Status AddRows(const ExportArrays& group) {
    const int64_t rows = group[0].shape[0];
    const uint64_t header = HeaderBound(group);
    const uint64_t row_size = DataSize(RowsOf(group, 0, 1));
    const uint64_t least = header + (rows > 0 ? row_size : 0);
    int64_t first = 0;
    do {
      if (least > room_) StartFile();
      if (least > room_ || files_.size() > kMaxFiles) {
        return absl::InvalidArgumentError(absl::StrCat(
            "files of ", limit_, " bytes are too small for ", base::Quote(group[0].tensor),
            ": one row needs ", empty_size_ + least, ", and an export has at most ", kMaxFiles,
            " files; raise --max-file-size"));
      }
      const auto count =
          static_cast<int64_t>(std::min<uint64_t>(rows - first, (room_ - header) / row_size));
      Place(RowsOf(group, first, count), header + (count * row_size));
      first += count;
    } while (first < rows);
    return absl::OkStatus();
  }

  void StartFile() {
    files_.emplace_back();
    room_ = limit_ - std::min(limit_, empty_size_);
  }

  void Place(const ExportArrays& arrays, uint64_t size) {
    files_.back().insert(files_.back().end(), arrays.begin(), arrays.end());
    room_ -= std::min(room_, size);
  }

  const uint64_t empty_size_;
  const uint64_t limit_;
  std::vector<ExportArrays> files_;
  uint64_t room_ = 0;  // In the last file.
};

void SortForFile(ExportArrays& arrays) {
  std::ranges::sort(arrays, {}, [](const ExportArray& a) { return std::tie(a.kind, a.tensor); });
}

}  // namespace

std::string ExportArray::key() const {
  constexpr std::array kSuffixes = {"/ids", "/deleted_ids", "/weight", ""};
  return tensor + kSuffixes[static_cast<size_t>(kind)];
}

uint64_t ExportArray::size() const {
  uint64_t bytes = holds_ids() ? sizeof(int64_t) : sizeof(float);
  for (const int64_t extent : shape) bytes *= static_cast<uint64_t>(extent);
  return bytes;
}

absl::StatusOr<std::vector<ExportArrays>> PlanFiles(std::span<const ExportArrays> groups,
                                                    const ExportMetadata& metadata,
                                                    std::optional<uint64_t> max_file_size) {
  ExportArrays all;
  for (const ExportArrays& group : groups) all.insert(all.end(), group.begin(), group.end());
  if (std::ranges::count(all, kMetadataKey, &ExportArray::key) > 0) {
    return absl::InvalidArgumentError(absl::StrCat("safetensors reserves the name ", kMetadataKey,
                                                   "; choose the other tensors with --tensors"));
  }
  SortForFile(all);
  if (!max_file_size || all.empty() ||
      EncodeHeader(all, metadata).size() + DataSize(all) <= *max_file_size) {
    return std::vector<ExportArrays>{all};
  }
  Packer packer(EncodeHeader({}, metadata).size() + kAlignment, *max_file_size);
  for (const ExportArrays& group : groups) TK_RETURN_IF_ERROR(packer.Add(group));
  std::vector<ExportArrays> files = std::move(packer).files();
  std::ranges::for_each(files, SortForFile);
  return files;
}

std::string EncodeHeader(const ExportArrays& arrays, const ExportMetadata& metadata) {
  Json json = {{kMetadataKey, metadata}};
  uint64_t offset = 0;
  for (const ExportArray& array : arrays) {
    json[array.key()] = Describe(array, offset, offset + array.size());
    offset += array.size();
  }
  std::string text = base::DumpJson(json);
  text.resize((text.size() + kAlignment - 1) / kAlignment * kAlignment, ' ');
  static_assert(std::endian::native == std::endian::little);
  const auto length = std::bit_cast<std::array<char, sizeof(uint64_t)>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text;
}

std::string EncodeIndex(std::span<const ExportArrays> files, std::span<const std::string> names,
                        const ExportMetadata& metadata) {
  Json arrays = Json::object();
  for (size_t i = 0; i < files.size(); ++i) {
    for (const ExportArray& array : files[i]) {
      arrays[array.key()].push_back(
          {{"file", names[i]}, {"first_row", array.first_row}, {"shape", array.shape}});
    }
  }
  const Json index = {{"metadata", metadata},
                      {"files", std::vector(names.begin(), names.end())},
                      {"tensors", arrays}};
  return base::DumpJson(index, 2) + "\n";
}

}  // namespace tensorkeep::checkpoint
