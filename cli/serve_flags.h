#pragma once

#include <CLI/CLI.hpp>

#include "cli/flags.h"

namespace tensorkeep {

CLI::App* AddServeCommand(CLI::App& app, ServeFlags& flags);

}  // namespace tensorkeep
