#pragma once

#include <CLI/CLI.hpp>

#include "cli/flags/flags.h"

namespace tensorkeep::cli {

CLI::App* AddServeCommand(CLI::App& app, ServeFlags& flags);

}  // namespace tensorkeep::cli
