#include <absl/time/clock.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>

#include "base/mutex.h"
#include "client/routing/bag_route.h"
#include "core/bags.h"
#include "core/floats.h"
#include "python/bridge.h"
#include "python/model_reader.h"
#include "python/pending.h"
#include "python/search.h"
#include "rpc/auth/credentials.h"
#include "rpc/interruption.h"
#include "tensorkeep/allocator.h"
#include "tensorkeep/client.h"

namespace tensorkeep::python {
namespace {

using Ids = Array<const int64_t>;
using Values = Array<const float>;
// What makes bags of ids: their offsets, and whether each stands for its mean and not its sum.
using Cuts = std::pair<Ids, bool>;
using RowRead = std::tuple<Tensor, Ids, std::optional<Cuts>, Array<float>>;
using DenseRead = std::pair<DenseCopy*, Array<float>>;
// A change without values deletes rows, and one without ids is for a dense tensor.
using Change = std::tuple<Tensor, std::optional<Ids>, std::optional<Cuts>, std::optional<Values>>;
using Rate = std::pair<Tensor, double>;
using Part = std::pair<std::string, Ids>;

// A lease that is not given back runs out by itself, so a job that has gone is not worth a wait.
std::function<bool()> ClosingDeadline() {
  return [deadline = absl::Now() + absl::Seconds(2)] { return absl::Now() > deadline; };
}

// The fields of a tk.Credentials, in their order. An empty one is absent.
using CredentialFields =
    std::tuple<std::string, std::string, std::string, std::string, std::string, std::string>;

std::optional<Credentials> LoadCredentials(const std::optional<CredentialFields>& fields) {
  if (!fields) return std::nullopt;
  std::string token;
  rpc::CredentialFiles files;
  std::tie(token, files.token, files.tls_ca, files.tls_cert, files.tls_key, files.tls_server_name) =
      *fields;
  Credentials credentials = ValueOrRaise(files.Load());
  if (!token.empty()) credentials.token = std::move(token);
  return credentials;
}

struct Connection {
  // Has the client's calls come after the push that was started last, whatever its result.
  bool AwaitPush() {
    const Pending<Version>::Future push = [this] {
      const base::MutexLock lock(mutex);
      return last_push;
    }();
    return !push.valid() || AwaitReady(push);
  }

  // Gives a push that is under way as long as the thread's Interruption allows.
  void Close() {
    if (!AwaitPush()) stop.request_stop();
    client->Close().IgnoreError();
  }

