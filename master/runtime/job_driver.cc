#include "master/runtime/job_driver.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "base/address.h"
#include "checkpoint/log/replicas.h"
#include "core/cluster.h"
#include "core/placement.h"
#include "master/feed/feed.h"
#include "master/runtime/background_work.h"
#include "master/runtime/job_reporter.h"
#include "master/runtime/script_file.h"
#include "master/runtime/shard_pairs.h"
#include "master/service/cluster_service.h"
#include "master/service/job_service.h"
#include "master/service/node_service.h"
#include "master/service/role_service.h"
#include "master/service/script_service.h"
#include "master/service/shared_job_state.h"
#include "master/state/tasks/early_stopping.h"
#include "proto/cluster.pb.h"
#include "rpc/files/file_service.h"
#include "rpc/server/server.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(50);
// A longer gap between ticks means that the master itself was paused, which is no node's fault.
constexpr absl::Duration kLongestTick = absl::Milliseconds(200);
constexpr absl::Duration kExitGrace = absl::Seconds(2);
// For a shard to sync a log that the job needs, in case the machine is about to go down.
constexpr absl::Duration kSyncGrace = absl::Seconds(20);

JobShape ShapeOf(const JobOptions& options, const IncarnationRun& run) {
  const checkpoint::Incarnation& incarnation = run.incarnation;
  JobShape shape = {.shards = incarnation.settings.shard_count,
                    .success = options.description.success_policy(),
                    .restarts = options.description.restarts,
                    .recovery = ShardRecovery::kReload,
                    .start = run.start,
                    .follows = options.description.data.follow,
                    .only_save = run.only_save,
                    .past = run.past,
                    .survivors = run.survivors,
                    .mode = incarnation.settings.mode,
                    .script = run.script,
                    .new_logs = incarnation.state == checkpoint::Incarnation::State::kNew,
                    .checks_model = options.storage.has_value(),
                    .resuming_command = options.resuming_command,
                    .has_standbys = options.description.nodes.standbys > 0,
                    .pair = incarnation.pair(),
                    .replicas = run.replicas,
                    .machine_memory = options.machine_memory};
  if (options.workload) {
    shape.plan = options.workload->Plan(incarnation.settings.mode);
    shape.objective = options.workload->model.objective;
    shape.restarts.preparation_time = options.workload->UnpackingTime();
  }
  if (options.storage) {
    shape.checkpoints = options.storage->policy;
    shape.recovery = incarnation.durability == Durability::kNone ? ShardRecovery::kRollBack
                                                                 : ShardRecovery::kReplay;
    if (options.logs_go_with_pods) {
      shape.recovery = ShardRecovery::kRollBack;
      shape.why_roll_back = "without --shard-volume its log goes with its pod";
    }
  }
  shape.patience = options.description.data.patience;
  if (shape.patience > 0) {
    const TaskPlan& plan = shape.plan.value();
    CheckpointPolicy& policy = shape.checkpoints;
    policy.at_end = policy.keep_evaluated = true;
    if (policy.eval_every == 0) {
      policy.eval_every =
          std::max<int64_t>((plan.last_version() - plan.VersionAfter(0)) / plan.epochs(), 1);
    }
  }
  return shape;
}

// Empty unless the tag is on one of the run's own versions.
absl::StatusOr<std::optional<Version>> TaggedInRun(const JobOptions& options, const char* tag) {
  const absl::StatusOr<Version> version = options.storage.value().store.Resolve(tag);
  if (absl::IsNotFound(version.status())) return std::nullopt;
  TK_RETURN_IF_ERROR(version.status());
  return *version > options.workload.value().schedule.first_version ? std::optional(*version)
                                                                    : std::nullopt;
}

