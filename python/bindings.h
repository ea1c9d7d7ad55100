#pragma once

#include <nanobind/nanobind.h>

// The parts of tensorkeep._core. tensorkeep/_core.pyi describes them to type checkers.
namespace tensorkeep::python {

void BindSpecs(nanobind::module_& module);
void BindClient(nanobind::module_& module);
void BindCheckpoint(nanobind::module_& module);
void BindScript(nanobind::module_& module);

}  // namespace tensorkeep::python
