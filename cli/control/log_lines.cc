#include "cli/control/log_lines.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace tensorkeep::cli {

absl::Status LogLines::Print(launcher::NodeId node, const std::string& block, bool several) {
  const std::string name = launcher::NodeName(node);
  const auto add_line = [&](std::string* out, absl::string_view line) {
    if (as_one_object()) *out += lines_ == 0 ? R"({"lines":[)" : ",";
    ++lines_;
    if (flags_.json) {
      *out += base::DumpJson(nlohmann::json{{"node", name}, {"text", std::string(line)}});
    } else {
      if (!flags_.id && (flags_.follow || several)) absl::StrAppendFormat(out, "%-9s | ", name);
      absl::StrAppend(out, line);
    }
  };
  return Print(absl::StrJoin(absl::StrSplit(block, '\n'), "\n", add_line));
}

absl::Status LogLines::Print(const std::string& text) {
  return console_.PrintVerbatim(text) ? absl::OkStatus() : absl::CancelledError();
}

absl::Status LogLines::Finish() {
  return as_one_object() ? Print(lines_ == 0 ? R"({"lines":[]})" : "]}") : absl::OkStatus();
}

}  // namespace tensorkeep::cli
