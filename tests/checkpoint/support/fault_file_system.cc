#include "tests/checkpoint/support/fault_file_system.h"

#include <algorithm>
#include <limits>
#include <map>
#include <random>
#include <set>

namespace tensorkeep::checkpoint {
namespace {

absl::Status NoSpace(const FileSystem::Path& path) {
  return absl::ResourceExhaustedError(path.string() + ": No space left on device");
}

}  // namespace

struct FaultFileSystem::Node {
  using Entries = std::map<std::string, std::shared_ptr<Node>>;

  void Sync() {
    synced_contents = contents;
    synced_entries = entries;
  }

  // Without `random`, nothing unsynced survives.
  void DropUnsynced(std::mt19937_64* random) {
    const auto survives = [&] { return random != nullptr && (*random)() % 2 == 0; };
    if (!survives()) contents = synced_contents;
    Entries names = entries;
    names.insert(synced_entries.begin(), synced_entries.end());
    Entries kept;
    for (const auto& entry : names) {
      const Entries& source = survives() ? entries : synced_entries;
      if (const auto found = source.find(entry.first); found != source.end()) kept.insert(*found);
    }
    entries = std::move(kept);
    Sync();
    for (const auto& entry : entries) entry.second->DropUnsynced(random);
  }

  uint64_t Size(std::set<uint64_t>& counted) const {
    if (!counted.insert(identity).second) return 0;
    uint64_t size = contents.size();
    for (const auto& entry : entries) size += entry.second->Size(counted);
    return size;
  }

  uint64_t identity = 0;
  bool is_directory = false;
  uint64_t device = 0;
  std::string contents;
  std::string synced_contents;
  Entries entries;
  Entries synced_entries;
  int shared_locks = 0;
  int exclusive_locks = 0;
};

class FaultFileSystem::File final : public ReadableFile,
                                    public WritableFile,
                                    public AppendableFile {
 public:
  File(FaultFileSystem& fs, Path path, std::shared_ptr<Node> node)
      : fs_(fs), path_(std::move(path)), node_(std::move(node)) {}

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<std::byte> out) const override {
    const base::MutexLock lock(fs_.mutex_);
    TK_RETURN_IF_ERROR(fs_.Count(path_, Needs::kNothing));
    if (offset >= node_->contents.size()) return 0;
    return node_->contents.copy(reinterpret_cast<char*>(out.data()), out.size(), offset);
  }

  absl::Status Append(std::span<const std::byte> data) override {
    const base::MutexLock lock(fs_.mutex_);
    absl::Status status = fs_.Count(path_, Needs::kSpace);
    // A write that fails is torn.
    size_t size = status.ok() ? data.size() : data.size() / 2;
    if (!fs_.nfs_) size = std::min(size, fs_.FreeBytes());
    node_->contents.append(reinterpret_cast<const char*>(data.data()), size);
    return status.ok() && size < data.size() ? NoSpace(path_) : status;
  }

  absl::Status Append(const base::Bytes& data) override {
    const std::string joined = data.ToString();
    return Append(std::as_bytes(std::span(joined)));
  }

  bool Reserve(uint64_t bytes) override {
    const base::MutexLock lock(fs_.mutex_);
    return fs_.Count(path_, Needs::kSpace).ok() && !fs_.nfs_ && bytes <= fs_.FreeBytes();
  }

  bool CanReserve() override {
    const base::MutexLock lock(fs_.mutex_);
    return !fs_.nfs_;
  }

  absl::Status Truncate(uint64_t size) override {
    const base::MutexLock lock(fs_.mutex_);
    TK_RETURN_IF_ERROR(fs_.Count(path_, Needs::kNothing));
    node_->contents.resize(size);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    const base::MutexLock lock(fs_.mutex_);
    TK_RETURN_IF_ERROR(fs_.Count(path_, Needs::kSpace));
    const bool grown = node_->contents.size() > node_->synced_contents.size();
    if (fs_.nfs_ && grown && fs_.FreeBytes() == 0) return NoSpace(path_);
    node_->Sync();
    return absl::OkStatus();
  }

  absl::Status Close() override {
    const base::MutexLock lock(fs_.mutex_);
    return fs_.Count(path_, Needs::kNothing);
  }

 private:
  FaultFileSystem& fs_;
  const Path path_;
  const std::shared_ptr<Node> node_;
};

