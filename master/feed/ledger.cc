#include "master/feed/ledger.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tensorkeep::master {

int64_t Ledger::RecordsBefore(int64_t batch) const {
  if (portions.empty()) return earlier_records;
  const Portion* const found = PortionOf(batch);
  const Portion& portion = found != nullptr ? *found : portions.back();
  return portion.records_before +
         std::min((batch - portion.first_batch) * cut.batch_size, portion.records());
}

const Portion* Ledger::PortionOf(int64_t batch) const {
  const auto portion = std::ranges::upper_bound(portions, batch, {}, &Portion::end_batch);
  return portion != portions.end() && portion->first_batch <= batch ? &*portion : nullptr;
}

std::string Ledger::EncodingOf(int64_t batch) const {
  const auto later = encodings.upper_bound(batch);
  return later == encodings.begin() ? "" : std::prev(later)->second;
}

void Ledger::Append(Portion portion) {
  const int64_t unit_records = cut.unit * cut.batch_size;
  portion.first_batch = end_batch();
  portion.end_batch =
      end_batch() + ((portion.records() + unit_records - 1) / unit_records * cut.unit);
  portion.records_before = RecordsBefore(end_batch());
  portions.push_back(std::move(portion));
}

void Ledger::Save(int64_t batches) {
  saved_batches = batches;
  while (portions.size() > kSavedPortionsKept &&
         portions[kSavedPortionsKept].end_batch <= batches) {
    earlier_batches = portions.front().end_batch;
    earlier_records += portions.front().records();
    earlier_portions += !portions.front().is_lost;
    portions.pop_front();
  }
}

}  // namespace tensorkeep::master