// What the job directory holds beside its checkpoints' contents.
absl::Status ReadRunState(const JobOptions& options, IncarnationRun& run) {
  if (!options.storage) return absl::OkStatus();
  if (!options.workload) {
    TK_ASSIGN_OR_RETURN(run.script,
                        ReadScriptRecord(options.storage->store, run.incarnation.settings.mode));
    return absl::OkStatus();
  }
  TK_ASSIGN_OR_RETURN(run.start.best, TaggedInRun(options, kBestTag));
  TK_ASSIGN_OR_RETURN(const std::optional<Version> end, TaggedInRun(options, kEarlyStopTag));
  run.start.stopped_early = end == run.start.version;
  return absl::OkStatus();
}

std::unique_ptr<Feed> MakeFeed(const JobOptions& options,
                               const checkpoint::Incarnation& incarnation, SharedJobState& job) {
  if (!options.description.data.follow) return nullptr;
  return std::make_unique<Feed>(options.description.data, options.workload,
                                options.storage.value().store,
                                incarnation.state == checkpoint::Incarnation::State::kNew, job);
}

BackgroundWork MakeBackgroundWork(const JobOptions& options,
                                  const checkpoint::Incarnation& incarnation, SharedJobState& job,
                                  ClusterService& cluster, const JobObserver& observer,
                                  const Feed* feed) {
  const std::optional<JobStorage>& storage = options.storage;
  if (!storage) return {job, cluster, std::nullopt, {}};
  return {job,
          cluster,
          storage->store,
          {.keep = incarnation.keep,
           .job = incarnation.job,
           .shards_keep_logs = incarnation.durability != Durability::kNone,
           .job_id = incarnation.job_id,
           .mirror = storage->mirror,
           .only_mirror_lasts = options.description.storage.unshared,
           .stages = [&job](Version version) -> absl::StatusOr<std::string> {
             TK_RETURN_IF_ERROR(job.Read(
                 [version](const JobState& state) { return state.CheckMaySave(version); }));
             return EncodeScriptRecord(job.Read(&JobState::script).record());
           },
           .amend =
               [feed](checkpoint::Manifest& manifest) {
                 return feed != nullptr ? feed->Amend(manifest) : absl::OkStatus();
               },
           .on_permanent = observer.on_checkpoint,
           .on_warning =
               [&job](const absl::Status& error) { job.Post(event::CheckpointWarned{error}); },
           .interrupted = [&job] { return job.Read(&JobState::interrupted); }}};
}

// Removes what evaluations were still holding, and any save that the job's end cut short. After a
// failure the newest checkpoint may be the damaged one, so no older one is pruned.
absl::Status Tidy(const checkpoint::CheckpointStore& store, int64_t keep, bool succeeded) {
  TK_RETURN_IF_ERROR(store.RemoveUncommitted());
  TK_RETURN_IF_ERROR(store.RemoveTemporaries());
  return succeeded ? store.Prune(keep).status() : absl::OkStatus();
}

// A shard's process can go on if it is the primary, or a standby that could take over.
bool HasRole(launcher::NodeId shard, const IncarnationRun& run) {
  if (shard.id >= std::ssize(run.replicas)) return false;
  const checkpoint::ReplicaRecord& record = run.replicas[shard.id];
  return shard.replica == record.primary ||
         (shard.replica == PartnerOf(record.primary) && record.standby_in_step);
}

// Finds an earlier master's nodes, and ends those that cannot go on under another master.
std::vector<launcher::EarlierNode> AdoptNodes(const JobOptions& options,
                                              launcher::Launcher& launcher,
                                              const IncarnationRun& run) {
  // An all-reduce group exists only in the master that formed it, and what is to be done once must
  // not be issued again while its worker runs.
  const StageRecord* const stage = run.script.empty() ? nullptr : &run.script.back();
  const bool tied_to_master = stage != nullptr && !stage->last_version &&
                              (stage->spec.all_reduce || stage->spec.kind == StageKind::kOnce);
  std::vector<launcher::EarlierNode> nodes = launcher.FindEarlierNodes(run.incarnation.history());
  std::vector<launcher::NodeId> ending;
  for (launcher::EarlierNode& found : nodes) {
    // Only a command's exit decides anything. Another node may just have been told to go.
    const bool command =
        found.node.role == launcher::Role::kWorker && options.description.runs_script();
    const bool left_out = found.node.role == launcher::Role::kShard && !HasRole(found.node, run);
    if (found.ended ? command : !left_out && !(command && tied_to_master)) continue;
    if (std::exchange(found.adoptable, false)) ending.push_back(found.node);
  }
  if (!ending.empty()) launcher.End(ending, kExitGrace);
  return nodes;
}

