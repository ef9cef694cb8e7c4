// Virtual calls, named as in pointers.c.
#define KEEP extern "C" __attribute__((noinline, used))
volatile int zero, sink;
#define TARGET(name) KEEP int name() { volatile char frame[16 + __COUNTER__ * 4]; frame[zero] = 1; return sink = __COUNTER__; }
TARGET(area_a) TARGET(area_b) TARGET(area_c) TARGET(draw_a) TARGET(draw_b) TARGET(log_a) TARGET(log_b) TARGET(log_c)
TARGET(grown_a)
template <class T> T *hide(T *p) { T *volatile hidden = p; return hidden; }

struct Shape { virtual int area() { return area_a(); } virtual int draw() { return draw_a(); } };
struct Square : Shape { int area() override { return area_b(); } virtual int grow() { return grown_a(); } };
struct Logger { virtual int log() { return log_a(); } };
struct Both : Shape, Logger {
  int area() override { return area_c(); }
  int draw() override { return draw_b(); }
  int log() override { return log_b(); }
};
struct Shared : virtual Logger { int log() override { return log_c(); } };
struct Lone { virtual int first() { return sink = 77; } };

KEEP int via_area(Shape *s) { return s->area() + 1; }
KEEP int via_draw(Shape &s) { return s.draw() + 1; }
KEEP int via_log(Logger *l) { return l->log() + 1; }
KEEP int via_grown(Shape *s) { return static_cast<Square *>(s)->grow() + 1; }
KEEP int call_lone(Lone *l) { return l->first() + 1; }

KEEP void root() {
  Shape shape; Square square; Logger logger; Both both; Shared shared; Lone lone;
  via_area(hide(&shape)), via_area(hide(&square)), via_area(hide(&both));
  via_draw(*hide(&shape)), via_draw(*hide(&both));
  via_log(hide(&logger)), via_log(hide(&both)), via_log(hide(&shared));
  via_grown(hide(&square)), call_lone(hide(&lone));
}
