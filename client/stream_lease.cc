#include "client/stream_lease.h"

#include "base/time.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "rpc/retry.h"

namespace tensorkeep::client {
namespace {

constexpr absl::Duration kRenewalPeriod = absl::Seconds(3);

v1::StreamLease Message(StreamId stream) {
  v1::StreamLease lease;
  lease.set_stream(stream);
  return lease;
}

}  // namespace

absl::StatusOr<std::unique_ptr<StreamLease>> StreamLease::Take(std::shared_ptr<rpc::Channel> master,
                                                               absl::Time deadline,
                                                               const std::stop_token& stop) {
  const auto lease = rpc::CallPatiently<v1::StreamLease>(master, proto::methods::kLeaseStream,
                                                         v1::Empty(), deadline, stop);
  TK_RETURN_IF_ERROR(WithContext(lease.status(), "cannot lease a stream from the master"));
  return std::make_unique<StreamLease>(std::move(master), lease->stream());
}

StreamLease::StreamLease(std::shared_ptr<rpc::Channel> master, StreamId stream)
    : master_(std::move(master)),
      stream_(stream),
      renewer_(base::Periodically(kRenewalPeriod, std::bind_front(&StreamLease::Renew, this))) {}

void StreamLease::Renew(const std::stop_token& stop) const {
  // A missed renewal is tried again, and the next push finds out if the lease has ended.
  rpc::CallUnary<v1::Empty>(master_, proto::methods::kRenewStream, Message(stream_),
                            absl::Now() + kRenewalPeriod, stop)
      .IgnoreError();
}

absl::Status StreamLease::Release(absl::Time deadline, const std::stop_token& stop) {
  return WithContext(
      rpc::CallPatiently<v1::Empty>(master_, proto::methods::kReleaseStream, Message(stream_),
                                    deadline, stop)
          .status(),
      "cannot give the client's stream back to the master, so its lease will run out");
}

}  // namespace tensorkeep::client