class JobDriver {
 public:
  JobDriver(const JobOptions& options, const JobEnvironment& environment, IncarnationRun& run)
      : options_(options),
        endpoints_(options.description.access.endpoints),
        environment_(environment),
        incarnation_(run.incarnation),
        announces_(!run.only_save),
        stored_script_(run.script),
        job_(ShapeOf(options, run)),
        reporter_(job_, options, environment),
        feed_(MakeFeed(options, incarnation_, job_)),
        cluster_(
            incarnation_.settings,
            {.incarnation = incarnation_.id,
             .first_version = incarnation_.first_version(),
             .steps_are_planned = options.workload && incarnation_.settings.mode == Mode::kSync,
             .admit_at_once = false,
             .accept_shard = std::bind_front(&JobDriver::AcceptShard, this),
             .credentials = options.credentials,
             .history = incarnation_.history(),
             .has_standbys = options.description.nodes.standbys > 0}),
        background_(MakeBackgroundWork(options, incarnation_, job_, cluster_, environment.observer,
                                       feed_.get())),
        pairs_(options, incarnation_, run.replicas, job_, cluster_, background_.checkpointer()) {
    for (const launcher::EarlierNode& found : run.survivors) started_.insert(found.node);
  }

  JobResult Run() {
    if (absl::Status serving = Serve(); !serving.ok()) {
      cluster_.Shutdown();
      return {{.status = std::move(serving)}};
    }
    job_.Post(event::Created{environment_.clock(), incarnation_.address});
    const std::stop_callback on_interruption(environment_.interruption, [this] {
      job_.Post(event::Interrupted{environment_.preemption.stop_requested()});
    });
    RunUntilEnded();
    JobResult result = {job_.Read(&JobState::outcome), job_.Read(&JobState::past)};
    TearDown(result.outcome);
    if (result.outcome.kind < JobOutcome::Kind::kRollBack) Conclude(result);
    return result;
  }

 private:
  absl::Status Serve() {
    std::vector<rpc::Method> methods = cluster_.Methods();
    const auto add = [&](std::vector<rpc::Method> more) {
      std::ranges::move(more, std::back_inserter(methods));
    };
    add(background_.Methods());
    if (options_.storage && options_.description.storage.unshared) {
      const checkpoint::CheckpointStore& store = options_.storage->store;
      add(files_.emplace(store.fs(), store.job_dir(), checkpoint::CheckpointStore::SharedFolders())
              .Methods());
    }
    methods.push_back(AwaitRolesMethod(job_, pairs_.board()));
    add(NodeServiceMethods(job_, cluster_, pairs_.board(),
                           options_.description.restarts.heartbeat_timeout));
    if (options_.workload) {
      add(JobServiceMethods(*options_.workload, *plan(), job_, cluster_, feed_.get()));
    } else {
      add(ScriptServiceMethods(
          job_, cluster_, options_.storage ? std::optional(options_.storage->store) : std::nullopt,
          feed_.get()));
    }

    // Clients that outlive a master look for the next one where it was.
    const std::string wanted = base::JoinAddress(endpoints_.host, endpoints_.port);
    const rpc::ServerOptions access = {.credentials = options_.credentials,
                                       .observer = environment_.observer.on_call};
    if (endpoints_.port == 0 &&
        base::HostOf(incarnation_.address) ==
            base::HostOf(base::WithHost(wanted, endpoints_.advertised_host))) {
      auto server = rpc::Server::Start(base::WithHost(incarnation_.address, endpoints_.host),
                                       methods, access);
      if (server.ok()) server_ = *std::move(server);
    }
    if (!server_) {
      TK_ASSIGN_OR_RETURN(server_, rpc::Server::Start(wanted, std::move(methods), access));
    }
    incarnation_.address = base::WithHost(server_->address(), endpoints_.advertised_host);
    TK_RETURN_IF_ERROR(pairs_.Open());
    TK_RETURN_IF_ERROR(Store(incarnation_.state));
    if (!options_.storage || incarnation_.state != checkpoint::Incarnation::State::kNew)
      return absl::OkStatus();
    return pairs_.Tidy();
  }