  std::stop_source stop;
  std::unique_ptr<Client> client;
  base::Mutex mutex;
  Pending<Version>::Future last_push ABSL_GUARDED_BY(mutex);
  std::atomic<bool> closed = false;  // Ends the calls of other threads.
};

Bags MakeBags(const Ids& ids, const Cuts& cuts) {
  return {SpanOf(ids), SpanOf(cuts.first),
          cuts.second ? Bags::Pooling::kMean : Bags::Pooling::kSum};
}

// Pools rows that are at hand, to the bits of a pull in sync mode. The ids are places in `rows`.
absl::Status PoolHeldRows(const TensorSpec& table, const Bags& bags, std::span<const float> rows,
                          std::span<float> out) {
  TK_ASSIGN_OR_RETURN(const std::vector<uint32_t> sizes, client::BagSizes(bags, table));
  const size_t width = table.elements();
  const auto is_held = [count = rows.size() / width](int64_t place) {
    return static_cast<size_t>(place) < count;
  };
  if (out.size() != sizes.size() * width || !std::ranges::all_of(bags.ids, is_held)) {
    return absl::InvalidArgumentError("the rows or the output do not fit the bags");
  }
  const int64_t* place = bags.ids.data();
  SumBags(
      sizes, width, [&] { return &rows[*place++ * width]; }, out);
  client::ScaleBags(bags.pooling, sizes, out);
  return absl::OkStatus();
}

void Pool(const RowRead& read, const Values& rows) {
  const auto& [table, places, cuts, out] = read;
  ValueOrRaise(
      PoolHeldRows(table.spec(), MakeBags(places, cuts.value()), SpanOf(rows), SpanOf(out)));
}

Update MakeUpdate(const std::vector<Change>& presets, const std::vector<Change>& gradients,
                  const std::vector<Change>& edits, const std::vector<Rate>& rates,
                  std::optional<Version> computed_at) {
  Update update;
  for (const auto& [tensor, ids, cuts, values] : presets) {
    if (ids) {
      update.Preset(tensor, SpanOf(*ids), SpanOf(values.value()));
    } else {
      update.Preset(tensor, SpanOf(values.value()));
    }
  }
  for (const auto& [tensor, ids, cuts, values] : gradients) {
    if (cuts) {
      update.PooledGradient(tensor, MakeBags(ids.value(), *cuts), SpanOf(values.value()));
    } else if (ids) {
      update.Gradient(tensor, SpanOf(*ids), SpanOf(values.value()));
    } else {
      update.Gradient(tensor, SpanOf(values.value()));
    }
  }
  for (const auto& [tensor, ids, cuts, values] : edits) {
    if (!values) {
      update.Delete(tensor, SpanOf(ids.value()));
    } else if (ids) {
      update.Assign(tensor, SpanOf(*ids), SpanOf(*values));
    } else {
      update.Assign(tensor, SpanOf(*values));
    }
  }
  for (const auto& [tensor, rate] : rates) update.LearningRate(tensor, rate);
  if (computed_at) update.ComputedAt(*computed_at);
  return update;
}

// A pull into Python's arrays, which must outlive it. It refers to no Python object.
class PullCall {
 public:
  PullCall(const std::vector<RowRead>& rows, const std::vector<DenseRead>& dense, ReadAt at,
           Precision transfer)
      : at_(at) {
    reads_.Transfer(transfer);
    for (const auto& [table, ids, cuts, out] : rows) {
      if (cuts) {
        reads_.Pooled(table, MakeBags(ids, *cuts), SpanOf(out));
      } else {
        reads_.Rows(table, SpanOf(ids), SpanOf(out));
      }
    }
    for (const auto& [copy, out] : dense) {
      if (copy == nullptr || copy->values().size() != out.size()) {
        Raise(absl::InvalidArgumentError("the output does not have the dense tensor's size"));
      }
      reads_.Dense(*copy);
      dense_.emplace_back(copy, out.data());
    }
  }

  absl::StatusOr<Version> operator()(Client& client) const {
    TK_ASSIGN_OR_RETURN(const Version version, client.Pull(reads_, at_));
    for (const auto& [copy, out] : dense_) std::ranges::copy(copy->values(), out);
    return version;
  }

 private:
  Reads reads_;
  ReadAt at_;
  std::vector<std::pair<const DenseCopy*, float*>> dense_;
};

// Python's _core.ModelReader, an iterator of chunks.
class BoundModelReader {
 public:
  explicit BoundModelReader(std::shared_ptr<ModelReader> reader)
      : reader_(std::move(reader), "scan") {}

  nb::object Next() const {
    const std::shared_ptr<ModelReader> reader = reader_.Get();
    std::optional<ModelReader::Chunk> chunk = Blocking([&] { return reader->Next(); });
    if (!chunk) throw nb::stop_iteration();
    return nb::make_tuple(std::move(chunk->spec), chunk->version, ToNumpy(std::move(chunk->ids)),
                          chunk->offset, ToNumpy(std::move(chunk->values)));
  }

 private:
  ProcessLocal<ModelReader> reader_;
};

// Python's _core.Client. Its calls release the GIL, and may come from several threads.
class BoundClient {
  // Runs call(client) as a blocking call.
  template <class Call>
  auto Run(Call call) const {
    const std::shared_ptr<Connection> connection = connection_.Get();
    return Blocking(
        [&] {
          decltype(call(*connection->client)) result = absl::CancelledError("interrupted");
          if (connection->AwaitPush()) result = call(*connection->client);
          if (connection->closed && absl::IsCancelled(result.status())) {
            result = absl::CancelledError("the client was closed during the call");
          }
          return result;
        },
        [&] { return connection->closed.load(); });
  }

 public:
  BoundClient(const std::string& address, double timeout, double connect_timeout,
              const std::string& transfer, const std::optional<CredentialFields>& credentials)
      : transfer_(ValueOrRaise(ParsePrecision(transfer))),
        connection_(Connect(address, {.timeout = absl::Seconds(timeout),
                                      .connect_timeout = absl::Seconds(connect_timeout),
                                      .credentials = LoadCredentials(credentials)}),
                    "client") {}

