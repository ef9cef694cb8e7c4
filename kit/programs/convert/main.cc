#include <CLI/CLI.hpp>
#include <iostream>

#include "convert.h"

int main(int argc, char **argv) {
  CLI::App app{"Convert TOML to JSON"};
  std::string toml, pointer;
  bool through_cbor = false;
  int copies = 1;
  app.add_option("toml", toml, "The document")->required();
  app.add_option("--pointer", pointer, "Print only this part");
  app.add_option("--copies", copies)->check(CLI::Range(1, 9));
  app.add_flag("--through-cbor", through_cbor);
  CLI11_PARSE(app, argc, argv);
  try {
    while (copies--) std::cout << reformat_json(toml_to_json(toml), pointer, through_cbor) << "\n";
  } catch (const std::exception &error) {
    std::cout << "refused: " << error.what() << "\n";
  }
}
