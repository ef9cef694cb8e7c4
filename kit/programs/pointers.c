/* Calls through pointers. `via_NAME` really calls the functions whose names start with `NAME_`,
   and no others. Functions named `other_*` have the type of their neighbours. */
#define KEEP __attribute__((noinline, used))
#define LOCAL static __attribute__((noinline))
typedef __SIZE_TYPE__ size_t;
void *memcpy(void *, const void *, size_t);
volatile int zero, one = 1, sink;
#define BODY { volatile char frame[16 + __COUNTER__ * 4]; frame[zero] = 1; return sink = __COUNTER__; }
#define TARGET(name, ...) LOCAL int name(__VA_ARGS__) BODY
#define HIDE(p) ({ __typeof__(p) volatile hidden = (p); hidden; })
typedef int (*unary)(int);

/* These can be told apart although they have one type. */
TARGET(global_a, int x) TARGET(global_b, int x)
unary hook = global_a;
KEEP void set_hook(unary f) { hook = f; }
KEEP int via_global(void) { return hook(1) + 1; }

TARGET(table_a, int x) TARGET(table_b, int x)
static const struct { const char *name; unary run; } table[] = {{"a", table_a}, {"b", table_b}};
KEEP int via_table(int i) { return table[i].run(2) + 1; }

TARGET(field_a, int x) TARGET(field_b, int x) TARGET(sibling_a, int x)
struct ops { int flags; unary read, write; };
struct device { int id; struct ops *ops; };
struct ops first_ops = {0, field_a, sibling_a}, second_ops;
struct device devices[] = {{1, &first_ops}, {2, &second_ops}};
KEEP void set_read(struct ops *ops) { ops->read = field_b; }
KEEP int via_field(struct device *d) { return d->ops->read(3) + 1; }
KEEP int via_sibling(struct device *d) { return d->ops->write(4) + 1; }

TARGET(argument_a, int x) TARGET(argument_b, int x)
KEEP int via_argument(int a, int b, int c, int d, int e, int f, int g, int h, unary run) {
  return run(a + b + c + d + e + f + g + h) + 1;
}
KEEP int pass_on(unary run) { return via_argument(zero, 1, 2, 3, 4, 5, 6, 7, run) + 1; }

/* This one has only its type to go by. */
TARGET(context_a, long long x, char *y)
struct job { int (*run)(long long, char *); } job = {context_a};
KEEP int via_context(void *context) { struct job *j = context; return j->run(5, 0) + j->run(6, 0); }

/* Each of these would be lost by trusting a declaration. */
TARGET(generic_a, short x, short y)
struct { void (*any)(void); } generic;
KEEP void set_generic(int (*f)(short, short)) { generic.any = (void (*)(void))f; }
KEEP int via_generic(void) { return ((int (*)(short, short))generic.any)(1, 2) + 1; }

struct one { int x; }; struct two { int y; };
TARGET(cast_a, struct one *p) TARGET(cast_b, struct two *p)
int (*casts[])(struct one *) = {cast_a, (int (*)(struct one *))cast_b};
KEEP int via_cast(int i) { return casts[i](0) + 1; }

TARGET(opaque_a, char x)
void *volatile opaque;
KEEP int via_opaque(void) { return ((int (*)(char))opaque)(1) + 1; }

TARGET(union_a, short x) TARGET(union_b, short x)
union { int (*as_short)(short); int (*as_long)(long); size_t bits; } either;
KEEP void set_bits(size_t bits) { either.bits = bits; }
KEEP int via_union(void) { return either.as_short(1) + 1; }

TARGET(copied_a, char x, char y) TARGET(copied_b, char x, char y) TARGET(copied_c, char x, char y)
struct from { int (*f)(char, char); } from[] = {{copied_a}, {copied_b}, {copied_c}};
struct to { int (*g)(char, char); } to;
KEEP void copy_untyped(void *a, void *b) { ((struct to *)a)->g = ((struct from *)b)->f; }
KEEP void copy_typed(struct to *a, struct from *b) { a->g = b->f; }
KEEP int via_copied(struct to *t) { return t->g(1, 2) + 1; }

