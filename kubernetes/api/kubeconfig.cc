#include "kubernetes/api/kubeconfig.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "base/text.h"
#include "kubernetes/api/http.h"
#include "kubernetes/json.h"
#include "kubernetes/yaml.h"

namespace tensorkeep::kubernetes::internal {
namespace {

// A cluster, a user or a context.
struct ConfigEntry {
  Json fields;
  std::filesystem::path file;
  std::string title;  // For messages.
};

struct MergedConfig {
  std::string current_context;
  std::map<std::pair<std::string, std::string>, ConfigEntry> entries;  // By section and name.
};

// Reads the fields of one mapping, and keeps the first error. Absent fields are empty.
class FieldReader {
 public:
  FieldReader(const Json& fields, const std::filesystem::path& file)
      : fields_(fields), folder_(file.parent_path()) {
    if (!fields.is_object() && !fields.is_null()) Refuse("it must be a mapping");
  }

  const absl::Status& status() const { return status_; }
  void Refuse(const std::string& why) { status_.Update(absl::InvalidArgumentError(why)); }

  bool Has(const char* key) const {
    const Json& value = FieldAt(fields_, {key});
    return value.is_string() ? !TextAt(fields_, {key}).empty() : !value.empty();
  }

  std::string Text(const char* key) {
    Expect(key, Json::value_t::string, "a string; put it in quotes");
    return TextAt(fields_, {key});
  }

  bool Flag(const char* key) {
    return Expect(key, Json::value_t::boolean, "true or false") == true;
  }

  const Json& Items(const char* key) { return Expect(key, Json::value_t::array, "a list"); }

  std::filesystem::path Path(const char* key) {
    const std::string path = Text(key);
    return path.empty() ? std::filesystem::path() : folder_ / path;
  }

  std::string Base64(const char* key) {
    std::string decoded;
    if (!absl::Base64Unescape(Text(key), &decoded)) Refuse(absl::StrCat(key, " is not base64"));
    return decoded;
  }

 private:
  const Json& Expect(const char* key, Json::value_t type, const char* wanted) {
    static const Json kNothing;
    const Json& value = FieldAt(fields_, {key});
    if (value.type() == type) return value;
    if (!value.is_null()) Refuse(absl::StrCat(key, " must be ", wanted));
    return kNothing;
  }

