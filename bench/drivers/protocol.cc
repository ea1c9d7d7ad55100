#include "bench/drivers/protocol.h"

#include <filesystem>
#include <fstream>
#include <iostream>

#include "bench/standard_table.h"

namespace tensorkeep::bench {
namespace {

absl::StatusOr<Json> Answer(Driver& driver, const std::string& line) try {
  const Json request = Json::parse(line);
  const std::string verb = request.at("verb");
  if (verb == "run") return driver.Run(request);
  if (verb == "create") {
    TK_RETURN_IF_ERROR(driver.Create(request));
    return Json::object();
  }
  if (verb != "read") return absl::InvalidArgumentError("no such verb: " + verb);
  TK_ASSIGN_OR_RETURN(const std::vector<float> values, driver.Read(request));
  return Json{{"values", values}};
} catch (const std::exception& error) {
  return absl::InvalidArgumentError(std::string("bad request: ") + error.what());
}

void Reply(const Json& reply) { std::cout << reply << "\n" << std::flush; }

}  // namespace

absl::Status Serve(Driver& driver, const Json& versions) {
  Reply({{"versions", versions}});
  for (std::string line; std::getline(std::cin, line);) {
    TK_ASSIGN_OR_RETURN(const Json reply, Answer(driver, line));
    Reply(reply);
  }
  return absl::OkStatus();
}

int ExitCode(const absl::Status& status) {
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}

absl::StatusOr<TensorSpec> SpecOf(const Json& request) {
  TK_ASSIGN_OR_RETURN(const auto rule, ParseOptimizerKind(request.at("rule").get<std::string>()));
  const OptimizerSpec optimizer = DefaultOptimizer(rule, request.at("learning_rate"));
  if (request.at("dense").get<bool>()) {
    const int64_t elements = request.at("rows").at(0);
    return TensorSpec::Dense(request.at("model"), {elements}, optimizer);
  }
  TensorSpec spec = TensorSpec::Table(request.at("model"), request.at("width"), optimizer);
  TK_ASSIGN_OR_RETURN(spec.storage, ParsePrecision(request.at("storage").get<std::string>()));
  return spec;
}

absl::StatusOr<Batches> Batches::Load(const Json& request) {
  const std::string path = request.at("file");
  Batches batches;
  batches.batch_size_ = request.at("batch");
  const size_t bytes = std::filesystem::file_size(path);
  batches.ids_.resize(bytes / sizeof(int64_t));
  std::ifstream file(path, std::ios::binary);
  if (bytes == 0 || batches.batch_size_ == 0 ||
      bytes % (batches.batch_size_ * sizeof(int64_t)) != 0 ||
      !file.read(reinterpret_cast<char*>(batches.ids_.data()),
                 static_cast<std::streamsize>(bytes))) {
    return absl::InvalidArgumentError("cannot read whole batches from " + path);
  }
  for (int64_t& id : batches.ids_) id = IdOfRow(id);
  return batches;
}

std::vector<int64_t> IdsToRead(const Json& request) {
  std::vector<int64_t> ids;
  for (const size_t row : request.at("rows")) ids.push_back(IdOfRow(row));
  return ids;
}

std::vector<float> ValuesToRead(const Json& request, std::span<const float> values) {
  std::vector<float> chosen;
  for (const size_t at : request.at("rows")) {
    if (at < values.size()) chosen.push_back(values[at]);
  }
  return chosen;
}

std::vector<float> GradientPattern(size_t rows, size_t width) {
  std::vector<float> gradients(rows * width);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < width; ++column) {
      gradients[(row * width) + column] = static_cast<float>(1 + ((row + column) % 4)) / 16;
    }
  }
  return gradients;
}

absl::StatusOr<Json> TimeSteps(const Json& request, absl::FunctionRef<absl::Status(size_t)> step) {
  const size_t steps = request.at("steps");
  const double limit_ms = 1000 * request.at("seconds").get<double>();
  std::vector<double> ms;
  const Stopwatch turn;
  do {
    const Stopwatch one;
    TK_RETURN_IF_ERROR(step(ms.size()));
    ms.push_back(one.ms());
  } while (ms.size() < steps && turn.ms() < limit_ms);
  return Json{{"wall_ms", turn.ms()}, {"ms", ms}};
}

}  // namespace tensorkeep::bench
