#include "proto/convert.h"

#include "base/text.h"
#include "core/placement.h"

namespace tensorkeep::proto {
namespace {

v1::OptimizerSpec ToProto(const OptimizerSpec& spec) {
  v1::OptimizerSpec out;
  out.set_name(OptimizerName(spec.kind));
  out.set_learning_rate(spec.learning_rate);
  out.set_weight_decay(spec.weight_decay);
  out.set_momentum(spec.momentum);
  out.set_dampening(spec.dampening);
  out.set_learning_rate_decay(spec.learning_rate_decay);
  out.set_initial_accumulator(spec.initial_accumulator);
  out.set_epsilon(spec.epsilon);
  out.set_alpha(spec.alpha);
  out.set_beta1(spec.beta1);
  out.set_beta2(spec.beta2);
  out.set_beta(spec.beta);
  out.set_l1(spec.l1);
  out.set_l2(spec.l2);
  out.set_centered(spec.centered);
  return out;
}

absl::StatusOr<OptimizerSpec> FromProto(const v1::OptimizerSpec& spec) {
  TK_ASSIGN_OR_RETURN(const OptimizerKind kind, ParseOptimizerKind(spec.name()));
  return OptimizerSpec{.kind = kind,
                       .learning_rate = spec.learning_rate(),
                       .weight_decay = spec.weight_decay(),
                       .momentum = spec.momentum(),
                       .dampening = spec.dampening(),
                       .learning_rate_decay = spec.learning_rate_decay(),
                       .initial_accumulator = spec.initial_accumulator(),
                       .epsilon = spec.epsilon(),
                       .alpha = spec.alpha(),
                       .beta1 = spec.beta1(),
                       .beta2 = spec.beta2(),
                       .beta = spec.beta(),
                       .l1 = spec.l1(),
                       .l2 = spec.l2(),
                       .centered = spec.centered()};
}

}  // namespace

v1::ClusterSettings ToProto(const ClusterSettings& settings) {
  v1::ClusterSettings out;
  out.set_mode(settings.mode == Mode::kSync ? v1::MODE_SYNC : v1::MODE_ASYNC);
  out.set_shard_count(settings.shard_count);
  out.set_seed(settings.seed);
  out.set_staleness_modulation(settings.staleness_modulation);
  return out;
}

absl::StatusOr<ClusterSettings> FromProto(const v1::ClusterSettings& settings) {
  if (settings.mode() != v1::MODE_SYNC && settings.mode() != v1::MODE_ASYNC) {
    return absl::InvalidArgumentError(absl::StrCat("unknown mode ", settings.mode()));
  }
  if (settings.shard_count() < 1 || settings.shard_count() > kPartitionCount) {
    return absl::InvalidArgumentError(
        absl::StrCat("a job has 1 to ", kPartitionCount, " shards, not ", settings.shard_count()));
  }
  return ClusterSettings{.mode = settings.mode() == v1::MODE_SYNC ? Mode::kSync : Mode::kAsync,
                         .shard_count = settings.shard_count(),
                         .seed = settings.seed(),
                         .staleness_modulation = settings.staleness_modulation()};
}

v1::TensorSpec ToProto(const TensorSpec& spec) {
  v1::TensorSpec out;
  out.set_name(spec.name);
  out.set_is_table(spec.is_table());
  out.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
  *out.mutable_optimizer() = ToProto(spec.optimizer);
  v1::InitializerSpec& initializer = *out.mutable_initializer();
  initializer.set_kind(static_cast<v1::InitializerSpec::Kind>(spec.initializer.kind));
  initializer.set_first(spec.initializer.first);
  initializer.set_second(spec.initializer.second);
  out.set_storage(ToProto(spec.storage));
  if (spec.retention.is_set()) *out.mutable_retention() = ToProto(spec.retention);
  return out;
}

absl::StatusOr<TensorSpec> FromProto(const v1::TensorSpec& spec) {
  const absl::StatusOr<OptimizerSpec> optimizer = FromProto(spec.optimizer());
  TK_RETURN_IF_ERROR(WithContext(optimizer.status(), base::Quote(spec.name())));
  const v1::InitializerSpec& initializer = spec.initializer();
  if (!v1::InitializerSpec::Kind_IsValid(initializer.kind())) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(spec.name()), ": unknown initializer ", initializer.kind()));
  }
  TensorSpec out{.name = spec.name(),
                 .kind = spec.is_table() ? TensorSpec::Kind::kTable : TensorSpec::Kind::kDense,
                 .shape = {spec.shape().begin(), spec.shape().end()},
                 .optimizer = *optimizer,
                 .initializer = {static_cast<InitializerSpec::Kind>(initializer.kind()),
                                 initializer.first(), initializer.second()}};
  TK_ASSIGN_OR_RETURN(out.storage, FromProto(spec.storage()));
  out.retention = FromProto(spec.retention());
  TK_RETURN_IF_ERROR(Validate(out));
  return out;
}

v1::Retention ToProto(const Retention& retention) {
  v1::Retention out;
  out.set_admit_after(retention.admit_after);
  out.set_evict_after(retention.evict_after);
  out.set_max_rows(retention.max_rows);
  out.set_max_counters(retention.max_counters);
  return out;
}

Retention FromProto(const v1::Retention& retention) {
  Retention out{.evict_after = retention.evict_after(), .max_rows = retention.max_rows()};
  if (retention.admit_after() != 0) out.admit_after = retention.admit_after();
  if (retention.max_counters() != 0) out.max_counters = retention.max_counters();
  return out;
}

v1::Precision ToProto(Precision precision) { return static_cast<v1::Precision>(precision); }

absl::StatusOr<Precision> FromProto(v1::Precision precision) {
  if (v1::Precision_IsValid(precision)) return static_cast<Precision>(precision);
  return absl::InvalidArgumentError(absl::StrCat("unknown precision ", precision));
}

v1::ReadAt ToProto(ReadAt at) {
  v1::ReadAt out;
  out.set_kind(at.kind == ReadAt::Kind::kFixed ? v1::ReadAt::FIXED : v1::ReadAt::MINIMUM);
  out.set_version(at.version);
  return out;
}

absl::StatusOr<ReadAt> FromProto(const v1::ReadAt& at) {
  if (!v1::ReadAt::Kind_IsValid(at.kind())) {
    return absl::InvalidArgumentError(absl::StrCat("unknown kind of read ", at.kind()));
  }
  if (at.version() < 0) {
    return absl::InvalidArgumentError(absl::StrCat("versions count from 0, not ", at.version()));
  }
  return at.kind() == v1::ReadAt::FIXED ? ReadAt::Fixed(at.version())
                                        : ReadAt::Minimum(at.version());
}

}  // namespace tensorkeep::proto