  const Json& fields_;
  std::filesystem::path folder_;
  absl::Status status_;
};

std::string VariableIn(const Surroundings& surroundings, const std::string& name) {
  const auto found = surroundings.variables.find(name);
  return found == surroundings.variables.end() ? std::string() : found->second;
}

// To the API's callers, NOT_FOUND is about an object.
absl::StatusOr<std::string> ReadRequiredFile(const std::filesystem::path& path) {
  absl::StatusOr<std::string> content = ReadAccessFile(path);
  if (!content.ok()) return absl::FailedPreconditionError(content.status().message());
  return content;
}

// What `merged` has already wins.
absl::Status MergeKubeconfig(const std::string& text, const std::filesystem::path& file,
                             MergedConfig& merged) {
  TK_ASSIGN_OR_RETURN(const Json config, ParseYaml(text));
  FieldReader reader(config, file);
  if (merged.current_context.empty()) merged.current_context = reader.Text("current-context");
  for (const std::string section : {"cluster", "user", "context"}) {
    for (const Json& item : reader.Items((section + "s").c_str())) {
      FieldReader item_reader(item, file);
      const std::string name = item_reader.Text("name");
      TK_RETURN_IF_ERROR(WithContext(item_reader.status(), "a " + section));
      const std::string title =
          absl::StrCat(section, " ", base::Quote(name), " in ", file.string());
      merged.entries.try_emplace({section, name},
                                 ConfigEntry{FieldAt(item, {section.c_str()}), file, title});
    }
  }
  return reader.status();
}

std::vector<std::string> KubeconfigFiles(const ClusterChoice& choice,
                                         const Surroundings& surroundings) {
  if (!choice.kubeconfig.empty()) return {choice.kubeconfig};
  const std::string listed = VariableIn(surroundings, "KUBECONFIG");
  if (!listed.empty()) return absl::StrSplit(listed, ':', absl::SkipEmpty());
  const std::string home = VariableIn(surroundings, "HOME");
  if (home.empty()) return {};
  return {home + "/.kube/config"};
}

absl::StatusOr<MergedConfig> LoadKubeconfigs(const std::vector<std::string>& files, bool required) {
  MergedConfig merged;
  for (const std::string& file : files) {
    const absl::StatusOr<std::string> text =
        required ? ReadRequiredFile(file) : ReadAccessFile(file);
    if (absl::IsNotFound(text.status())) continue;
    TK_RETURN_IF_ERROR(text.status());
    std::error_code error;
    const std::filesystem::path whole = std::filesystem::absolute(file, error);
    TK_RETURN_IF_ERROR(WithContext(
        MergeKubeconfig(*text, error ? std::filesystem::path(file) : whole, merged), file));
  }
  return merged;
}

absl::StatusOr<ConfigEntry> FindConfigEntry(const MergedConfig& config, const std::string& section,
                                            const std::string& name) {
  const auto found = config.entries.find({section, name});
  if (found != config.entries.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [key, entry] : config.entries) {
    if (key.first == section) names.push_back(base::Quote(key.second));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the kubeconfig has no ", section, " ", base::Quote(name), "; it has ",
                   names.empty() ? "none" : OneLine(absl::StrJoin(names, ", "))));
}

// As kubectl does, never for this machine.
void UseProxyVariables(const Surroundings& surroundings, Endpoint& endpoint) {
  const std::string& host = endpoint.host;
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  if (host == "localhost" || host == "[::1]" || (numeric && host.starts_with("127."))) return;
  const auto either_case = [&surroundings](const std::string& name) {
    const std::string upper = VariableIn(surroundings, name);
    return upper.empty() ? VariableIn(surroundings, absl::AsciiStrToLower(name)) : upper;
  };
  endpoint.no_proxy = either_case("NO_PROXY");
  // libcurl knows suffixes and ranges too, but holds them against `tls_name` if there is one.
  for (const absl::string_view exempt : absl::StrSplit(endpoint.no_proxy, ',')) {
    if (absl::StripAsciiWhitespace(exempt) == host) return;
  }
  endpoint.proxy = either_case(endpoint.tls ? "HTTPS_PROXY" : "HTTP_PROXY");
}

absl::StatusOr<Endpoint> ReadClusterEntry(const ConfigEntry& cluster) {
  FieldReader reader(cluster.fields, cluster.file);
  const std::string server = reader.Text("server");
  TK_RETURN_IF_ERROR(reader.status());
  TK_ASSIGN_OR_RETURN(Endpoint endpoint, ParseServerUrl(server));
  endpoint.skip_verification = reader.Flag("insecure-skip-tls-verify");
  endpoint.tls_name = reader.Text("tls-server-name");
  endpoint.proxy = reader.Text("proxy-url");
  endpoint.authority = reader.Base64("certificate-authority-data");
  const std::filesystem::path authority_file = reader.Path("certificate-authority");
  if (endpoint.authority.empty() && !authority_file.empty()) {
    TK_ASSIGN_OR_RETURN(endpoint.authority, ReadRequiredFile(authority_file));
    if (endpoint.authority.empty()) reader.Refuse(authority_file.string() + " is empty");
  }
  if (endpoint.skip_verification && !endpoint.authority.empty()) {
    reader.Refuse("it has both a certificate authority and insecure-skip-tls-verify; remove one");
  }
  if (endpoint.tls_name.find_first_of("/@?# ") != std::string::npos) {
    reader.Refuse("tls-server-name must be a host name");
  }
  TK_RETURN_IF_ERROR(reader.status());
  return endpoint;
}

Json ClusterInfoForPlugin(const ConfigEntry& cluster, const Endpoint& endpoint) {
  Json info = Json::object();
  for (const char* key : {"server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url",
                          "disable-compression"}) {
    if (const Json& value = FieldAt(cluster.fields, {key}); !value.is_null()) info[key] = value;
  }
  if (!endpoint.authority.empty()) {
    info["certificate-authority-data"] = absl::Base64Escape(endpoint.authority);
  }
  for (const Json& extension : FieldAt(cluster.fields, {"extensions"})) {
    if (TextAt(extension, {"name"}) == "client.authentication.k8s.io/exec") {
      info["config"] = FieldAt(extension, {"extension"});
    }
  }
  return info;
}

absl::StatusOr<ExecPlugin> ReadExecSection(const ConfigEntry& user, const Json& cluster_info) {
  FieldReader reader(FieldAt(user.fields, {"exec"}), user.file);
  ExecPlugin plugin = {.api_version = reader.Text("apiVersion"),
                       .command = reader.Text("command"),
                       .install_hint = reader.Text("installHint")};
  if (plugin.command.empty()) reader.Refuse("it has no command");
  if (absl::StrContains(plugin.command, '/')) plugin.command = reader.Path("command");
  if (plugin.api_version != "client.authentication.k8s.io/v1" &&
      plugin.api_version != "client.authentication.k8s.io/v1beta1") {
    reader.Refuse(absl::StrCat("apiVersion ", base::Quote(plugin.api_version),
                               " is not supported; use client.authentication.k8s.io/v1"));
  }
  if (reader.Text("interactiveMode") == "Always") {
    reader.Refuse(
        "interactiveMode Always is not supported, since a plugin gets no terminal; sign in with "
        "kubectl first, and set it to IfAvailable");
  }
  for (const Json& argument : reader.Items("args")) {
    if (argument.is_string()) {
      plugin.arguments.push_back(argument.get<std::string>());
    } else {
      reader.Refuse("args must be strings; put them in quotes");
    }
  }
  for (const Json& variable : reader.Items("env")) {
    FieldReader variable_reader(variable, user.file);
    plugin.environment[variable_reader.Text("name")] = variable_reader.Text("value");
    TK_RETURN_IF_ERROR(WithContext(variable_reader.status(), "env"));
  }
  Json info = {{"apiVersion", plugin.api_version}, {"kind", "ExecCredential"}};
  info["spec"]["interactive"] = false;
  if (reader.Flag("provideClusterInfo")) info["spec"]["cluster"] = cluster_info;
  plugin.environment["KUBERNETES_EXEC_INFO"] = base::DumpJson(info);
  TK_RETURN_IF_ERROR(reader.status());
  return plugin;
}

void RefuseUnsupportedSignIns(FieldReader& reader) {
  const auto refuse = [&reader](std::initializer_list<const char*> keys, const char* what) {
    for (const char* key : keys) {
      if (!reader.Has(key)) continue;
      reader.Refuse(absl::StrCat(key, what,
                                 " is not supported; use a token, a client certificate or an exec "
                                 "plugin"));
    }
  };
  refuse({"auth-provider"}, "");
  refuse({"username", "password"}, " (basic authentication)");
  refuse({"as", "as-uid", "as-groups", "as-user-extra"}, " (impersonation)");
}

absl::StatusOr<User> ReadUserEntry(const ConfigEntry& entry, const Json& cluster_info) {
  FieldReader reader(entry.fields, entry.file);
  RefuseUnsupportedSignIns(reader);
  User user = {.identity = {.token = reader.Text("token"),
                            .certificate = reader.Base64("client-certificate-data"),
                            .key = reader.Base64("client-key-data")},
               .token_file = reader.Path("tokenFile")};
  if (user.identity.certificate.empty()) user.certificate_file = reader.Path("client-certificate");
  if (user.identity.key.empty()) user.key_file = reader.Path("client-key");
  const bool has_certificate = !user.identity.certificate.empty() || !user.certificate_file.empty();
  if (has_certificate == (user.identity.key.empty() && user.key_file.empty())) {
    reader.Refuse("client-certificate and client-key go together, and it has only one");
  }
  TK_RETURN_IF_ERROR(reader.status());

  const bool has_token = !user.identity.token.empty() || !user.token_file.empty();
  if (reader.Has("exec") && !has_token && !has_certificate) {
    absl::StatusOr<ExecPlugin> plugin = ReadExecSection(entry, cluster_info);
    TK_RETURN_IF_ERROR(WithContext(plugin.status(), "exec"));
    user.plugin = *std::move(plugin);
  }
  return user;
}

absl::StatusOr<Access> AccessOfContext(const MergedConfig& config, const std::string& name) {
  if (name.empty()) {
    return absl::InvalidArgumentError(
        "the kubeconfig has no current-context; choose one with `kubectl config use-context`");
  }
  TK_ASSIGN_OR_RETURN(const ConfigEntry context, FindConfigEntry(config, "context", name));
  FieldReader reader(context.fields, context.file);
  const std::string cluster_name = reader.Text("cluster");
  const std::string user_name = reader.Text("user");
  Access found = {.name_space = reader.Text("namespace")};
  TK_RETURN_IF_ERROR(WithContext(reader.status(), context.title));
  if (found.name_space.empty()) found.name_space = "default";

  TK_ASSIGN_OR_RETURN(const ConfigEntry cluster, FindConfigEntry(config, "cluster", cluster_name));
  absl::StatusOr<Endpoint> endpoint = ReadClusterEntry(cluster);
  TK_RETURN_IF_ERROR(WithContext(endpoint.status(), cluster.title));
  found.endpoint = *std::move(endpoint);

  // As with kubectl, credentials never travel in the clear.
  if (user_name.empty() || !found.endpoint.tls) return found;
  TK_ASSIGN_OR_RETURN(const ConfigEntry entry, FindConfigEntry(config, "user", user_name));
  absl::StatusOr<User> user = ReadUserEntry(entry, ClusterInfoForPlugin(cluster, found.endpoint));
  TK_RETURN_IF_ERROR(WithContext(user.status(), entry.title));
  found.user = *std::move(user);
  return found;
}

}  // namespace

