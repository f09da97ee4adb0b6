// Exception tables and COMDAT groups.
struct Guard { ~Guard(); };
template <class T> __attribute__((noinline)) T twice(T value) { static T calls; return value + calls++; }
void may_throw();

int catches(int value) {
    try {
        Guard guard;
        may_throw();
    } catch (...) {
        return twice(value);
    }
    return 0;
}
