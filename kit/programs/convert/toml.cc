#include <sstream>
#include <toml++/toml.h>

#include "convert.h"

std::string toml_to_json(const std::string &toml) {
  std::ostringstream json;
  json << toml::json_formatter{toml::parse(toml)};
  return json.str();
}
