#include "rpc/local/local_server.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <latch>
#include <random>

#include "rpc/local/frames.h"
#include "rpc/local/handshake.h"
#include "tests/support/later.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::rpc {
namespace {

base::Bytes CallFrames(const std::string& message) {
  base::Bytes frames;
  Frame::Of(Frame::Kind::kStart, absl::ToInt64Nanoseconds(absl::Minutes(2)), "/a").AppendTo(frames);
  Frame{Frame::Kind::kMessage, base::Bytes(message)}.AppendTo(frames);
  Frame{Frame::Kind::kEnd}.AppendTo(frames);
  return frames;
}

void SendAtOnce(SharedPipe& pipe, const base::Bytes& frames) {
  base::BytesReader unsent(frames);
  EXPECT_TRUE(WriteSome(pipe, unsent));
}

// The payload of the server's next frame, or nothing if it hangs up.
std::optional<std::string> NextPayload(SharedPipe& pipe) {
  for (FrameReader reader;;) {
    const bool closed = pipe.closed();
    if (const auto frame = reader.ReadSome(pipe).value()) return frame->payload.ToString();
    if (closed) return std::nullopt;
    const SharedPipe::Wait wait = {&pipe, SharedPipe::kData};
    SharedPipe::Await({&wait, 1}, Later());
  }
}

// A client that keeps to no rules: it has its memory in its own hands.
class Vandal {
 public:
  Vandal(const Invitation& invitation, const base::UniqueDescriptor& file)
      : socket_(ConnectToAbstractSocket(invitation.SocketName()).value()),
        memory_(static_cast<PipeMemory*>(
            mmap(nullptr, sizeof(PipeMemory), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0))) {
    Invitation::Ticket ticket = invitation.ticket;
    iovec data = {ticket.data(), sizeof(ticket)};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    const msghdr message = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof(control)};
    cmsghdr* const rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    const int number = file.get();
    std::memcpy(CMSG_DATA(rights), &number, sizeof(number));
    EXPECT_GT(sendmsg(socket_.get(), &message, 0), 0);
  }
  Vandal(const Vandal&) = delete;
  Vandal& operator=(const Vandal&) = delete;
  ~Vandal() { munmap(memory_, sizeof(PipeMemory)); }

  std::span<std::byte> ring() const { return memory_->rings[0]; }

  // Puts `bytes` at the start of the ring, and claims to have written `count`.
  void Send(const std::string& bytes, uint64_t count) const {
    std::memcpy(ring().data(), bytes.data(), bytes.size());
    memory_->signals[0].written = count;
    send(socket_.get(), "", 1, MSG_NOSIGNAL);
  }
  void ClaimToHaveRead(uint64_t count) const { memory_->signals[0].read = count; }
  void Leave() const { shutdown(socket_.get(), SHUT_WR); }

  bool IsHungUpOn() const {
    return Eventually([this] {
      char bell = 0;
      return recv(socket_.get(), &bell, 1, MSG_DONTWAIT) == 0;
    });
  }

 private:
  const Socket socket_;
  PipeMemory* const memory_;
};

class LocalServerTest : public testing::Test {
 protected:
  void ExpectItServes() const {
    const std::unique_ptr<SharedPipe> pipe = ConnectPipe(server_->invitation()).value();
    SendAtOnce(*pipe, CallFrames("hello"));
    EXPECT_EQ(NextPayload(*pipe), "hello");
  }

  std::atomic<int> messages_ = 0;
  const std::unique_ptr<LocalServer> server_ =
      LocalServer::Start([this](const std::string&, ServerCall& call) {
        while (const std::optional<base::Bytes> message = call.Read()) {
          ++messages_;
          call.Write(*message);
        }
        return absl::OkStatus();
      }).value();
};

TEST_F(LocalServerTest, AWrongTicketGetsNoCall) {
  Invitation forged = server_->invitation();
  forged.ticket[1] ^= 1;
  const std::unique_ptr<SharedPipe> pipe = ConnectPipe(forged).value();
  SendAtOnce(*pipe, CallFrames("hello"));
  EXPECT_EQ(NextPayload(*pipe), std::nullopt);
  EXPECT_EQ(messages_, 0);
  ExpectItServes();
}

TEST_F(LocalServerTest, AClientShowsItsTicketToNoOtherUser) {
  Invitation of_other_user = server_->invitation();
  ++of_other_user.user;
  EXPECT_THAT(ConnectPipe(of_other_user), StatusIs(absl::StatusCode::kUnauthenticated, "user"));
}

TEST_F(LocalServerTest, MemoryThatIsShortOrCouldShrinkIsRefused) {
  for (const auto& [size, seals] :
       {std::pair(off_t{sizeof(PipeMemory)}, 0), std::pair(off_t{4096}, F_SEAL_SHRINK)}) {
    const base::UniqueDescriptor file(memfd_create("test", MFD_ALLOW_SEALING));
    ASSERT_EQ(ftruncate(file.get(), size), 0);
    ASSERT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
    EXPECT_TRUE(Vandal(server_->invitation(), file).IsHungUpOn());
  }
  ExpectItServes();
}

TEST_F(LocalServerTest, AMessageWhoseSenderDiesAtAnyByteIsNeverSeen) {
  const std::string whole = CallFrames("hello").ToString();
  for (size_t size = 0; size < whole.size() - sizeof(Frame::Header); ++size) {
    const Vandal client(server_->invitation(), SharedPipe::CreateMemory().value());
    client.Send(whole, size);
    client.Leave();
    ASSERT_TRUE(client.IsHungUpOn());
  }
  EXPECT_EQ(messages_, 0);
  ExpectItServes();
}

TEST_F(LocalServerTest, ScribblesCostAClientOnlyItsOwnPipe) {
  std::mt19937_64 random(1);
  for (int attempt = 0; attempt < 200; ++attempt) {
    std::string bytes = CallFrames("hello").ToString();
    for (int i = 0; i < attempt % 4; ++i)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    const Vandal client(server_->invitation(), SharedPipe::CreateMemory().value());
    if (attempt % 3 == 0) client.ClaimToHaveRead(random() >> (random() % 64));
    client.Send(bytes, attempt % 5 == 0 ? random() >> (random() % 64) : bytes.size());
    client.Leave();
    ASSERT_TRUE(client.IsHungUpOn()) << attempt;
  }
  ExpectItServes();
}

TEST(SharedMemoryTest, AMessageStaysAsItWasReadWhateverItsSenderWritesLater) {
  std::latch read(1);
  std::latch scribbled(1);
  std::string seen;
  auto server = LocalServer::Start([&](const std::string&, ServerCall& call) {
                  const base::Bytes message = call.Read().value_or(base::Bytes());
                  read.count_down();
                  scribbled.wait();
                  seen = message.ToString();
                  return absl::OkStatus();
                }).value();
  const Vandal client(server->invitation(), SharedPipe::CreateMemory().value());
  const std::string message(100'000, 'a');
  const std::string bytes = CallFrames(message).ToString();
  client.Send(bytes, bytes.size());
  read.wait();
  std::ranges::fill(client.ring(), std::byte{'b'});
  scribbled.count_down();
  server.reset();
  EXPECT_TRUE(seen == message);
}

}  // namespace
}  // namespace tensorkeep::rpc
