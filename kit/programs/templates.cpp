// Parses, prints and weighs JSON: most of its functions are instances of templates.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <nlohmann/json.hpp>

struct Scale {
  virtual ~Scale() = default;
  virtual long weigh(const nlohmann::json &value) const = 0;
};

template <typename T> struct ScaleFor : Scale {
  long weigh(const nlohmann::json &value) const override { return value.size() * sizeof(T); }
};

[[gnu::noinline]] long weigh_all(const Scale &scale, const nlohmann::json &value) {
  long sum = scale.weigh(value);
  if (value.is_structured())
    for (const auto &part : value) sum += weigh_all(scale, part);
  return sum;
}

template <typename Json> [[gnu::noinline]] Json round_trip(const std::string &text) {
  return Json::parse(Json::parse(text).dump(1));
}

int main(int argc, char **argv) {
  std::string text = "[";
  for (int n = 0; n < 40; n++)
    text += R"({"name": "parcel", "sizes": [1, 2.5, 3], "id": )" + std::to_string(n) + "},";
  text += "null]";
  std::unique_ptr<Scale> scale;
  if (argc > 2) scale = std::make_unique<ScaleFor<char>>();
  else scale = std::make_unique<ScaleFor<long>>();
  long sum = 0;
  for (int n = std::atoi(argv[1]); n > 0; n--) {
    auto value = round_trip<nlohmann::json>(text);
    for (int again = 0; again < 20; again++) sum += weigh_all(*scale, value);
    sum += round_trip<nlohmann::ordered_json>(text).size();
  }
  std::printf("%ld\n", sum);
}