Surroundings Surroundings::OfThisProcess() {
  Surroundings surroundings = {.service_account = "/var/run/secrets/kubernetes.io/serviceaccount"};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    surroundings.variables.insert(variable);
  }
  return surroundings;
}

absl::StatusOr<Access> FindAccess(const ClusterChoice& choice, const Surroundings& surroundings) {
  const std::vector<std::string> files = KubeconfigFiles(choice, surroundings);
  const bool chosen = !choice.kubeconfig.empty();
  TK_ASSIGN_OR_RETURN(const MergedConfig config, LoadKubeconfigs(files, /*required=*/chosen));
  const std::string& context = choice.context.empty() ? config.current_context : choice.context;

  Access found;
  if (!config.entries.empty()) {
    TK_ASSIGN_OR_RETURN(found, AccessOfContext(config, context));
    if (found.endpoint.proxy.empty()) UseProxyVariables(surroundings, found.endpoint);
  } else if (!chosen && context.empty() &&
             !VariableIn(surroundings, "KUBERNETES_SERVICE_HOST").empty()) {
    TK_ASSIGN_OR_RETURN(found, InClusterAccess(surroundings));
  } else {
    return absl::FailedPreconditionError(absl::StrCat(
        "no Kubernetes cluster is configured", files.empty() ? "" : " in ",
        absl::StrJoin(files, " or "), "; name a kubeconfig with --kubeconfig or $KUBECONFIG"));
  }
  if (!choice.name_space.empty()) found.name_space = choice.name_space;
  return found;
}

