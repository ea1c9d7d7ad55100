#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/optimizer_spec.h"
#include "python/bridge.h"
#include "tensorkeep/push_id.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::python {
namespace {

void BindOptimizer(nb::module_& module) {
  nb::list names;
  for (const OptimizerKind kind : AllOptimizerKinds()) names.append(OptimizerName(kind));
  module.attr("OPTIMIZERS") = names;

  nb::class_<OptimizerSpec> spec(module, "OptimizerSpec");
  for (const OptimizerSetting& setting : OptimizerSettings()) {
    spec.def_rw(setting.name, setting.member);
  }
  spec.def("__init__",
           [](OptimizerSpec* self, const std::string& kind) {
             std::construct_at(self, OptimizerSpec{.kind = ValueOrRaise(ParseOptimizerKind(kind))});
           })
      .def_prop_ro("kind", [](const OptimizerSpec& self) { return OptimizerName(self.kind); })
      .def_rw("centered", &OptimizerSpec::centered)
      .def("validate", [](const OptimizerSpec& self) { ValueOrRaise(Validate(self)); });
}

TensorSpec TableKeptAs(std::string name, int64_t dim, const OptimizerSpec& optimizer,
                       const InitializerSpec& initializer, const std::string& storage,
                       const Retention& retention) {
  TensorSpec spec = TensorSpec::Table(std::move(name), dim, optimizer, initializer);
  spec.storage = ValueOrRaise(ParsePrecision(storage));
  spec.retention = retention;
  return spec;
}

}  // namespace

void BindSpecs(nb::module_& module) {
  BindOptimizer(module);
  nb::class_<InitializerSpec>(module, "InitializerSpec")
      .def_static("zeros", &InitializerSpec::Zeros)
      .def_static("constant", &InitializerSpec::Constant)
      .def_static("uniform", &InitializerSpec::Uniform)
      .def_static("normal", &InitializerSpec::Normal);
  nb::class_<Retention>(module, "Retention")
      .def(nb::init<int64_t, int64_t, int64_t, int64_t>())
      .def("validate", [](const Retention& self) { ValueOrRaise(Validate(self)); });
  nb::class_<TensorSpec>(module, "TensorSpec")
      .def_static("table", &TableKeptAs)
      .def_static("dense", &TensorSpec::Dense)
      .def_ro("name", &TensorSpec::name)
      .def_ro("shape", &TensorSpec::shape)
      .def_prop_ro("learning_rate",
                   [](const TensorSpec& spec) { return spec.optimizer.learning_rate; })
      .def_prop_ro("is_table", &TensorSpec::is_table);
  nb::class_<ReadAt>(module, "ReadAt")
      .def_static("minimum", &ReadAt::Minimum)
      .def_static("fixed", &ReadAt::Fixed);
  nb::class_<StepSlot>(module, "StepSlot")
      .def(nb::init<Version, int32_t, int32_t, int64_t, bool>());
  nb::class_<StreamPosition>(module, "StreamPosition").def(nb::init<StreamId, int64_t>());
}

}  // namespace tensorkeep::python
