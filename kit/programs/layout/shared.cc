#include "shared.h"

unsigned never_called(unsigned n) { return shared(n) + 1; }
