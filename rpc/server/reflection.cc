#include "rpc/server/reflection.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <set>
#include <string>

#include "proto/reflection.pb.h"
#include "rpc/unary.h"

namespace tensorkeep::rpc {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using FileList = std::vector<const FileDescriptor*>;

void AddWithImports(const FileDescriptor* file, FileList& files) {
  if (std::ranges::find(files, file) != files.end()) return;
  files.push_back(file);
  for (int i = 0; i < file->dependency_count(); ++i) AddWithImports(file->dependency(i), files);
}

// Some services, and the files that describe them. The program's other files stay hidden.
class ServiceCatalog {
 public:
  explicit ServiceCatalog(const std::set<std::string>& names) {
    for (const std::string& name : names) {
      const auto* service = pool_.FindServiceByName(name);
      if (service == nullptr) continue;
      services_.add_all()->set_name(name);
      AddWithImports(service->file(), files_);
    }
  }

  reflection::Reply Answer(const reflection::Request& request) const {
    reflection::Reply reply = Find(request);
    reply.set_valid_host(request.host());
    *reply.mutable_original_request() = request;
    return reply;
  }

 private:
  reflection::Reply Find(const reflection::Request& request) const {
    reflection::Reply reply;
    switch (request.question_case()) {
      case reflection::Request::kListServices:
        *reply.mutable_services() = services_;
        return reply;
      case reflection::Request::kFileByFilename:
        return Describe(pool_.FindFileByName(request.file_by_filename()));
      case reflection::Request::kFileContainingSymbol:
        return Describe(pool_.FindFileContainingSymbol(request.file_containing_symbol()));
      case reflection::Request::kAllExtensionNumbersOfType: {  // No message has extensions.
        const auto* type = pool_.FindMessageTypeByName(request.all_extension_numbers_of_type());
        if (type == nullptr || !Shows(type->file())) return NotFound();
        reply.mutable_extensions()->set_base_type_name(type->full_name());
        return reply;
      }
      default:
        return NotFound();
    }
  }

  reflection::Reply Describe(const FileDescriptor* wanted) const {
    if (!Shows(wanted)) return NotFound();
    FileList files;
    AddWithImports(wanted, files);
    reflection::Reply reply;
    for (const FileDescriptor* file : files) {
      google::protobuf::FileDescriptorProto descriptor;
      file->CopyTo(&descriptor);
      file->CopyJsonNameTo(&descriptor);
      reply.mutable_files()->add_descriptors(descriptor.SerializeAsString());
    }
    return reply;
  }

  bool Shows(const FileDescriptor* file) const {
    return std::ranges::find(files_, file) != files_.end();
  }

  static reflection::Reply NotFound() {
    reflection::Reply reply;
    reply.mutable_error()->set_code(static_cast<int32_t>(absl::StatusCode::kNotFound));
    reply.mutable_error()->set_message("this server's services have no such file or symbol");
    return reply;
  }

  // A service's descriptor is linked in with the messages of its file, which its handlers use.
  const DescriptorPool& pool_ = *DescriptorPool::generated_pool();
  reflection::Reply::Services services_;
  FileList files_;
};

}  // namespace

std::vector<Method> ReflectionMethods(const std::vector<Method>& methods) {
  std::set<std::string> services;
  for (const Method& method : methods) {
    services.insert(method.path.substr(1, method.path.rfind('/') - 1));
  }
  const auto reflect = [services](ServerCall& call) -> absl::Status {
    const ServiceCatalog catalog(services);  // Only now, so that starting builds no descriptors.
    while (const std::optional<base::Bytes> message = call.Read()) {
      reflection::Request request;
      TK_RETURN_IF_ERROR(Parse(*message, request));
      if (!call.Write(Serialize(catalog.Answer(request)))) break;
    }
    return absl::OkStatus();
  };
  return {{"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", reflect},
          {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", reflect}};
}

}  // namespace tensorkeep::rpc
