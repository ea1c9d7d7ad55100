#include "data/text/decoder.h"

#include <unicode/ucnv.h>

#include <array>
#include <cstdint>
#include <utility>

#include "base/text.h"
#include "data/read/format.h"
#include "data/text/sink.h"

namespace tensorkeep::data {

std::string CharsetOf(std::string_view start, const std::string& given) {
  UErrorCode error = U_ZERO_ERROR;
  const char* const marked = ucnv_detectUnicodeSignature(
      start.data(), static_cast<int32_t>(start.size()), nullptr, &error);
  const char* const charset = marked != nullptr ? marked : given.c_str();
  return ucnv_compareNames(charset, "UTF-8") == 0 ? "" : charset;
}

absl::Status CheckUtf8(std::string_view text) {
  char high_bits = 0;
  for (const char c : text) high_bits = static_cast<char>(high_bits | c);
  if ((high_bits & 0x80) == 0 || base::IsUtf8(text)) return absl::OkStatus();
  return BadInput("%s is not UTF-8; pass --encoding with a name such as windows-1252 or gbk",
                  base::Quote(text));
}

struct Decoder::State {
  std::string charset;
  icu::LocalUConverterPointer from;
  icu::LocalUConverterPointer to;
  std::array<UChar, 4096> pivot{};
  UChar* pivot_read = pivot.data();
  UChar* pivot_written = pivot.data();
  std::string text = std::string(kTextPieceBytes, '\0');
  uint64_t bytes_read = 0;
};

Decoder::Decoder(std::unique_ptr<State> state) : state_(std::move(state)) {}
Decoder::~Decoder() = default;

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Open(const std::string& charset) {
  auto state = std::make_unique<State>();
  state->charset = charset;
  UErrorCode error = U_ZERO_ERROR;
  state->from.adoptInstead(ucnv_open(charset.c_str(), &error));
  state->to.adoptInstead(ucnv_open("UTF-8", &error));
  ucnv_setToUCallBack(state->from.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);
  if (U_FAILURE(error) != 0) {
    return BadInput("--encoding %s is unknown; give a name such as windows-1252, gbk or shift_jis",
                    base::Quote(charset));
  }
  return std::unique_ptr<Decoder>(new Decoder(std::move(state)));
}

absl::Status Decoder::Add(std::string_view bytes, bool last, Output output) {
  State& state = *state_;
  const char* const begin = bytes.empty() ? "" : bytes.data();
  const char* read = begin;
  for (UErrorCode error = U_BUFFER_OVERFLOW_ERROR; error == U_BUFFER_OVERFLOW_ERROR;) {
    error = U_ZERO_ERROR;
    char* written = state.text.data();
    ucnv_convertEx(
        state.to.getAlias(), state.from.getAlias(), &written, state.text.data() + state.text.size(),
        &read, begin + bytes.size(), state.pivot.data(), &state.pivot_read, &state.pivot_written,
        state.pivot.data() + state.pivot.size(), /*reset=*/0, static_cast<UBool>(last), &error);
    if (U_FAILURE(error) != 0 && error != U_BUFFER_OVERFLOW_ERROR) {
      return BadInput("at byte %d the text is not %s; pass --encoding with the right name",
                      state.bytes_read + (read - begin), state.charset);
    }
    TK_RETURN_IF_ERROR(output({state.text.data(), written}));
  }
  state.bytes_read += bytes.size();
  return absl::OkStatus();
}

}  // namespace tensorkeep::data
