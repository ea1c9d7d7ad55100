#include "cli/flags/image.h"

#include <system_error>

#include "cli/flags/flag_group.h"
#include "cli/flags/help_text.h"
#include "cli/flags/tools.h"

namespace tensorkeep::cli {
namespace {

constexpr const char* kImageBuildFooter = R"(Defaults are in brackets.
FOLDER is copied to /model, the image's working directory, without what its
.dockerignore lists. Its requirements.txt, if it has one, is installed first,
in a layer of its own. Nothing is written into FOLDER.
The default base is built from the Dockerfile in Tensorkeep's source.
A push uses the credentials of `docker login` or `buildah login`.

Examples:
  tensorkeep image build my_model --tag my-model:1
  tensorkeep image build . --tag registry.example.com/ads/model:1 --push)";

absl::StatusOr<std::filesystem::path> ImageFolder(const std::string& given) {
  std::error_code error;
  std::filesystem::path folder = std::filesystem::canonical(given, error);
  if (!error && !is_directory(folder, error)) {
    error = std::make_error_code(std::errc::not_a_directory);
  }
  if (!error) return folder;
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use ", base::Quote(given), " as the model's folder: ", error.message()));
}

class ImageParser {
 public:
  ImageParser() {
    app_.set_help_flag("-h,--help", "Print this help");
    app_.footer("`tensorkeep image build --help` lists the flags.");
    build_ = app_.add_subcommand("build", "Wrap a model's folder in an image, and push it");
    build_->footer(kImageBuildFooter);
    FlagGroup group(*build_, "Options");
    group.Text("FOLDER", " ", folder_, "The model's code (required)")->required();
    group.Text("--tag", "NAME", tag_, "The image's name: [REGISTRY/]PATH[:TAG] (required)")
        ->required();
    group.Text("--base", "IMAGE", base_, absl::StrCat("What to build on [", base_, "]"));
    group.Switch("--push", flags_.push, "Push it to the registry that --tag names");
    group.Choice<ImageTool>("--builder", "NAME", flags_.builder,
                            {ImageTool::kDocker, ImageTool::kBuildah}, ImageToolName,
                            "docker or buildah [docker, if its engine answers]");
    group.Switch("--insecure-registry", flags_.insecure_registry,
                 "Accept HTTP or any certificate from that registry");
    group.Switch("--json", flags_.json, "Print the result as JSON");
  }

  Command Parse(std::span<const std::string> words) {
    return OrUsageError(ParseTool(app_, words, [this] { return Finish(); }), "image build", words);
  }

 private:
  absl::StatusOr<Command> Finish() {
    if (!build_->parsed()) return absl::InvalidArgumentError("name a command: build");
    TK_ASSIGN_OR_RETURN(flags_.tag, ImageName::Parse(tag_));
    TK_ASSIGN_OR_RETURN(flags_.base, ImageName::Parse(base_));
    TK_ASSIGN_OR_RETURN(flags_.folder, ImageFolder(folder_));
    if (!flags_.tag.digest.empty()) {
      return absl::InvalidArgumentError("--tag cannot have a digest, which the push decides");
    }
    // Each builder would choose another registry, and docker's is a public one.
    if (flags_.push && flags_.tag.registry.empty()) {
      return absl::InvalidArgumentError(
          "--push needs a --tag that starts with its registry, such as registry.example.com/" +
          tag_);
    }
    return flags_;
  }

  CLI::App app_{help::kImageSummary, "image"};
  CLI::App* build_ = nullptr;  // Owned by `app_`.
  std::string folder_;
  std::string tag_;
  std::string base_ = DefaultBaseImage();
  ImageFlags flags_;
};

}  // namespace

std::string ImageToolName(ImageTool tool) {
  return tool == ImageTool::kDocker ? "docker" : "buildah";
}

std::string DefaultBaseImage() { return "localhost/tensorkeep:" TENSORKEEP_VERSION; }

Command ParseImageFlags(std::span<const std::string> words) { return ImageParser().Parse(words); }

}  // namespace tensorkeep::cli
