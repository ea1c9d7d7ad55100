#include "master/feed/ledger.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "master/feed/ledger_file.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

// Format 1, as it is on users' disks. Never change it: every later build has to read it.
constexpr const char* kGoldenFeed = R"({
 "format_version": 1,
 "checksum": "497870e7f9000b31",
 "first_version": "7",
 "batch_size": "10",
 "unit": "4",
 "setup": "99",
 "portions": [
  {
   "path": "/in/a\\377.csv",
   "size": "100",
   "modified_ns": "1",
   "hash": "11",
   "end_record": "41"
  },
  {
   "path": "/in/a\\377.csv",
   "size": "120",
   "modified_ns": "2",
   "hash": "12",
   "first_record": "41",
   "end_record": "45"
  }
 ],
 "saved_batches": "8",
 "taken": "BQAAAAAAAAB4AAAAAAAAAAIAAAAAAAAADAAAAAAAAAAtAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
 "encodings": [
  {
   "text": "first"
  },
  {
   "first_batch": "8",
   "text": "second"
  }
 ]
}
)";

Ledger SmallLedger() {
  Ledger ledger = {.cut = {.first_version = 7, .batch_size = 10, .unit = 4}, .setup = 99};
  ledger.Append({.path = "/in/a\xff.csv", .file = {{100, 1}, 11, 41}});
  ledger.Append({.path = "/in/a\xff.csv", .file = {{120, 2}, 12, 45}, .first_record = 41});
  ledger.taken[5] = ledger.portions.back().file;
  ledger.encodings = {{0, "first"}, {8, "second"}};
  ledger.Save(8);
  return ledger;
}

TEST(LedgerTest, PadsEachPortionToWholeUnits) {
  const Ledger ledger = SmallLedger();
  EXPECT_EQ(ledger.end_batch(), 12);
  EXPECT_EQ(ledger.PortionOf(7), &ledger.portions[0]);
  EXPECT_EQ(ledger.PortionOf(8), &ledger.portions[1]);
  EXPECT_EQ(ledger.PortionOf(12), nullptr);
  EXPECT_EQ(ledger.RecordsBefore(4), 40);
  EXPECT_EQ(ledger.RecordsBefore(7), 41);
  EXPECT_EQ(ledger.RecordsBefore(12), 45);
  EXPECT_EQ(ledger.EncodingOf(7), "first");
  EXPECT_EQ(ledger.EncodingOf(8), "second");
}

TEST(LedgerTest, ForgetsOnlyOldSavedPortionsAndKeepsItsCounts) {
  Ledger ledger = {.cut = {.batch_size = 10, .unit = 2}};
  for (int i = 0; i < 1000; ++i) ledger.Append({.file = {.records = 3}});
  ledger.Save(1200);
  ASSERT_OK_AND_ASSIGN(const Ledger read, DecodeLedger(EncodeLedger(ledger).value()));
  EXPECT_EQ(read.portions.size(), 400 + Ledger::kSavedPortionsKept);
  EXPECT_EQ(read.earlier_portions, 600 - Ledger::kSavedPortionsKept);
  EXPECT_EQ(read.end_batch(), 2000);
  EXPECT_EQ(read.RecordsBefore(1200), 1800);
  EXPECT_EQ(read.PortionOf(read.earlier_batches - 1), nullptr);
}

TEST(LedgerTest, ReadsFormat1) {
  ASSERT_OK_AND_ASSIGN(const Ledger read, DecodeLedger(kGoldenFeed));
  EXPECT_EQ(EncodeLedger(read).value(), EncodeLedger(SmallLedger()).value());
}

TEST(LedgerTest, NoDamageGoesUnseen) {
  const std::string text = EncodeLedger(SmallLedger()).value();
  for (size_t at = text.find("first_version"); at < text.size(); ++at) {
    std::string damaged = text;
    damaged[at] ^= 1;
    EXPECT_FALSE(DecodeLedger(damaged).ok()) << at;
  }
}

}  // namespace
}  // namespace tensorkeep::master
