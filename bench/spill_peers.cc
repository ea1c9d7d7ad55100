#include "bench/spill_peers.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>
#include <rocksdb/version.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#include "bench/standard_table.h"

namespace tensorkeep::bench {
namespace {

constexpr size_t kPage = 4096;
constexpr size_t kDepth = 64;
constexpr size_t kFilePages = size_t{1} << 18;

struct alignas(kPage) Pages {
  std::array<char, kDepth * kPage> bytes;
};

using Row = std::array<float, 2 * kStandardDim>;

std::string KeyOf(size_t table, int64_t id) {
  std::string key(1, static_cast<char>(table));
  for (int shift = 56; shift >= 0; shift -= 8)
    key += static_cast<char>(static_cast<uint64_t>(id) >> shift);
  return key;
}

rocksdb::Slice SliceOf(const Row& row) {
  return {reinterpret_cast<const char*>(row.data()), sizeof(row)};
}

absl::Status Checked(const rocksdb::Status& status) {
  return status.ok() ? absl::OkStatus() : absl::UnknownError(status.ToString());
}

}  // namespace

absl::StatusOr<BareReads> BareReads::Make(const std::filesystem::path& path) {
  BareReads reads(base::UniqueDescriptor(open(path.c_str(), O_RDWR | O_CREAT | O_DIRECT, 0600)));
  const auto pages = std::make_unique<Pages>();
  pages->bytes.fill(1);
  for (size_t page = 0; page < kFilePages; page += kDepth) {
    if (write(reads.file_.get(), pages.get(), sizeof(Pages)) < 0)
      return absl::ErrnoToStatus(errno, "write");
  }
  if (syscall(SYS_io_setup, kDepth, &reads.context_) != 0)
    return absl::ErrnoToStatus(errno, "io_setup");
  return reads;
}

absl::Status BareReads::Read(size_t count) {
  const auto pages = std::make_unique<Pages>();
  std::array<iocb, kDepth> requests{};
  std::vector<iocb*> idle;
  idle.reserve(kDepth);
  for (iocb& request : requests) idle.push_back(&request);
  for (size_t started = 0, ended = 0; ended < count;) {
    idle.resize(std::min(idle.size(), count - started));
    for (iocb* request : idle) {
      request->aio_data = request - requests.data();
      request->aio_fildes = file_.get();
      request->aio_buf = reinterpret_cast<uint64_t>(&pages->bytes[request->aio_data * kPage]);
      request->aio_nbytes = kPage;
      request->aio_offset = static_cast<int64_t>(Mix(++reads_) % kFilePages * kPage);
    }
    if (syscall(SYS_io_submit, context_, idle.size(), idle.data()) != std::ssize(idle)) {
      return absl::ErrnoToStatus(errno, "io_submit");
    }
    started += idle.size();
    idle.clear();
    std::array<io_event, kDepth> events;
    const int64_t done = syscall(SYS_io_getevents, context_, 1, kDepth, events.data(), nullptr);
    if (done < 0) return absl::ErrnoToStatus(errno, "io_getevents");
    for (const io_event& event : std::span(events).first(done)) {
      if (event.res != kPage) return absl::DataLossError("a read fell short");
      idle.push_back(&requests[event.data]);
    }
    ended += done;
  }
  return absl::OkStatus();
}

absl::StatusOr<PlainRocks> PlainRocks::Make(const std::filesystem::path& path,
                                            std::span<const size_t> rows, uint64_t memory) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache =
      rocksdb::NewLRUCache(memory / 4 * 2);  // A quarter is left for the filters and the index.
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.block_align = true;
  rocksdb::Options options;
  options.create_if_missing = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.use_direct_reads = options.use_direct_io_for_flush_and_compaction = true;
  options.compaction_readahead_size = 2 << 20;
  options.level_compaction_dynamic_level_bytes = true;
  options.write_buffer_size = memory / 8;
  options.avoid_flush_during_shutdown = true;  // A paused one would wait for that forever.
  std::conditional_t<ROCKSDB_MAJOR >= 10, std::unique_ptr<rocksdb::DB>, rocksdb::DB*> db{};
  TK_RETURN_IF_ERROR(Checked(rocksdb::DB::Open(options, path, &db)));
  PlainRocks rocks;
  rocks.db_ = std::unique_ptr<rocksdb::DB>(std::move(db));

  constexpr size_t kRowsInAFile = 500'000;
  const std::string loading = path / "loading";
  for (size_t t = 0; t < rows.size(); ++t) {
    std::vector<int64_t> ids = IdsOfRows(0, rows[t]);
    std::ranges::sort(ids, {}, [](int64_t id) { return static_cast<uint64_t>(id); });
    for (size_t first = 0; first < ids.size(); first += kRowsInAFile) {
      rocksdb::SstFileWriter file({}, options);
      TK_RETURN_IF_ERROR(Checked(file.Open(loading)));
      for (size_t i = first; i < std::min(first + kRowsInAFile, ids.size()); ++i) {
        TK_RETURN_IF_ERROR(Checked(file.Put(KeyOf(t, ids[i]), SliceOf({}))));
      }
      TK_RETURN_IF_ERROR(Checked(file.Finish()));
      rocksdb::IngestExternalFileOptions move;
      move.move_files = true;
      TK_RETURN_IF_ERROR(Checked(rocks.db_->IngestExternalFile({loading}, move)));
    }
  }
  return rocks;
}

absl::Status PlainRocks::Pause() {
  return std::exchange(paused_, true) ? absl::OkStatus() : Checked(db_->PauseBackgroundWork());
}

absl::Status PlainRocks::Step(std::span<const std::vector<int64_t>> ids_by_table, float gradient) {
  if (std::exchange(paused_, false)) TK_RETURN_IF_ERROR(Checked(db_->ContinueBackgroundWork()));
  std::vector<std::string> keys;
  for (size_t t = 0; t < ids_by_table.size(); ++t) {
    for (const int64_t id : ids_by_table[t]) keys.push_back(KeyOf(t, id));
  }
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  const std::vector<rocksdb::Slice> slices(keys.begin(), keys.end());
  std::vector<rocksdb::PinnableSlice> values(keys.size());
  std::vector<rocksdb::Status> outcomes(keys.size());
  db_->MultiGet({}, db_->DefaultColumnFamily(), keys.size(), slices.data(), values.data(),
                outcomes.data(), /*sorted_input=*/true);
  rocksdb::WriteBatch batch;
  for (size_t i = 0; i < keys.size(); ++i) {
    TK_RETURN_IF_ERROR(Checked(outcomes[i]));
    Row row;
    std::memcpy(row.data(), values[i].data(), sizeof(row));
    for (size_t j = 0; j < kStandardDim; ++j) {
      row[kStandardDim + j] += gradient * gradient;
      row[j] -= 0.01F * gradient / std::sqrt(row[kStandardDim + j]);
    }
    TK_RETURN_IF_ERROR(Checked(batch.Put(slices[i], SliceOf(row))));
  }
  rocksdb::WriteOptions unlogged;
  unlogged.disableWAL = true;
  return Checked(db_->Write(unlogged, &batch));
}

}  // namespace tensorkeep::bench
