#pragma once

#include "monitor/page_server.h"

namespace tensorkeep::monitor {

// The status page as one document, the same for every job. Its style and its script are inside it,
// as a browser would fetch them without the token. Its policy lets nothing else apply or run.
Page PageDocument();

}  // namespace tensorkeep::monitor