TARGET(pair_a, char x, int y) TARGET(pair_b, char x, int y) TARGET(pair_c, char x, int y)
struct pair { int (*left)(char, int), (*right)(char, int); } pair, spare = {pair_c, pair_c};
KEEP void set_pair(struct pair *p) { p->left = pair_a; p->right = pair_b; }
KEEP void swap_pair(struct pair *p, struct pair *q) { *p = (struct pair){q->right, q->left}; }
KEEP int via_pair(struct pair *p) { return p->right(1, 2) + 1; }

TARGET(out_a, int x, char y) TARGET(out_b, int x, char y)
KEEP void choose(int (**f)(int, char)) { *f = out_b; }
KEEP int via_out(int n) { int (*f)(int, char) = out_a; if (n) choose(&f); return f(1, 2) + 1; }

TARGET(switch_a, int x) TARGET(switch_b, int x) TARGET(switch_c, int x)
KEEP int via_switch(int n) {
  unary f = switch_a;
  switch (n) {
    case 0: sink = 3; f = switch_b;
    case 1: sink = 5; return f(1) + 1;
    case 2: sink = 7; f = switch_c;
    case 3: sink = 11;
    case 4: return f(2) + 2;
    case 5: return sink * 3;
    case 6: return sink + 9;
  }
  return 0;
}

TARGET(other_a, int x) TARGET(other_b, int x) TARGET(biased_a, int x) TARGET(biased_b, int x)
const unary before[] = {other_a, other_b}, biased[] = {biased_a, biased_b}, after[] = {other_b, other_a};
KEEP int via_biased(long i) { return biased[i - 2](1) + 1; }
KEEP int via_other(long i) { return before[i](1) + after[i](1); }

TARGET(loop_a, int x) TARGET(loop_b, int x) TARGET(loop_c, int x)
const unary steps[] = {loop_a, loop_b, loop_c};
KEEP int via_loop(int n) { for (const unary *p = steps; n--; p++) (*p)(n); return sink; }

/* A compiler or a linker may make one function of these two. */
TARGET(folded_a, struct one *p, int x) TARGET(twin_a, struct two *p, int x)
struct left { int (*f)(struct one *, int); } left = {folded_a};
struct right { int (*f)(struct two *, int); } right = {twin_a};
LOCAL int via_folded(struct left *p) { return p->f(0, 7) * 3; }
LOCAL int via_twin(struct right *p) { return p->f(0, 7) * 3; }

TARGET(returned_a, short x, int y)
KEEP int (*get(void))(short, int) { return HIDE(&returned_a); }
KEEP int via_returned(void) { return get()(1, 2) + 1; }

KEEP void root(void) {
  hook = global_a, via_global(), set_hook(global_b), via_global();
  via_table(zero), via_table(one);
  set_read(&second_ops), via_field(devices + zero), via_field(devices + one), via_sibling(devices + zero);
  pass_on(argument_a), pass_on(argument_b);
  via_context(HIDE(&job));
  set_generic(generic_a), via_generic();
  via_cast(zero), via_cast(one);
  opaque = (void *)opaque_a, via_opaque();
  either.as_long = (int (*)(long))union_a, via_union(), set_bits((size_t)union_b), via_union();
  memcpy(&to, &from[0], sizeof to * one), via_copied(&to);
  copy_untyped(&to, &from[1]), via_copied(&to), copy_typed(&to, &from[2]), via_copied(&to);
  set_pair(&pair), via_pair(&pair), swap_pair(&pair, &pair), via_pair(&pair);
  swap_pair(&pair, &spare), via_pair(&pair);
  via_out(zero), via_out(one);
  for (int n = zero; n < 7; n++) via_switch(n);
  via_biased(one + 1), via_biased(one + 2), via_other(zero), via_other(one);
  via_loop(one + 2);
  via_folded(HIDE(&left)), via_twin(HIDE(&right));
  via_returned();
}
