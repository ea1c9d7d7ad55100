#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "checkpoint/blocks/reader.h"
#include "ps/model/catalog.h"

namespace tensorkeep::ps {

// Has empty tables serve the checkpoint's rows without loading them, if they would not fit in
// memory. `tensors` are in the manifest's order. False if they have to be loaded; rows that would
// not all fit are then loaded as cold ones.
bool StartFromCheckpoint(const Catalog& catalog, std::span<LocalTensor* const> tensors,
                         const std::shared_ptr<const checkpoint::CheckpointReader>& reader);

}  // namespace tensorkeep::ps
