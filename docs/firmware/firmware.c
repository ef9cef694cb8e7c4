// A small Cortex-M program for the stack guide: it echoes the numbers in nested lists.

#define UART_DATA (*(volatile char *)0x40004000)
#define NOINLINE __attribute__((noinline))

void rom_sleep(void);  // In the chip's ROM, so its code is not in this program.

static char line[64];
static volatile unsigned length, ticks;

NOINLINE static void put_number(unsigned value) {
  volatile char digits[24];
  unsigned count = 0;
  do digits[count++] = '0' + value % 10; while (value /= 10);
  while (count) UART_DATA = digits[--count];
}

NOINLINE static void panic(void) {
  volatile char dump[256];
  for (unsigned i = 0; i < sizeof dump; i++) dump[i] = line[i % sizeof line];
  for (;;) UART_DATA = dump[ticks % sizeof dump];
}

NOINLINE static const char *parse_value(const char *text) {
  if (*text == '[') {
    while (*text != ']') text = parse_value(text + 1);
    return text + 1;
  }
  unsigned value = 0;
  while (*text >= '0' && *text <= '9') value = value * 10 + *text++ - '0';
  put_number(value);
  return text;
}

static void on_line(void) {
  if (length >= sizeof line) panic();
  put_number(length);
  length = 0;
}

static void (*volatile on_newline)(void) = on_line;

void UART_Handler(void) {
  if ((line[length++ % sizeof line] = UART_DATA) == '\n') on_newline();
}

void SysTick_Handler(void) { ticks++; }

NOINLINE int main(void) {
  for (;;) {
    rom_sleep();
    parse_value(line);
  }
}

void Reset_Handler(void) { main(); }

__attribute__((section(".isr_vector"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20008000, Reset_Handler, [15] = SysTick_Handler, UART_Handler};