  BoundClient(const BoundClient&) = delete;
  BoundClient& operator=(const BoundClient&) = delete;

  // A destructor cannot raise, so this keeps the GIL and leaves signals for later.
  ~BoundClient() {
    const rpc::Interruption give_up(ClosingDeadline());
    if (const auto connection = connection_.Take()) connection->Close();
  }

  void Close() {
    std::shared_ptr<Connection> connection = connection_.Take();
    if (!connection) return;
    connection->closed = true;
    // A signal handler must not wait for the call that it interrupted, which closes as it ends.
    const bool within_call = rpc::Interruption::NextPoll() != absl::InfiniteFuture();
    RunWithoutGil(
        [&] {
          if (!within_call) {
            connection->Close();
          } else if (!connection->AwaitPush()) {
            connection->stop.request_stop();
          }
          connection.reset();
        },
        ClosingDeadline());
  }

  bool inherited() const { return connection_.inherited(); }
  void CheckUsable() const { connection_.Get(); }

  std::tuple<std::string, uint64_t, int32_t> Settings() const {
    const ClusterSettings settings = connection_.Get()->client->settings();
    return {ModeName(settings.mode), settings.seed, settings.shard_count};
  }

  Tensor Declare(const TensorSpec& spec, const std::optional<Values>& values) const {
    const auto initial = values ? SpanOf(*values) : std::span<const float>();
    return Run([&](Client& client) { return client.Declare(spec, initial); });
  }

  void Drop(const std::string& table) const {
    Run([&](Client& client) -> absl::StatusOr<bool> {
      TK_RETURN_IF_ERROR(client.Drop(table));
      return true;
    });
  }

  Version Pull(const std::vector<RowRead>& rows, const std::vector<DenseRead>& dense, ReadAt at,
               bool exact) const {
    return Run(PullCall(rows, dense, at, exact ? Precision::kFloat32 : transfer_));
  }

  // Does not wait for a push that is under way. `arguments` are the rows and the dense reads.
  Pending<Version> StartPull(const nb::tuple& arguments, ReadAt at) const {
    const auto [rows, dense] = nb::cast<std::pair<std::vector<RowRead>, std::vector<DenseRead>>>(
        arguments, /*convert=*/false);
    const std::shared_ptr<Connection> connection = connection_.Get();
    return Pending<Version>::Start(
        [connection, pull = PullCall(rows, dense, at, transfer_)] {
          return pull(*connection->client);
        },
        [connection] { return connection->closed.load(); }, arguments);
  }

  bool LookAhead(const std::vector<std::pair<Tensor, Ids>>& lookups) const {
    std::vector<UpcomingRows> rows;
    rows.reserve(lookups.size());
    for (const auto& [table, ids] : lookups) rows.push_back({table, SpanOf(ids)});
    return Run([&](Client& client) { return client.LookAhead(rows); });
  }

  // Checks and copies the update before it returns.
  Pending<Version> StartPush(const std::vector<Change>& presets,
                             const std::vector<Change>& gradients, const std::vector<Change>& edits,
                             const std::vector<Rate>& rates, std::optional<Version> computed_at,
                             const PushId& id) const {
    Update update = MakeUpdate(presets, gradients, edits, rates, computed_at);
    update.Transfer(transfer_);
    const Pending<Version>::Future push =
        Run([&](Client& client) -> absl::StatusOr<Pending<Version>::Future> {
          Pending<Version>::Future started = client.PushAsync(update, id).share();
          const bool ended = started.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
          if (ended) TK_RETURN_IF_ERROR(started.get().status());
          return started;
        });
    Connection& connection = *connection_.Get();
    const base::MutexLock lock(connection.mutex);
    return Pending<Version>(connection.last_push = push);
  }

  Version Push(const std::vector<Change>& presets, const std::vector<Change>& gradients,
               const std::vector<Change>& edits, const std::vector<Rate>& rates,
               std::optional<Version> computed_at, const std::optional<PushId>& id) const {
    Update update = MakeUpdate(presets, gradients, edits, rates, computed_at);
    update.Transfer(transfer_);
    return Run([&](Client& client) { return id ? client.Push(update, *id) : client.Push(update); });
  }

  Version Resend() const { return Run(std::mem_fn(&Client::Resend)); }
  Version LowestVersion() const { return Run(std::mem_fn(&Client::LowestVersion)); }

