// A converter between TOML, JSON and CBOR. Nearly all of its code comes from three libraries,
// which makes it a program that the size model of `postlink cgdata` was not fitted to.
#include <string>

std::string toml_to_json(const std::string &toml);
std::string reformat_json(const std::string &json, const std::string &pointer, bool through_cbor);