  absl::Status Store(checkpoint::Incarnation::State state) {
    incarnation_.state = state;
    return options_.storage ? checkpoint::WriteIncarnation(options_.storage->store, incarnation_)
                            : absl::OkStatus();
  }

  bool AcceptShard(const v1::RegisterShardRequest& request) {
    const event::ShardLaunch from = {request.shard(), request.launch(), request.replica()};
    if (!pairs_.board().Knows(request.incarnation(), request.replica())) return false;
    job_.Post(event::ShardRegistered{from, request.version(), request.address()});
    return job_.Read([from](const JobState& state) { return state.Serves(from); });
  }

  void RunUntilEnded() {
    const absl::Duration longest =
        std::min(kLongestTick, options_.description.restarts.heartbeat_timeout / 4);
    absl::Time last_tick = environment_.clock();
    for (bool last_pass = false; !last_pass;) {
      last_pass = ended();
      for (const Action& action : job_.TakeActions(last_pass ? absl::ZeroDuration() : kTick)) {
        if (!std::holds_alternative<action::AssignRoles>(action)) FlushRoles();
        if (ended() && !std::holds_alternative<action::Announce>(action)) continue;
        std::visit([this](const auto& decided) { Perform(decided); }, action);
      }
      FlushRoles();
      TakeNews();
      const absl::Time now = environment_.clock();
      const absl::Duration elapsed = now - std::exchange(last_tick, now);
      job_.Post(event::TimePassed{std::clamp(elapsed, absl::ZeroDuration(), longest), now});
      reporter_.Refresh();
    }
  }

  void FlushRoles() { FailOn(pairs_.Flush()); }

  void FailOn(const absl::Status& error) {
    if (!error.ok()) job_.Post(event::ActionFailed{error});
  }

  void TakeNews() {
    const absl::StatusOr<std::vector<launcher::NodeNews>> news = environment_.launcher.TakeNews();
    if (!news.ok()) return job_.Post(event::ActionFailed{news.status()});
    for (const auto& [info, launch] : *news) job_.Post(event::NodeStarted{info, launch});
    if (environment_.take_requests && !ended()) {
      environment_.take_requests(
          [this](const ControlRequest& request) { return Submit(job_, request); });
    }
  }

  void TearDown(const JobOutcome& outcome) {
    const bool keeps_logs = options_.storage && options_.storage->policy.resumable &&
                            outcome.kind < JobOutcome::Kind::kRollBack;
    // Workers go first, so that none sees its shards or its master vanish.
    EndNodes(launcher::Role::kWorker, kExitGrace);
    if (feed_) feed_->Stop();
    cluster_.Shutdown();
    pairs_.Stop();  // First, as a save may be waiting for a move's cut to end.
    background_.Stop();
    EndNodes(launcher::Role::kShard, !keeps_logs         ? absl::ZeroDuration()
                                     : outcome.all_saved ? kExitGrace
                                                         : kSyncGrace);
    server_.reset();
    files_.reset();  // With the pins of shards that were killed.
  }

