#include "python/bindings.h"

NB_MODULE(_core, module) {
  using namespace tensorkeep::python;
  // A daemon thread may rightly hold an object when the interpreter exits.
  nanobind::set_leak_warnings(false);
  module.attr("VERSION") = TENSORKEEP_VERSION;
  BindSpecs(module);
  BindClient(module);
  BindCheckpoint(module);
  BindScript(module);
}
