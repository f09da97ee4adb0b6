// Exceptions through clean-ups, cold paths, callbacks and threads.
#include <cstdio>
#include <cstdlib>
#include <execinfo.h>
#include <functional>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

struct Noisy {
  int id;
  ~Noisy() { std::printf("drop %d\n", id); }
};

[[gnu::noinline]] int descend(int depth, const std::function<void()> &bottom) {
  Noisy noisy{depth};
  std::vector<std::string> held(depth + 1, std::string(40, 'x'));
  if (depth == 0) bottom();
  try {
    return descend(depth - 1, bottom) + held.size();
  } catch (const std::logic_error &error) {
    std::printf("%d saw %s\n", depth, error.what());
    if (depth == 2) throw 7L;
    throw;
  }
}

int main(int argc, char **) {
  try {
    descend(3 + argc, [] { throw std::out_of_range("bottom"); });
  } catch (long value) {
    std::printf("caught %ld\n", value);
  }
  try {
    int numbers[] = {2, 1};
    std::qsort(numbers, 2, sizeof(int), [](const void *, const void *) -> int { throw "through C"; });
  } catch (const char *text) {
    std::puts(text);
  }
  std::thread([] { descend(1, [] { pthread_exit(nullptr); }); }).join();
  void *frames[16];
  std::printf("%d frames\n", backtrace(frames, 16));
}