  Version Checkpoint(const std::string& tag, bool move) const {
    return Run([&](Client& client) { return client.Checkpoint(tag, move); });
  }

  std::vector<TensorSpec> Tensors() const { return Run(std::mem_fn(&Client::Tensors)); }

  int64_t CountRows(const Tensor& table, ReadAt at) const {
    return Run([&](Client& client) { return client.CountRows(table, at); });
  }

  nb::tuple Search(const Tensor& table, const QueryFields& fields, ReadAt at) const {
    const SearchQuery query = ToQuery(fields);
    return ToArrays(
        Run([&](Client& client) { return client.Search(table, query, at); }).neighbours);
  }

  std::string ModelDigest(ReadAt at) const {
    return Run([&](Client& client) { return client.ModelDigest(at); });
  }

  BoundModelReader ReadModel(ReadAt at, const std::vector<Part>& chosen) const {
    const std::shared_ptr<Connection> connection = connection_.Get();
    std::vector<ModelPart> parts;
    parts.reserve(chosen.size());
    for (const auto& [name, ids] : chosen) {
      parts.push_back({name, {ids.data(), ids.data() + ids.size()}});
    }
    auto visit = [connection, at, parts = std::move(parts)](const ModelVisitor& visitor) {
      if (!connection->AwaitPush()) return absl::CancelledError("the scan was given up");
      absl::Status status = connection->client->GetModel(at, visitor, parts);
      if (status.ok() || !connection->closed) return status;
      return absl::CancelledError("the client was closed during the call");
    };
    return BoundModelReader(std::make_shared<ModelReader>(
        std::move(visit), [connection] { return connection->closed.load(); }));
  }

 private:
  static std::shared_ptr<Connection> Connect(const std::string& address, ClientOptions options) {
    ClaimNetwork();
    rpc::KeepLargeAllocations();
    auto connection = std::make_shared<Connection>();
    options.stop = connection->stop.get_token();
    connection->client = Blocking([&] { return Client::Connect(address, options); });
    return connection;
  }

  Precision transfer_;
  ProcessLocal<Connection> connection_;
};

}  // namespace

void BindClient(nb::module_& module) {
  const nb::class_<Tensor> tensor(module, "Tensor");
  nb::class_<DenseCopy>(module, "DenseCopy").def(nb::init<Tensor>());
  nb::class_<BoundModelReader>(module, "ModelReader")
      .def("__iter__", [](nb::handle self) { return self; })
      .def("__next__", &BoundModelReader::Next);
  nb::class_<Pending<Version>>(module, "PendingVersion").def("result", &Pending<Version>::Result);
  // An output that had been converted would be filled, and then dropped.
  const auto as_is = nb::arg().noconvert();
  const auto or_none = nb::arg().none();
  module.def("pool", &Pool, as_is, as_is);
  nb::class_<BoundClient>(module, "Client", nb::is_weak_referenceable())
      .def(nb::init<const std::string&, double, double, const std::string&,
                    const std::optional<CredentialFields>&>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), or_none)
      .def("close", &BoundClient::Close)
      .def_prop_ro("inherited", &BoundClient::inherited)
      .def("check_usable", &BoundClient::CheckUsable)
      .def("settings", &BoundClient::Settings)
      .def("declare", &BoundClient::Declare, nb::arg(), or_none)
      .def("drop", &BoundClient::Drop)
      .def("pull", &BoundClient::Pull, as_is, as_is, nb::arg(), nb::arg())
      .def("push", &BoundClient::Push, nb::arg(), nb::arg(), nb::arg(), nb::arg(), or_none, or_none)
      .def("start_pull", &BoundClient::StartPull)
      .def("look_ahead", &BoundClient::LookAhead)
      .def("start_push", &BoundClient::StartPush, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           or_none, nb::arg())
      .def("resend", &BoundClient::Resend)
      .def("lowest_version", &BoundClient::LowestVersion)
      .def("checkpoint", &BoundClient::Checkpoint)
      .def("tensors", &BoundClient::Tensors)
      .def("count_rows", &BoundClient::CountRows)
      .def("search", &BoundClient::Search)
      .def("model_digest", &BoundClient::ModelDigest)
      .def("read_model", &BoundClient::ReadModel);
}

}  // namespace tensorkeep::python