class FaultFileSystem::Lock final : public FileLock {
 public:
  // Needs the mutex. `holders` belongs to `node`.
  Lock(FaultFileSystem& fs, std::shared_ptr<Node> node, int& holders)
      : fs_(fs), node_(std::move(node)), holders_(holders) {
    ++holders_;
  }

  ~Lock() override {
    const base::MutexLock lock(fs_.mutex_);
    --holders_;
  }

  uint64_t identity() const override { return node_->identity; }

 private:
  FaultFileSystem& fs_;
  const std::shared_ptr<Node> node_;
  int& holders_;
};

FaultFileSystem::FaultFileSystem() : root_(NewNode(/*is_directory=*/true, /*device=*/0)) {}

int64_t FaultFileSystem::operations() const {
  const base::MutexLock lock(mutex_);
  return operations_;
}

void FaultFileSystem::FailAfter(int64_t operations, Fault fault) {
  const base::MutexLock lock(mutex_);
  fault_at_ = operations_ + operations;
  fault_ = fault;
  failed_ = false;
}

bool FaultFileSystem::failed() const {
  const base::MutexLock lock(mutex_);
  return failed_;
}

void FaultFileSystem::Heal() {
  const base::MutexLock lock(mutex_);
  fault_at_.reset();
}

void FaultFileSystem::SetCapacity(std::optional<uint64_t> bytes) {
  const base::MutexLock lock(mutex_);
  capacity_ = bytes;
}

void FaultFileSystem::WriteAsNfsDoes() {
  const base::MutexLock lock(mutex_);
  nfs_ = true;
}

uint64_t FaultFileSystem::FreeBytes() const {
  if (!capacity_) return std::numeric_limits<uint64_t>::max();
  std::set<uint64_t> counted;
  return *capacity_ - std::min(*capacity_, root_->Size(counted));
}

absl::Status FaultFileSystem::Mount(const Path& path) {
  TK_RETURN_IF_ERROR(MakeDirectories(*this, path));
  {
    const base::MutexLock lock(mutex_);
    TK_ASSIGN_OR_RETURN(const auto node, Find(path));
    node->device = node->identity;
  }
  return MakeDirectories(*this, path / "lost+found");
}

void FaultFileSystem::DropUnsynced(std::optional<uint64_t> seed) {
  const base::MutexLock lock(mutex_);
  fault_at_.reset();
  std::mt19937_64 random(seed.value_or(0));
  root_->DropUnsynced(seed ? &random : nullptr);
}

uint64_t FaultFileSystem::used_bytes() const {
  const base::MutexLock lock(mutex_);
  std::set<uint64_t> counted;
  return root_->Size(counted);
}

absl::Status FaultFileSystem::Count(const Path& path, Needs needs) {
  const int64_t number = operations_++;
  if (!fault_at_ || number < *fault_at_) return absl::OkStatus();
  if (fault_ == Fault::kOneError && number > *fault_at_) return absl::OkStatus();
  if (fault_ == Fault::kFullDisk && needs != Needs::kSpace) return absl::OkStatus();
  failed_ = true;
  return fault_ == Fault::kFullDisk ? NoSpace(path)
                                    : absl::UnknownError(path.string() + ": Input/output error");
}

absl::StatusOr<std::shared_ptr<FaultFileSystem::Node>> FaultFileSystem::Find(
    const Path& path) const {
  std::shared_ptr<Node> node = root_;
  for (const Path& name : path.lexically_normal().relative_path()) {
    if (name.empty() || name == ".") continue;
    const auto found = node->entries.find(name);
    if (found == node->entries.end()) {
      return absl::NotFoundError(path.string() + ": No such file or directory");
    }
    node = found->second;
  }
  return node;
}

std::shared_ptr<FaultFileSystem::Node> FaultFileSystem::NewNode(bool is_directory,
                                                                uint64_t device) {
  return std::make_shared<Node>(
      Node{.identity = ++nodes_made_, .is_directory = is_directory, .device = device});
}

absl::StatusOr<std::unique_ptr<ReadableFile>> FaultFileSystem::Open(const Path& path) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Needs::kNothing));
  TK_ASSIGN_OR_RETURN(const auto node, Find(path));
  return std::make_unique<File>(*this, path, node);
}

absl::StatusOr<std::unique_ptr<WritableFile>> FaultFileSystem::Create(const Path& path) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Needs::kSpace));
  TK_ASSIGN_OR_RETURN(const auto parent, Find(path.parent_path()));
  std::shared_ptr<Node>& node = parent->entries[path.filename()];
  if (!node) node = NewNode(/*is_directory=*/false, parent->device);
  node->contents.clear();
  return std::make_unique<File>(*this, path, node);
}

