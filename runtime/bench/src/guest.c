int host_increment(int);

static int counter = 1;

int add(int a, int b) { return a + b; }

double halve(double x) { return x / 2; }

int touch(void) { return counter++; }

int call_out(int count) {
    int value = 0;
    while (count--) value = host_increment(value);
    return value;
}

int call_pointer(int (*function)(int), int count) {
    int value = 0;
    while (count--) value = function(value);
    return value;
}
