#include "python/bridge.h"

NB_MODULE(_core, module) {
  // A daemon thread may rightly hold an object when the interpreter exits.
  nanobind::set_leak_warnings(false);
  module.attr("VERSION") = TENSORKEEP_VERSION;
  tensorkeep::python::BindSpecs(module);
  tensorkeep::python::BindClient(module);
  tensorkeep::python::BindCheckpoint(module);
  tensorkeep::python::BindScript(module);
}
