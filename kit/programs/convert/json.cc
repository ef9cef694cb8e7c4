#include <nlohmann/json.hpp>

#include "convert.h"

std::string reformat_json(const std::string &text, const std::string &pointer, bool through_cbor) {
  using nlohmann::json;
  json value = json::parse(text);
  if (through_cbor) value = json::from_cbor(json::to_cbor(value));
  return value.at(json::json_pointer(pointer)).dump();
}
