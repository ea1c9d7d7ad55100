#include <absl/strings/str_cat.h>
#include <zstd.h>

#include <string>

#include "data/read/source.h"
#include "tests/data/data_test.h"
#include "tests/data/text/gzipped.h"

namespace tensorkeep::data {
namespace {

std::string Zstd(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

std::string Utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit & 0xff);
    bytes += static_cast<char>(big_endian ? unit & 0xff : unit >> 8);
  }
  return bytes;
}

// Long enough that characters lie across the ends of pieces.
template <class Text>
Text ManyRows(Text header, const Text& rows) {
  for (int i = 0; i < 40'000; ++i) header += rows;
  return header;
}

using Unpacking = DataTest;

TEST_F(Unpacking, AByteOrderMarkNamesTheCharset) {
  const Records expected = Read(Scan(ManyRows<std::string>("label,x\n", "1,北京😀\n0,Köln\n")));
  const auto text = ManyRows<std::u16string>(u"\ufefflabel,x\n", u"1,北京😀\n0,Köln\n");
  for (const std::string& bytes :
       {Utf16(text, false), Utf16(text, true), Gzipped(Utf16(text, false))}) {
    EXPECT_TRUE(Read(Scan(bytes)) == expected);
    EXPECT_TRUE(Read(Scan(bytes, {}, {.charset = "gbk"})) == expected);
  }
}

TEST_F(Unpacking, AnyOtherCharsetNeedsTheFlag) {
  const Records expected = Read(Scan("label,x\n1,北京\n0,a\n"));
  const std::string gbk = "label,x\n1,\xb1\xb1\xbe\xa9\n0,a\n";
  EXPECT_THAT(Scan(gbk),
              IsBadInput("train, line 2: '1,\\xb1\\xb1\\xbe\\xa9' is not UTF-8; pass --encoding"));
  EXPECT_EQ(Read(Scan(gbk, {}, {.charset = "GBK"})), expected);
  EXPECT_THAT(Scan("label,K\xf6ln\n1,1\n0,2\n"), IsBadInput("--encoding"));
  EXPECT_THAT(Scan(Utf16(u"label,x\n1,a\n", false)), IsBadInput("--encoding"));
  EXPECT_THAT(Scan(gbk, {}, {.charset = "ascii"}), IsBadInput("the text is not ascii"));
  EXPECT_THAT(Scan(gbk, {}, {.charset = "klingon"}), IsBadInput("'klingon' is unknown"));
  EXPECT_THAT(Scan("\xff\xfel"), IsBadInput("the text is not UTF-16LE"));
}

TEST_F(Unpacking, AWorkerElsewhereDecodesAsTheScanDid) {
  ASSERT_OK_AND_ASSIGN(const Dataset data,
                       Scan("label,x\n1,K\xf6ln\n0,a\n", {}, {.charset = "windows-1252"}));
  ASSERT_OK_AND_ASSIGN(DataSource source, DataSource::Parse(data.SerializeSource()));
  source.spool.reset();
  ASSERT_OK_AND_ASSIGN(BatchReader reader, BatchReader::Open(source.Serialize(), data.encoding()));
  ASSERT_OK_AND_ASSIGN(const Minibatch batch, reader.Read(data.Batch(0, {}).ranges));
  EXPECT_EQ(batch.ids.at(0), Read(Scan("label,x\n1,Köln\n0,a\n")).at(0).ids.at(0));
}

TEST_F(Unpacking, ZstdGivesThePlainFilesRecordsInAnyFrames) {
  const auto text = ManyRows<std::string>("label,x\n", "1,Oslo\n0,Bern\n");
  const Records expected = Read(Scan(text));
  for (const std::string& packed :
       {Zstd(text), Zstd(text.substr(0, 256 << 10)) + Zstd("") + Zstd(text.substr(256 << 10))}) {
    EXPECT_TRUE(Read(Scan(packed)) == expected);
  }
}

TEST_F(Unpacking, ZstdThatIsCutOrFollowedIsRefused) {
  const std::string packed = Zstd("label,x\n1,Oslo\n0,Bern\n");
  for (size_t size = 0; size < packed.size(); ++size) {
    EXPECT_THAT(Dataset::ScanTraining({dir_.Write("a.zst", packed.substr(0, size))}, {}, 1),
                IsBadInput(absl::StrCat("a.zst: the zstd data is cut short at byte ", size)));
  }
  EXPECT_THAT(Scan(packed + "1,Rome\n"), IsBadInput("the zstd data cannot be read"));
}

}  // namespace
}  // namespace tensorkeep::data
