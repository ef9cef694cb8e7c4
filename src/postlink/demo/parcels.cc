// Prices a stream of made-up parcels. It is small, but has what postlink looks at: hot loops with
// rare branches, virtual calls, calls through a pointer, and stack frames of different sizes.
//
// Usage: parcels [COUNT [SEED]]

#include <cstdint>
#include <cstdio>
#include <cstdlib>

#define SEPARATE __attribute__((noinline))

struct Parcel {
  uint32_t grams;
  uint32_t kilometres;
  uint32_t service;  // 0 to 99
  char postcode[8];
};

struct Carrier {
  virtual uint32_t price(const Parcel &parcel) const = 0;
};

// Takes 70% of the parcels.
struct Road : Carrier {
  uint32_t price(const Parcel &parcel) const override {
    uint32_t cents = 390;
    for (uint32_t left = parcel.kilometres; left > 250; left -= 250) cents += 35 + cents / 64;
    return parcel.grams > 29000 ? cents * 2 : cents;
  }
};

// Takes 25%.
struct Rail : Carrier {
  uint32_t price(const Parcel &parcel) const override {
    return 250 + parcel.kilometres / 12 + parcel.grams / 400;
  }
};

// Takes 5%.
struct Air : Carrier {
  uint32_t price(const Parcel &parcel) const override {
    uint32_t cents = 1800;
    for (uint32_t left = parcel.grams; left > 2000; left -= 2000) cents += cents / 9;
    return cents;
  }
};

uint32_t no_discount(uint32_t cents) { return cents; }
uint32_t member_discount(uint32_t cents) { return cents - cents / 10; }
uint32_t bulk_discount(uint32_t cents) { return cents > 900 ? cents - 150 : cents; }

uint32_t (*discounts[])(uint32_t) = {no_discount, no_discount, member_discount, bulk_discount};

static uint32_t next_random(uint64_t &state) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return state >> 33;
}

SEPARATE void make_parcel(Parcel &parcel, uint64_t &state) {
  parcel.grams = 50 + next_random(state) % 30000;
  parcel.kilometres = next_random(state) % 1500;
  parcel.service = next_random(state) % 100;
  uint32_t digits = next_random(state);
  for (int i = 0; i < 7; ++i, digits /= 10) parcel.postcode[i] = '0' + digits % 10;
  parcel.postcode[7] = 0;
  if (next_random(state) % 5000 == 0) parcel.postcode[3] = '?';
}

// The rare path, with the largest frame: it scores every digit that could replace the bad one.
SEPARATE void repair_postcode(Parcel &parcel, int position) {
  volatile uint32_t scores[10][16];
  uint32_t best = 0;
  for (uint32_t digit = 0; digit < 10; ++digit) {
    scores[digit][0] = digit;
    for (int i = 1; i < 16; ++i) scores[digit][i] = scores[digit][i - 1] * 31 + parcel.postcode[i % 7];
    if (scores[digit][15] % 97 > scores[best][15] % 97) best = digit;
  }
  parcel.postcode[position] = '0' + best;
}

SEPARATE uint32_t find_zone(Parcel &parcel) {
  uint32_t zone = 0;
  for (int i = 0; parcel.postcode[i]; ++i) {
    if (parcel.postcode[i] > '9') repair_postcode(parcel, i);
    zone = zone * 7 + parcel.postcode[i] - '0';
  }
  return zone % 4;
}

SEPARATE uint32_t price_parcel(Parcel &parcel, const Carrier *const carriers[3]) {
  const Carrier *carrier = carriers[(parcel.service >= 70) + (parcel.service >= 95)];
  return discounts[find_zone(parcel)](carrier->price(parcel));
}

SEPARATE uint64_t price_all(uint64_t count, uint64_t seed) {
  const Road road;
  const Rail rail;
  const Air air;
  const Carrier *const carriers[] = {&road, &rail, &air};
  uint64_t total = 0;
  for (uint64_t i = 0; i < count; ++i) {
    Parcel parcel;
    make_parcel(parcel, seed);
    total += price_parcel(parcel, carriers);
  }
  return total;
}

int main(int argc, char **argv) {
  unsigned long long count = argc > 1 ? strtoull(argv[1], nullptr, 10) : 10000000;
  unsigned long long total = price_all(count, argc > 2 ? strtoull(argv[2], nullptr, 10) : 1);
  printf("%llu parcels cost %llu cents\n", count, total);
}
