enum kind { WORD, NUMBER, OTHER, KINDS };

void scan(const char *text, long counts[KINDS]);
