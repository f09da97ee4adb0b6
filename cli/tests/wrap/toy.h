// A library with what the five shipped ones lack, and with ways to misbehave.
#include <stddef.h>

typedef struct toy toy;
typedef struct { int value; } toy_part;
typedef struct { float x; double y; } toy_point;
typedef struct {
    enum { TOY_NUMBER, TOY_TEXT } type;
    union { long number; struct { const char *bytes; int length; } text; } as;
} toy_value;
typedef struct toy_node { int count; struct toy_node *children; } toy_node;
typedef int toy_reader(void *user, char *buffer, size_t room, size_t *filled);
typedef void toy_visitor(toy *visited, int, int, int, int, int, int seventh, double eighth);
typedef struct { char text[4]; } toy_label;

enum { TOY_FINE, TOY_TRAP, TOY_SPIN, TOY_HOG };

int toy_open(toy **made);
toy *toy_derive(toy *parent);
void toy_close(toy *);
toy_part *toy_get_part(toy *owner);
int toy_join(toy *first, toy *second);
int toy_act(toy *actor, int how);
void toy_act_alone(int how);
int toy_copy(toy *copier, size_t *in_left, const char **in, size_t *out_left, char **out);
int toy_pull(toy_reader *read, void *user);
void toy_swap(const toy_value *value, toy_value *other);
void toy_name(toy_value *name);
void toy_clear(toy_value *value);
const char *toy_find(const char *text, int skipped);
char *toy_repeat(const char *text, int times);
toy_node *toy_tree(int depth, int has_cycle);
toy_point toy_add(int, int, int, int, int, int, int seventh, toy_point point, float more);
int toy_spell(char *letters, size_t room, int count);
int toy_label_of(int count, toy_label *result);
int toy_measure(const void *number);
int toy_visit(toy *visited, toy_visitor *first, toy_visitor *second);
int toy_seek(toy *seeker, const char *word);
const char *toy_chatter(toy *talker);
int toy_touch(const char *path, int flags);
int toy_tell(toy *reader);
int toy_line(toy *reader, char *line, size_t room, int claimed);
int toy_release(toy *released, int is_refused);
int toy_print(const char *format, ...);
