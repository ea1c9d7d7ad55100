#pragma once

#include <pugixml.hpp>
#include <string>
#include <vector>

namespace tensorkeep::s3 {

// An answer of AWS's. One that is no XML has no elements.
class Xml {
 public:
  explicit Xml(const std::string& text) { document_.load_buffer(text.data(), text.size()); }

  std::string Root() const { return document_.document_element().name(); }

  // Of the first element with that name, at any depth. Empty if there is none.
  std::string Text(const std::string& name) const {
    return document_.select_node(("//" + name).c_str()).node().child_value();
  }

  pugi::xml_node root() const { return document_.document_element(); }

  // Of all the elements at an XPath.
  std::vector<std::string> Texts(const char* path) const {
    std::vector<std::string> texts;
    for (const pugi::xpath_node& found : document_.select_nodes(path)) {
      texts.emplace_back(found.node().child_value());
    }
    return texts;
  }

  // What an error's document says, for a message.
  std::string Complaint(int http_code) const {
    constexpr size_t kLongest = 300;
    const std::string code = Text("Code");
    if (code.empty()) return "HTTP " + std::to_string(http_code);
    const std::string message = Text("Message").substr(0, kLongest);
    return code.substr(0, kLongest) + (message.empty() ? "" : " (" + message + ")");
  }

 private:
  pugi::xml_document document_;
};

}  // namespace tensorkeep::s3