  absl::Status StoreEnd(const JobResult& result) {
    if (result.outcome.all_saved) {
      incarnation_.final_version = result.outcome.version;
      return Store(checkpoint::Incarnation::State::kCheckpointed);
    }
    const bool failed = result.past.status.state() == ConditionType::kFailed;
    if (!failed || incarnation_.state != checkpoint::Incarnation::State::kOpen)
      return absl::OkStatus();
    TK_RETURN_IF_ERROR(NoteFailure(incarnation_));
    return Store(incarnation_.state);
  }

  // A stage that a rollback has undone would pass for finished again, once any client's pushes had
  // brought the shards to its last version.
  absl::Status ForgetUndoneStages(Version version) const {
    const auto undone = [version](const StageRecord& stage) {
      return stage.last_version > version;
    };
    if (std::ranges::none_of(stored_script_, undone)) return absl::OkStatus();
    return WriteScriptRecord(options_.storage.value().store, job_.Read(&JobState::script).record());
  }

  void Conclude(JobResult& result) {
    JobOutcome& outcome = result.outcome;
    if (options_.storage) {
      if (const ScriptRecord script = job_.Read(&JobState::script).record();
          !script.empty() && script.back().ends_run) {
        reporter_.Warn(WriteScriptRecord(options_.storage->store, script));
      }
      reporter_.Warn(StoreEnd(result));
      reporter_.Warn(WithContext(pairs_.Tidy(), "clearing the folders of spare replicas"));
      reporter_.Warn(
          WithContext(Tidy(options_.storage->store, incarnation_.keep, outcome.status.ok()),
                      "clearing old checkpoints"));
    }
    reporter_.WriteStatus();
    if (outcome.culprit) result.log_tail = environment_.launcher.LogTail(*outcome.culprit);
    if (outcome.failed_task && options_.workload && !feed_) {
      const std::string records =
          options_.workload->DescribeRecords(incarnation_.settings.mode, *outcome.failed_task);
      outcome.status = {outcome.status.code(),
                        absl::StrCat(outcome.status.message(), "\nThe task: ", records)};
    }
  }

  void Perform(const action::StartNode& start) {
    launcher::NodeCommand command = environment_.command(start, pairs_.IncarnationOf(start.node));
    command.launch = {incarnation_.history(), start.launch, start.rank};
    const absl::StatusOr<launcher::NodeInfo> started = environment_.launcher.Start(
        start.node, command,
        [this](const launcher::NodeExit& exit) { job_.Post(event::NodeExited{exit}); });
    if (!started.ok()) return job_.Post(event::ActionFailed{started.status()});
    started_.insert(start.node);
    job_.Post(event::NodeStarted{*started, start.launch});
  }

  void Perform(const action::EndNode& end) {
    if (end.by_force) {
      environment_.launcher.Kill(end.node);
    } else {
      environment_.launcher.Terminate(end.node);
    }
  }

  void Perform(const action::AdmitClients& admit) {
    // From here on a missing log is a lost one, so this comes before the first acknowledgement.
    absl::Status stored = Store(checkpoint::Incarnation::State::kOpen);
    stored.Update(ForgetUndoneStages(admit.version));
    if (!stored.ok()) return job_.Post(event::ActionFailed{stored});
    cluster_.Admit();
    if (announces_) reporter_.Ready(admit.version);
  }

  void Perform(const action::DeliverScores& deliver) {
    const absl::Status added = environment_.scores->Add(deliver.first_record, deliver.scores);
    job_.Post(added.ok() ? Event(event::ScoresDelivered{}) : event::ActionFailed{added});
  }