absl::StatusOr<Access> InClusterAccess(const Surroundings& surroundings) {
  std::string host = VariableIn(surroundings, "KUBERNETES_SERVICE_HOST");
  const std::string port = VariableIn(surroundings, "KUBERNETES_SERVICE_PORT");
  if (host.empty() || port.empty()) {
    return absl::FailedPreconditionError(
        "this is not a Kubernetes pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not "
        "set");
  }
  if (absl::StrContains(host, ':') && !host.starts_with('[')) host = "[" + host + "]";
  Access found = {.user = {.token_file = surroundings.service_account / "token"}};
  TK_ASSIGN_OR_RETURN(found.endpoint, ParseServerUrl(absl::StrCat("https://", host, ":", port)));
  UseProxyVariables(surroundings, found.endpoint);

  for (const auto& [file, content] : {std::pair{"token", &found.user.identity.token},
                                      {"ca.crt", &found.endpoint.authority},
                                      {"namespace", &found.name_space}}) {
    const absl::StatusOr<std::string> text = ReadAccessFile(surroundings.service_account / file);
    if (!text.ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          text.status().message(), "; the pod needs automountServiceAccountToken: true"));
    }
    *content = *text;
  }
  absl::StripAsciiWhitespace(&found.name_space);
  return found;
}

}  // namespace tensorkeep::kubernetes::internal
