#pragma once

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "cli/flags/command_line.h"

// Include this only in the files that parse flags, as CLI11 is slow to compile.
namespace tensorkeep::cli {

// CLI11 says "--ps: At Most 1 required but received 2" and "--ps: 1 required  missing".
inline std::string Reword(const CLI::ParseError& error) {
  const std::string text = error.what();
  const std::string flag = text.substr(0, text.find(':'));
  if (absl::StrContains(absl::AsciiStrToLower(text), ": at most"))
    return flag + " is given more than once";
  return text.ends_with("missing") ? flag + " needs a value" : text;
}

// A flag's callback that assigns its value to `target`.
template <class T>
auto Into(T& target) {
  return [&target](auto value) { target = value; };
}

template <class T>
std::string WithDefault(const char* help, const T& value) {
  return absl::StrCat(help, " [", value, "]");
}

// Adds flags under one heading of the help. Values are converted here because CLI11 would read
// "010" as octal and "-1" as a large unsigned number.
class FlagGroup {
 public:
  FlagGroup(CLI::App& command, std::string heading)
      : command_(command), heading_(std::move(heading)) {}

  CLI::Option* Switch(const std::string& name, bool& value, const std::string& help) {
    return command_.add_flag(name, value, help)->group(heading_);
  }

  CLI::Option* Text(const std::string& name, const char* kind, std::string& value,
                    const std::string& help) {
    return Add(name, kind, help, [&value](const std::string& text) { value = text; });
  }

  CLI::Option* List(const std::string& name, const char* kind, std::vector<std::string>& values,
                    const std::string& help) {
    return Add(name, kind, help, [&values](const std::string& text) { values.push_back(text); })
        ->expected(1, -1)
        ->allow_extra_args();
  }

  // `take` is called with a T.
  template <class T, class Take>
  CLI::Option* Whole(const std::string& name, const char* kind, T low, T high, Take take,
                     const std::string& help) {
    return Add(name, kind, help, [=](const std::string& text) {
      T value = 0;
      if (!absl::SimpleAtoi(text, &value) || value < low || value > high) {
        Refuse(name, absl::StrCat("a whole number from ", low, " to ", high), text);
      }
      take(value);
    });
  }

  CLI::Option* Real(const std::string& name, std::optional<double>& value,
                    const std::string& help) {
    return Add(name, "X", help, [name, &value](const std::string& text) {
      if (!absl::SimpleAtod(text, &value.emplace())) Refuse(name, "a number", text);
    });
  }

  // `take` returns false for a text that is not what is `wanted`.
  CLI::Option* Parsed(const std::string& name, const char* kind, const std::string& wanted,
                      const std::string& help,
                      const std::function<bool(const std::string&)>& take) {
    return Add(name, kind, help, [=](const std::string& text) {
      if (!take(text)) Refuse(name, wanted, text);
    });
  }

  CLI::Option* Size(const std::string& name, uint64_t& bytes, uint64_t least, const char* wanted,
                    const char* help) {
    return Parsed(name, "SIZE", wanted, help, [&bytes, least](const std::string& text) {
      bytes = ParseByteSize(text).value_or(0);
      return bytes >= least;
    });
  }

  CLI::Option* Seconds(const std::string& name, absl::Duration& duration, const char* help) {
    static constexpr double kShortest = 0.05;
    static constexpr double kLongest = 1e9;
    return Parsed(name, "SECONDS", absl::StrCat("a number of seconds, from ", kShortest),
                  WithDefault(help, absl::ToInt64Seconds(duration)),
                  [&duration](const std::string& text) {
                    double seconds = 0;
                    const bool valid = absl::SimpleAtod(text, &seconds) && seconds >= kShortest &&
                                       seconds <= kLongest;
                    duration = absl::Seconds(seconds);
                    return valid;
                  });
  }

  // `value` is a T, or an optional one.
  template <class T, class Value>
  CLI::Option* Choice(const std::string& name, const char* kind, Value& value,
                      const std::vector<T>& choices, std::string (*name_of)(T),
                      const std::string& help) {
    return Add(name, kind, help, [=, &value](const std::string& text) {
      std::vector<std::string> names;
      std::ranges::transform(choices, std::back_inserter(names), name_of);
      const auto found = std::ranges::find(names, text);
      if (found == names.end()) Refuse(name, "one of " + absl::StrJoin(names, ", "), text);
      value = choices[found - names.begin()];
    });
  }

 private:
  [[noreturn]] static void Refuse(const std::string& name, const std::string& wanted,
                                  const std::string& text) {
    throw CLI::ValidationError(
        absl::StrCat(name, " must be ", wanted, ", not ", base::Quote(text)));
  }

  CLI::Option* Add(const std::string& name, const char* kind, const std::string& help,
                   const std::function<void(const std::string&)>& take) {
    const CLI::callback_t take_all = [=](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) {
        if (text.empty()) Refuse(name, "given a value", text);
        take(text);
      }
      return true;
    };
    return command_.add_option(name, take_all, help)->option_text(kind)->group(heading_);
  }

  CLI::App& command_;
  std::string heading_;
};

}  // namespace tensorkeep::cli
