#pragma once

// The gRPC paths of the Cluster, Shard, Replication and Control services' methods.
namespace tensorkeep::proto::methods {

inline constexpr const char* kRegisterShard = "/tensorkeep.v1.Cluster/RegisterShard";
inline constexpr const char* kHeartbeat = "/tensorkeep.v1.Cluster/Heartbeat";
inline constexpr const char* kAwaitRoles = "/tensorkeep.v1.Cluster/AwaitRoles";
inline constexpr const char* kGetCluster = "/tensorkeep.v1.Cluster/GetCluster";
inline constexpr const char* kLeaseStream = "/tensorkeep.v1.Cluster/LeaseStream";
inline constexpr const char* kRenewStream = "/tensorkeep.v1.Cluster/RenewStream";
inline constexpr const char* kReleaseStream = "/tensorkeep.v1.Cluster/ReleaseStream";
inline constexpr const char* kCheckpoint = "/tensorkeep.v1.Cluster/Checkpoint";
inline constexpr const char* kGetWholeModel = "/tensorkeep.v1.Cluster/GetModel";

inline constexpr const char* kDeclare = "/tensorkeep.v1.Shard/Declare";
inline constexpr const char* kStageValues = "/tensorkeep.v1.Shard/StageValues";
inline constexpr const char* kDrop = "/tensorkeep.v1.Shard/Drop";
inline constexpr const char* kCheckMemory = "/tensorkeep.v1.Shard/CheckMemory";
inline constexpr const char* kPull = "/tensorkeep.v1.Shard/Pull";
inline constexpr const char* kPush = "/tensorkeep.v1.Shard/Push";
inline constexpr const char* kPrepare = "/tensorkeep.v1.Shard/Prepare";
inline constexpr const char* kCommit = "/tensorkeep.v1.Shard/Commit";
inline constexpr const char* kDiscard = "/tensorkeep.v1.Shard/Discard";
inline constexpr const char* kGetReceipts = "/tensorkeep.v1.Shard/GetReceipts";
inline constexpr const char* kComplete = "/tensorkeep.v1.Shard/Complete";
inline constexpr const char* kGetModel = "/tensorkeep.v1.Shard/GetModel";
inline constexpr const char* kSearch = "/tensorkeep.v1.Shard/Search";
inline constexpr const char* kDescribe = "/tensorkeep.v1.Shard/Describe";
inline constexpr const char* kOpenStream = "/tensorkeep.v1.Shard/OpenStream";
inline constexpr const char* kSealStream = "/tensorkeep.v1.Shard/SealStream";
inline constexpr const char* kCloseStream = "/tensorkeep.v1.Shard/CloseStream";
inline constexpr const char* kGetProgress = "/tensorkeep.v1.Shard/GetProgress";
inline constexpr const char* kBeginRound = "/tensorkeep.v1.Shard/BeginRound";
inline constexpr const char* kFreeze = "/tensorkeep.v1.Shard/Freeze";
inline constexpr const char* kSave = "/tensorkeep.v1.Shard/Save";
inline constexpr const char* kEndRound = "/tensorkeep.v1.Shard/EndRound";
inline constexpr const char* kReopen = "/tensorkeep.v1.Shard/Reopen";

inline constexpr const char* kReplicate = "/tensorkeep.v1.Replication/Replicate";
inline constexpr const char* kSendRows = "/tensorkeep.v1.Replication/SendRows";
inline constexpr const char* kHandOver = "/tensorkeep.v1.Replication/HandOver";
inline constexpr const char* kReceive = "/tensorkeep.v1.Replication/Receive";

inline constexpr const char* kFilesStat = "/tensorkeep.v1.Files/Stat";
inline constexpr const char* kFilesList = "/tensorkeep.v1.Files/List";
inline constexpr const char* kFilesRead = "/tensorkeep.v1.Files/Read";
inline constexpr const char* kFilesWrite = "/tensorkeep.v1.Files/Write";
inline constexpr const char* kFilesMakeDirectory = "/tensorkeep.v1.Files/MakeDirectory";
inline constexpr const char* kFilesRemove = "/tensorkeep.v1.Files/Remove";
inline constexpr const char* kFilesRename = "/tensorkeep.v1.Files/Rename";
inline constexpr const char* kFilesLink = "/tensorkeep.v1.Files/Link";
inline constexpr const char* kFilesSync = "/tensorkeep.v1.Files/Sync";
inline constexpr const char* kFilesLock = "/tensorkeep.v1.Files/Lock";
inline constexpr const char* kFilesRenewLocks = "/tensorkeep.v1.Files/RenewLocks";
inline constexpr const char* kFilesUnlock = "/tensorkeep.v1.Files/Unlock";

inline constexpr const char* kReshard = "/tensorkeep.v1.Control/Reshard";
inline constexpr const char* kScale = "/tensorkeep.v1.Control/Scale";
inline constexpr const char* kRestart = "/tensorkeep.v1.Control/Restart";
inline constexpr const char* kStop = "/tensorkeep.v1.Control/Stop";

}  // namespace tensorkeep::proto::methods