  void Perform(const action::ForgetShard& forget) { cluster_.ForgetShard(forget.shard); }
  void Perform(const action::AssignRoles& assign) { pairs_.Perform(assign); }
  void Perform(const action::BeginMove& begin) { pairs_.Perform(begin); }
  void Perform(const action::CopyShards& copy) { pairs_.Perform(copy); }
  void Perform(const action::SwitchShards& change) { FailOn(pairs_.Switch(change.version)); }
  void Perform(const action::StopCopying& stop) { pairs_.Perform(stop); }
  void Perform(const action::ClearOtherPair& clear) { pairs_.Perform(clear); }
  void Perform(const action::Reconcile&) { background_.Reconcile(plan()); }
  void Perform(const action::AnswerWorker&) {}  // SharedJobState has woken its call.
  void Perform(const action::TakeCheckpoint& take) { background_.TakeCheckpoint(take); }
  void Perform(const action::TagBest& best) { background_.TagBest(best.version); }
  void Perform(const action::ReleaseCheckpoint& release) {
    reporter_.Warn(background_.ReleaseCheckpoint(release.version));
  }
  void Perform(const action::CheckModel&) { background_.CheckModel(own_address(), options_.trial); }
  void Perform(const action::ComputeDigest& compute) {
    background_.ComputeDigest(own_address(), compute.at);
  }
  void Perform(const action::ReportLoss& report) { reporter_.Report(report); }
  void Perform(const action::ReportEvaluation& report) { reporter_.Report(report); }
  void Perform(const action::Announce& announce) { reporter_.Report(announce); }

  void EndNodes(launcher::Role role, absl::Duration grace) {
    std::vector<launcher::NodeId> ending;
    std::ranges::copy_if(started_, std::back_inserter(ending),
                         [role](launcher::NodeId node) { return node.role == role; });
    environment_.launcher.End(ending, grace);
  }

  // Not every network lets a node reach itself by the name that others use.
  OwnAddress own_address() const {
    Credentials credentials = options_.credentials;
    if (credentials.uses_tls() && credentials.tls_server_name.empty()) {
      credentials.tls_server_name = endpoints_.advertised_host;
    }
    return {
        base::WithHost(server_->address(), base::IsWildcard(endpoints_.host) ? "localhost" : ""),
        credentials};
  }

  std::optional<TaskPlan> plan() const {
    if (!options_.workload) return std::nullopt;
    return options_.workload->Plan(incarnation_.settings.mode);
  }

  bool ended() const { return job_.Read(&JobState::phase) == Phase::kEnded; }

  const JobOptions& options_;
  const job::Endpoints& endpoints_;
  const JobEnvironment& environment_;
  checkpoint::Incarnation& incarnation_;
  const bool announces_;
  const ScriptRecord& stored_script_;
  std::set<launcher::NodeId> started_;

  // In order of dependence: a member uses only those declared before it.
  SharedJobState job_;
  JobReporter reporter_;
  const std::unique_ptr<Feed> feed_;  // Null unless the job follows its data.
  ClusterService cluster_;
  BackgroundWork background_;
  ShardPairs pairs_;
  std::optional<rpc::FileService> files_;
  std::unique_ptr<rpc::Server> server_;
};

}  // namespace

JobResult RunIncarnation(const JobOptions& options, const JobEnvironment& environment,
                         IncarnationRun& run) {
  if (absl::Status read = ReadRunState(options, run); !read.ok()) {
    return {{.status = std::move(read)}, run.past};
  }
  run.replicas.assign(run.incarnation.settings.shard_count, {});
  if (options.storage) {
    auto replicas = checkpoint::ReadReplicas(options.storage->store, run.incarnation);
    if (!replicas.ok()) {
      using Kind = JobOutcome::Kind;
      const Kind kind = absl::IsDataLoss(replicas.status()) ? Kind::kRollBack : Kind::kEnded;
      return {{.kind = kind, .status = replicas.status()}, run.past};
    }
    run.replicas = *std::move(replicas);
  }
  run.survivors = AdoptNodes(options, environment.launcher, run);
  return JobDriver(options, environment, run).Run();
}

}  // namespace tensorkeep::master
