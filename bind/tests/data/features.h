// One of each thing that a header can declare.
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#define ANSWER (6 * 7)
#define HALF 0.5f
#define GREETING "hello, \"you\"" "\n"
#define LARGEST 0xffffffffffffffffu
#define OPEN_BLOCK {
#define NOT_A_VALUE OPEN_BLOCK int

typedef enum { RED, GREEN = 5, BLUE } colour;
enum sign { NEGATIVE = -1, POSITIVE = 1 };

typedef struct { float x, y; } point;
struct mixed { double weight; int count; };
struct large { long words[5]; const char *name; point corners[2]; };
struct __attribute__((packed)) packed { char first; int second; };
struct flags { unsigned small : 3; int negative : 5; bool yes : 1; int : 2; unsigned long long wide : 60; };
union number { int whole; float real; const char *text; };
struct tagged { int type; union { long integer; struct { short low, high; }; }; };
struct list { struct list *next; int (*compare)(int, int); char tail[]; };
struct hidden;

extern int counter;
extern const char banner[];
extern int absent_variable;
extern __thread int own_counter;

int add(int left, int right);
int absent_function(void);
int renamed(void) __asm__("real_name");
static inline int twice(int value) { return add(value, value); }
long double too_wide(long double value);
bool is_negative(signed char value);
colour after(colour);

point middle(point a, point b);
struct mixed scale(struct mixed value, float by);
struct large reverse(int before, struct large value, int after);
int unpack(struct packed value);
// The struct finds one general register free, which is not enough, and the last argument takes it.
typedef struct { long a, b; } pair;
long crowd(int a, int b, int c, int d, int e, pair spilled, int f);
union number negate(union number value);
long sum_flags(const struct flags *flags);
void set_flags(struct flags *flags);
long seventeen(int, int, int, int, int, int, int, int, int, int, int, int, int, int, int, int, int);

int format(char *to, size_t room, const char *pattern, ...);
int visit(const int *values, size_t count, int (*visitor)(void *data, int value), void *data);
double through(struct large (*function)(point, struct mixed, struct large));
void report(void (*log)(const char *pattern, ...));
void report_list(void (*log)(const char *pattern, va_list values));
point (*find_middle(void))(point, point);
// Calls `fail`, which must not return, from `depth` frames down.
int fail_deep(int depth, void (*fail)(void));