absl::StatusOr<std::unique_ptr<AppendableFile>> FaultFileSystem::OpenToAppend(const Path& path) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Find(path).ok() ? Needs::kNothing : Needs::kSpace));
  TK_ASSIGN_OR_RETURN(const auto parent, Find(path.parent_path()));
  std::shared_ptr<Node>& node = parent->entries[path.filename()];
  if (!node) node = NewNode(/*is_directory=*/false, parent->device);
  return std::make_unique<File>(*this, path, node);
}

absl::StatusOr<FileInfo> FaultFileSystem::Stat(const Path& path) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Needs::kNothing));
  TK_ASSIGN_OR_RETURN(const auto node, Find(path));
  return FileInfo{node->contents.size(), node->is_directory, node->identity};
}

absl::StatusOr<std::vector<std::string>> FaultFileSystem::List(const Path& directory) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(directory, Needs::kNothing));
  TK_ASSIGN_OR_RETURN(const auto node, Find(directory));
  if (!node->is_directory) return absl::NotFoundError(directory.string() + ": Not a directory");
  std::vector<std::string> names;
  names.reserve(node->entries.size());
  for (const auto& entry : node->entries) names.push_back(entry.first);
  return names;
}

absl::Status FaultFileSystem::MakeDirectory(const Path& path) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Needs::kSpace));
  if (Find(path).ok()) return absl::OkStatus();
  TK_ASSIGN_OR_RETURN(const auto parent, Find(path.parent_path()));
  parent->entries[path.filename()] = NewNode(/*is_directory=*/true, parent->device);
  return absl::OkStatus();
}

absl::Status FaultFileSystem::Remove(const Path& path) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Needs::kNothing));
  TK_ASSIGN_OR_RETURN(const auto node, Find(path));
  TK_ASSIGN_OR_RETURN(const auto parent, Find(path.parent_path()));
  if (node->device != parent->device) return absl::UnknownError(path.string() + ": Device busy");
  if (!node->entries.empty()) return absl::UnknownError(path.string() + ": Directory not empty");
  parent->entries.erase(path.filename());
  return absl::OkStatus();
}

absl::Status FaultFileSystem::Rename(const Path& from, const Path& to) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(from, Needs::kSpace));
  TK_ASSIGN_OR_RETURN(const auto node, Find(from));
  TK_ASSIGN_OR_RETURN(const auto old_parent, Find(from.parent_path()));
  TK_ASSIGN_OR_RETURN(const auto new_parent, Find(to.parent_path()));
  if (node->device != old_parent->device || node->device != new_parent->device) {
    return absl::UnknownError(from.string() + ": Invalid cross-device link");
  }
  if (const auto replaced = Find(to); replaced.ok() && !(*replaced)->entries.empty()) {
    return absl::UnknownError(to.string() + ": Directory not empty");
  }
  old_parent->entries.erase(from.filename());
  new_parent->entries[to.filename()] = node;
  return absl::OkStatus();
}

absl::Status FaultFileSystem::Link(const Path& from, const Path& to) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(to, Needs::kSpace));
  TK_ASSIGN_OR_RETURN(const auto node, Find(from));
  TK_ASSIGN_OR_RETURN(const auto parent, Find(to.parent_path()));
  if (node->device != parent->device) {
    return absl::UnimplementedError(to.string() + ": Invalid cross-device link");
  }
  if (parent->entries.emplace(to.filename(), node).second) return absl::OkStatus();
  return absl::AlreadyExistsError(to.string() + ": File exists");
}

absl::Status FaultFileSystem::Sync(const Path& path) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Needs::kNothing));
  TK_ASSIGN_OR_RETURN(const auto node, Find(path));
  node->Sync();
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<FileLock>> FaultFileSystem::TryLock(const Path& path,
                                                                   LockMode mode) {
  const base::MutexLock lock(mutex_);
  TK_RETURN_IF_ERROR(Count(path, Needs::kNothing));
  TK_ASSIGN_OR_RETURN(const auto node, Find(path));
  const bool shared = mode == LockMode::kShared;
  if (node->exclusive_locks > 0 || (!shared && node->shared_locks > 0)) {
    return std::unique_ptr<FileLock>();
  }
  return std::make_unique<Lock>(*this, node, shared ? node->shared_locks : node->exclusive_locks);
}

}  // namespace tensorkeep::checkpoint
