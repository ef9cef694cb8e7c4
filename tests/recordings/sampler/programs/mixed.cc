// Threads that use containers, exceptions, virtual calls, libm, x87 and vectorised loops.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdio>
#include <map>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>

std::mutex lock;
std::map<std::string, long> shared;

double work(unsigned seed) {
  std::fesetround(seed % 2 ? FE_UPWARD : FE_TONEAREST);
  double total = 0;
  for (int round = 0; round < 400; round++) {
    std::vector<float> values(300);
    for (auto &value : values) value = std::sin((seed = seed * 1103515245 + 12345) % 1000);
    std::sort(values.begin(), values.end());
    long double wide = 1;
    for (auto value : values) wide += value > 0.5 ? value / wide : -value * 0.001L;
    std::ostringstream text;
    text << wide << ' ' << (long)seed / (round - 1000) << std::string(seed % 5000, 'x');
    try {
      if (round % 8 == 0) throw std::runtime_error(text.str());
    } catch (const std::exception &error) {
      total += error.what()[0];
    }
    std::lock_guard<std::mutex> guard(lock);
    shared[text.str()] += std::count(values.begin(), values.end(), values[7]);
  }
  return total;
}

int main() {
  std::vector<std::thread> threads;
  for (unsigned n = 0; n < 3; n++) threads.emplace_back(work, n);
  for (auto &thread : threads) thread.join();
  std::printf("%zu\n", shared.size());
}
