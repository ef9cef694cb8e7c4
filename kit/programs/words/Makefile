CFLAGS = -O2 -Wall -Werror -fPIC

words: main.o libscan.so
	$(CC) $(LDFLAGS) main.o -L. -lscan -Wl,-rpath,'$$ORIGIN' -o $@

libscan.so: scan.o
	$(CC) $(LDFLAGS) -shared $^ -o $@

check: words
	./words 1000 | grep -x "$$(cat expected.txt)"
